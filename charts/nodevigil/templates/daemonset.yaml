apiVersion: apps/v1
kind: DaemonSet
{{ include "nodevigil.metadata" (dict "root" .) }}
spec:
  selector:
    matchLabels:
      {{- include "nodevigil.selector" . | nindent 6 }}
  # An agent that fails soon after its start stops the roll-out.
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "nodevigil.selector" . | fromYaml) (deepCopy (.Values.podLabels | default dict)) (include "nodevigil.labels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nodevigil.name" . | quote }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # The agent starts before the CNI and the cluster's DNS do, and on a tainted node.
      hostNetwork: true
      dnsPolicy: Default
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- include "nodevigil.affinity" . | nindent 8 }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      containers:
        - name: nodevigil
          {{- if .Values.image.digest }}
          image: "{{ .Values.image.repository }}@{{ .Values.image.digest }}"
          {{- else }}
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/nodevigil]
          args:
            - --config=/etc/nodevigil/config.yaml
            - --host-root=/host
            - --state-dir=/var/lib/nodevigil{{ if .Values.shadow }}/shadow{{ end }}
            - --port={{ .Values.port }}
            - "--prometheus-address={{ .Values.metrics.address }}"
            - --prometheus-port={{ .Values.metrics.port }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- if .Values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          # Patient, because a node in trouble is slow and a restart would not help it.
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.port }}, path: /healthz}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.port }}, path: /readyz}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- if .Values.privileged }}
            # Only a privileged container may open /dev/kmsg.
            privileged: true
            {{- else }}
            privileged: false
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            # Where SELinux is enforced, a container's usual type may read none of the node's files.
            seLinuxOptions: {type: spc_t}
            {{- end }}
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nodevigil, readOnly: true}
            # Unmounts propagate in, so that this mount pins no pod's volume.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- if .Values.privileged }}
            - {name: kmsg, mountPath: /dev/kmsg, readOnly: true}
            {{- end }}
            - {name: state, mountPath: /var/lib/nodevigil}
            {{- if .Values.plugins }}
            - {name: plugins, mountPath: /plugins, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "nodevigil.configMap" (dict "root" . "key" "config") | quote }}}
        - name: host
          hostPath: {path: /, type: Directory}
        {{- if .Values.privileged }}
        - name: kmsg
          hostPath: {path: /dev/kmsg, type: CharDevice}
        {{- end }}
        - name: state
          hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
        {{- if .Values.plugins }}
        - name: plugins
          configMap: {name: {{ include "nodevigil.configMap" (dict "root" . "key" "plugins") | quote }}, defaultMode: 0555}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
