# nodevigil, ready for `kubectl apply -f`. scripts/render-manifest makes this file from charts/nodevigil.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: "nodevigil"
  namespace: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  # GKE admits a pod of this class outside kube-system only under a quota for it.
  hard: {pods: "20000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nodevigil"
  namespace: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "nodevigil-config"
  namespace: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
immutable: false
data:
  config.yaml: |
    gates:
    - name: node-health
      requires:
      - condition:
          status: "False"
          type: KubeletUnhealthy
      - condition:
          status: "False"
          type: ContainerRuntimeUnhealthy
      - condition:
          status: "False"
          type: ReadonlyFilesystem
      - condition:
          status: "False"
          type: XfsShutdown
      taint:
        effect: NoSchedule
        key: nodevigil.io/not-ready
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
rules:
  # Taints and annotations. RBAC cannot say "its own Node": the admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Conditions.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Gates that wait for a CSI driver.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  # In any namespace, since a pod's incident is an event on that pod too.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodevigil"}
subjects:
  - {kind: ServiceAccount, name: "nodevigil", namespace: "nodevigil"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "nodevigil"
  namespace: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
rules:
  # The slots that cap how many nodes a continuous gate taints at once.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "nodevigil"
  namespace: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodevigil"}
subjects:
  - {kind: ServiceAccount, name: "nodevigil", namespace: "nodevigil"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "nodevigil"
  namespace: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodevigil
      app.kubernetes.io/instance: "nodevigil"
  # An agent that fails soon after its start stops the roll-out.
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: nodevigil
        app.kubernetes.io/name: nodevigil
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: "nodevigil"
      priorityClassName: "system-node-critical"
      # The agent starts before the CNI and the cluster's DNS do, and on a tainted node.
      hostNetwork: true
      dnsPolicy: Default
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
      nodeSelector:
        kubernetes.io/os: linux
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      containers:
        - name: nodevigil
          image: "nodevigil:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/nodevigil]
          args:
            - --config=/etc/nodevigil/config.yaml
            - --host-root=/host
            - --state-dir=/var/lib/nodevigil
            - --port=20266
            - "--prometheus-address=0.0.0.0"
            - --prometheus-port=20267
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 20267}
          # Patient, because a node in trouble is slow and a restart would not help it.
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 20266, path: /healthz}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 20266, path: /readyz}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 5m
              memory: 16Mi
          securityContext:
            # Only a privileged container may open /dev/kmsg.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nodevigil, readOnly: true}
            # Unmounts propagate in, so that this mount pins no pod's volume.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: kmsg, mountPath: /dev/kmsg, readOnly: true}
            - {name: state, mountPath: /var/lib/nodevigil}
      volumes:
        - name: config
          configMap: {name: "nodevigil-config"}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: kmsg
          hostPath: {path: /dev/kmsg, type: CharDevice}
        - name: state
          hostPath: {path: "/var/lib/nodevigil", type: DirectoryOrCreate}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nodevigil-events"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:nodevigil:nodevigil'
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [events]
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  validations:
    - message: an agent may create events only on its own Node or on a pod, and only in the name of its own node
      reason: Forbidden
      expression: >-
        variables.node != '' && object.?source.?host.orValue('') == variables.node &&
        object.?reportingInstance.orValue('') in ['', variables.node] &&
        (object.involvedObject.?kind.orValue('') == 'Pod' ||
          object.involvedObject.?kind.orValue('') == 'Node' && object.involvedObject.?name.orValue('') == variables.node)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:nodevigil:nodevigil'
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(key, variables.annotations[?key] != variables.oldAnnotations[?key]) +
        variables.oldAnnotations.filter(key, !(key in variables.annotations))
    - name: taints
      expression: object.spec.?taints.orValue([])
    - name: oldTaints
      expression: oldObject.spec.?taints.orValue([])
    - name: addedTaints
      expression: variables.taints.filter(taint, !(taint in variables.oldTaints))
    - name: removedTaints
      expression: variables.oldTaints.filter(taint, !(taint in variables.taints))
    - name: conditions
      expression: object.status.?conditions.orValue([])
    - name: oldConditions
      expression: oldObject.status.?conditions.orValue([])
  # Without `reason: Forbidden` a denial is a 422, which the agent would take for a lost race.
  validations:
    - message: an agent may change only the Node that its pod runs on
      reason: Forbidden
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == object.metadata.name
    # The cap counts tainted Nodes by the labels under this prefix.
    - message: an agent may not change labels, owners or finalizers, but for the labels of its taints; if a mutating webhook adds one, list it in the chart's admissionPolicy.addedByWebhooks
      reason: Forbidden
      expression: >-
        variables.oldLabels.all(key, key in variables.labels || key.startsWith('nodevigil.io/tainted-')) &&
        variables.labels.all(key, key.startsWith('nodevigil.io/tainted-') ||
          variables.labels[?key] == variables.oldLabels[?key] || key in []) &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
    - message: only an operator may set nodevigil.io/clear or change nodevigil.io/override
      reason: Forbidden
      expression: >-
        variables.changedAnnotations.all(key,
          key != 'nodevigil.io/override' && !(key == 'nodevigil.io/clear' && key in variables.annotations))
    - message: only an operator may change nodevigil.io/silence
      reason: Forbidden
      expression: "!('nodevigil.io/silence' in variables.changedAnnotations)"
    - message: an agent may change only annotations under nodevigil.io/ that are its own; if a mutating webhook adds one, list it in the chart's admissionPolicy.addedByWebhooks
      reason: Forbidden
      expression: >-
        variables.changedAnnotations.all(key,
          key in ['armed-boot-id', 'boot-id', 'clear', 'cleared-lines', 'conditions', 'gate-taints', 'heartbeat-period',
            'machine', 'met-gates', 'slots', 'taints', 'wanted-slots'].map(name, 'nodevigil.io/' + name) ||
          key in variables.annotations && key in [])
    - message: an agent may change nothing in spec but taints
      reason: Forbidden
      expression: >-
        [dyn(object.spec), dyn(oldObject.spec)].all(spec, spec.all(field,
          field == 'taints' || dyn(object.spec)[?field] == dyn(oldObject.spec)[?field]))
    # Other prefixes in Kubernetes' domains, such as the cluster autoscaler's, are meant for startup taints.
    - message: an agent may not change Kubernetes' own taints
      reason: Forbidden
      expression: >-
        (variables.addedTaints + variables.removedTaints).all(taint,
          !taint.key.matches('^(node|node-role|node[.]cloudprovider)[.]kubernetes[.]io/'))
    - message: an agent may not add a NoExecute taint
      reason: Forbidden
      expression: variables.addedTaints.all(taint, taint.effect != 'NoExecute')
    - message: an agent may change nothing in status but conditions
      reason: Forbidden
      expression: >-
        [dyn(object.status), dyn(oldObject.status)].all(status, status.all(field,
          field == 'conditions' || dyn(object.status)[?field] == dyn(oldObject.status)[?field]))
    - message: an agent may not change the kubelet's conditions
      reason: Forbidden
      expression: >-
        ['Ready', 'MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable'].all(name,
          variables.conditions.filter(c, c.type == name) == variables.oldConditions.filter(c, c.type == name))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nodevigil-slots"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:nodevigil:nodevigil'
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "nodevigil"}
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [leases]
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: gate
      expression: object.metadata.?labels[?'nodevigil.io/gate'].orValue('')
    - name: holder
      expression: object.?spec.?holderIdentity.orValue('')
  validations:
    - message: an agent may write no Lease but a gate's slot
      reason: Forbidden
      expression: >-
        variables.node != '' && variables.gate != '' && object.metadata.name.startsWith('nodevigil-' + variables.gate + '-') &&
        (oldObject == null || oldObject.metadata.?labels[?'nodevigil.io/gate'].orValue('') == variables.gate)
    - message: an agent may give a slot only to its own node, and only a free one
      reason: Forbidden
      expression: >-
        variables.holder == '' || variables.holder == variables.node &&
          (oldObject == null || oldObject.?spec.?holderIdentity.orValue('') in ['', variables.node])
---
# An agent frees the slot of a Node that has been deleted. This runs once for each Node, when a slot changes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nodevigil-slot-holders"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:nodevigil:nodevigil'
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "nodevigil"}
    objectSelector:
      matchExpressions: [{key: nodevigil.io/gate, operator: Exists}]
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [leases]
  validations:
    - message: an agent may not free the slot of another Node that exists
      reason: Forbidden
      expression: >-
        params.metadata.name != oldObject.?spec.?holderIdentity.orValue('') ||
        params.metadata.uid != oldObject.metadata.?annotations[?'nodevigil.io/node-uid'].orValue(params.metadata.uid) ||
        params.metadata.name == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nodevigil-taints"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:nodevigil:nodevigil'
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  variables:
    # Before and after: the keys that the agent's annotations record. They let it finish the work of a gate that the
    # config has lost, so they too can gain only a configured key.
    - name: recorded
      expression: >-
        [dyn(oldObject), dyn(object)].map(node, ['nodevigil.io/gate-taints', 'nodevigil.io/taints']
          .map(name, string(node.metadata.?annotations[?name].orValue(''))).join(',').split(',').map(item, item.split(':')[0]))
    - name: taints
      expression: object.spec.?taints.orValue([])
    - name: oldTaints
      expression: oldObject.spec.?taints.orValue([])
    # The policy for the Node refuses Kubernetes' own taints, in words of its own.
    - name: moved
      expression: >-
        (variables.taints.filter(taint, !(taint in variables.oldTaints)) +
          variables.oldTaints.filter(taint, !(taint in variables.taints)))
          .map(taint, string(taint.key)).filter(key, !key.matches('^(node|node-role|node[.]cloudprovider)[.]kubernetes[.]io/'))
    - name: newKeys
      expression: >-
        (variables.moved + variables.recorded[1]).filter(key, key != '' && !(key in variables.recorded[0]))
    - name: lines
      expression: string(params.?data[?'config.yaml'].orValue('')).split('\n')
    # CEL has no YAML parser. Outside a comment, KEY must follow `key:` or an anchor, or have a line to itself.
    - name: keyLine
      expression: >-
        r'''^(([^#]|\S#|"[^"]*"|'[^']*')*((^|[\s{,])["']?key["']?\s*:|&\S+\s))?\s*["']?KEY["']?\s*([,}#]|$)'''
  validations:
    - message: an agent may change only the taints of the gates in its ConfigMap
      reason: Forbidden
      expression: >-
        variables.newKeys.all(key, variables.lines.exists(line,
          line.contains(key) && line.matches(variables.keyLine.replace('KEY', key.replace('.', '[.]')))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nodevigil-events"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: "nodevigil-events"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nodevigil"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: "nodevigil"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nodevigil-slots"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: "nodevigil-slots"
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nodevigil-slot-holders"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: "nodevigil-slot-holders"
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nodevigil-taints"
  labels:
    app.kubernetes.io/name: nodevigil
    app.kubernetes.io/instance: "nodevigil"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: "nodevigil-taints"
  validationActions: [Deny]
  paramRef:
    name: "nodevigil-config"
    namespace: "nodevigil"
    # Deny comes before `matchConditions`, so a deleted ConfigMap would stop the kubelets' writes too.
    parameterNotFoundAction: Allow
