//! Rules for containers: their ports, variables, probes and hooks.

use std::collections::BTreeSet;

use super::{
    INT32_MAX, Pod, downward,
    field::{Check, Field},
    formats::{
        DNS_LABEL, ENV_NAME, HEADER_NAME, PATH, PORT_NAME, PULL_POLICIES, STRICT_ENV_NAME, TRIMMED,
    },
    resources,
    volumes::{self, Volumes},
};

const PORTS: std::ops::RangeInclusive<i64> = 1..=65535;
const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// Protocol, address and number.
type HostPorts<'a> = BTreeSet<(&'a str, &'a str, i64)>;

pub fn check<'a>(pod: Pod<'a>, volumes: &Volumes) -> Check<'a> {
    let regular = pod.spec.get("containers").required()?;
    pod.spec
        .get("ephemeralContainers")
        .filled()
        .forbidden("cannot be in a new pod")?;
    let mut names = BTreeSet::new();
    for container in pod.containers() {
        let name = container.get("name").required()?;
        name.fits(&DNS_LABEL)?;
        name.unique(&mut names)?;
        container.get("image").required()?.fits(&TRIMMED)?;
        container
            .get("imagePullPolicy")
            .filled()
            .one_of(PULL_POLICIES)?;
        container
            .get("terminationMessagePolicy")
            .filled()
            .one_of("File, FallbackToLogsOnError")?;
        container
            .get("restartPolicy")
            .one_of("Always, OnFailure, Never")?;
        environment(pod, container, volumes)?;
        volumes::mounts(container, volumes)?;
        resources::check(container.get("resources"))?;
        resize_policies(pod, container)?;
        probes(container)?;
        hooks(pod, container.get("lifecycle"))?;
    }

    let on_host = pod.spec.get("hostNetwork").is_true();
    let mut taken = HostPorts::new();
    for container in regular.items() {
        ports(container, on_host, &mut taken)?;
        for port in container.get("ports").items().filter(|_| on_host) {
            let host = port.get("hostPort");
            let same = [0, port.get("containerPort").number()].contains(&host.number());
            host.demand(same, "must equal containerPort when hostNetwork is on")?;
        }
        if !pod.relaxed {
            container
                .get("restartPolicy")
                .forbidden("is only for init containers")?;
        }
    }
    pod.spec
        .get("initContainers")
        .items()
        .try_for_each(|container| {
            // These run one at a time, so each has the host's ports to itself.
            ports(container, on_host, &mut HostPorts::new())?;
            init_container(pod, container)
        })
}

fn init_container<'a>(pod: Pod, container: Field<'a>) -> Check<'a> {
    let policy = container.get("restartPolicy");
    if !pod.relaxed {
        policy.one_of("Always")?;
        container
            .get("resizePolicy")
            .filled()
            .forbidden("is not for init containers")?;
    }
    if policy.text() != "Always" {
        for key in PROBES.into_iter().chain(["lifecycle"]) {
            container
                .get(key)
                .forbidden("needs restartPolicy Always in an init container")?;
        }
    }
    Ok(())
}

fn ports<'a>(container: Field<'a>, on_host: bool, taken: &mut HostPorts<'a>) -> Check<'a> {
    let mut names = BTreeSet::new();
    for port in container.get("ports").items() {
        let [name, host, protocol] =
            ["name", "hostPort", "protocol"].map(|key| port.get(key).filled());
        let inner = port.get("containerPort");
        name.fits(&PORT_NAME)?;
        name.unique(&mut names)?;
        inner.within(PORTS)?;
        inner.required()?;
        host.within(PORTS)?;
        protocol.one_of("TCP, UDP, SCTP")?;
        let host = if on_host && !host.is_set() {
            inner
        } else {
            host
        };
        let protocol = if protocol.is_set() {
            protocol.text()
        } else {
            "TCP"
        };
        let is_free =
            !host.is_set() || taken.insert((protocol, port.get("hostIP").text(), host.number()));
        host.demand(
            is_free,
            "takes a port of the host that the pod already uses",
        )?;
    }
    Ok(())
}

fn environment<'a>(pod: Pod, container: Field<'a>, volumes: &Volumes) -> Check<'a> {
    let format = if pod.relaxed {
        &ENV_NAME
    } else {
        &STRICT_ENV_NAME
    };
    for source in container.get("envFrom").items() {
        source.get("prefix").filled().fits(format)?;
        source
            .choice("configMapRef, secretRef")?
            .1
            .get("name")
            .required()?;
    }
    for variable in container.get("env").items() {
        variable.get("name").required()?.fits(format)?;
        let source = variable.get("valueFrom");
        if !source.is_set() {
            continue;
        }
        variable
            .get("value")
            .filled()
            .forbidden("cannot be used with valueFrom")?;
        match source
            .choice("fieldRef, resourceFieldRef, fileKeyRef, configMapKeyRef, secretKeyRef")?
        {
            ("fieldRef", selector) => downward::field(selector, downward::FOR_VARIABLES)?,
            ("resourceFieldRef", selector) => downward::resource(selector)?,
            ("fileKeyRef", selector) => {
                selector.get("key").required()?.fits(&ENV_NAME)?;
                selector.get("path").required()?.fits(&PATH)?;
                let volume = selector.get("volumeName");
                volume.demand(
                    volumes.get(volume.text()) == Some(&"emptyDir"),
                    "must name an emptyDir volume",
                )?;
            }
            (_, selector) => {
                selector.get("name").required()?;
                selector.get("key").required()?;
            }
        }
    }
    Ok(())
}

fn resize_policies<'a>(pod: Pod, container: Field<'a>) -> Check<'a> {
    let never_restarts = pod.spec.get("restartPolicy").text() == "Never";
    let choices = if never_restarts {
        "NotRequired"
    } else {
        "NotRequired, RestartContainer"
    };
    let mut names = BTreeSet::new();
    container
        .get("resizePolicy")
        .items()
        .try_for_each(|policy| {
            let name = policy.get("resourceName").required()?;
            name.one_of("cpu, memory")?;
            name.unique(&mut names)?;
            policy.get("restartPolicy").required()?.one_of(choices)
        })
}

fn probes(container: Field) -> Check {
    for key in PROBES {
        let probe = container.get(key);
        if !probe.is_set() {
            continue;
        }
        action(probe.choice("exec, httpGet, tcpSocket, grpc")?)?;
        for count in [
            "initialDelaySeconds",
            "timeoutSeconds",
            "periodSeconds",
            "successThreshold",
            "failureThreshold",
        ] {
            probe.get(count).within(0..=INT32_MAX)?;
        }
        let (grace, successes) = (
            probe.get("terminationGracePeriodSeconds"),
            probe.get("successThreshold"),
        );
        if key == "readinessProbe" {
            grace.forbidden("is not for readiness probes")?;
        } else {
            grace.within(1..=i64::MAX)?;
            successes.demand(successes.number() <= 1, "must be 1")?;
        }
    }
    Ok(())
}

fn hooks<'a>(pod: Pod, lifecycle: Field<'a>) -> Check<'a> {
    if !pod.spec.get("os").is_set() {
        lifecycle
            .get("stopSignal")
            .forbidden("needs spec.os.name")?;
    }
    let grace = pod.spec.get("terminationGracePeriodSeconds");
    let grace = match grace.number() {
        _ if !grace.is_set() => 30,
        ..0 => 1,
        seconds => seconds,
    };
    for (_, hook) in lifecycle.entries().filter(|(key, _)| *key != "stopSignal") {
        match hook.choice("exec, httpGet, tcpSocket, sleep")? {
            ("sleep", sleep) => {
                let seconds = sleep.get("seconds");
                seconds.demand(pod.relaxed || seconds.number() > 0, "must be above 0")?;
                seconds.demand(
                    (0..=grace).contains(&seconds.number()),
                    "must be within terminationGracePeriodSeconds",
                )?;
            }
            other => action(other)?,
        }
    }
    Ok(())
}

fn action<'a>((kind, action): (&str, Field<'a>)) -> Check<'a> {
    if kind == "exec" {
        return action.get("command").required().map(drop);
    }
    action.get("scheme").filled().one_of("HTTP, HTTPS")?;
    for header in action.get("httpHeaders").items() {
        header.get("name").required()?.fits(&HEADER_NAME)?;
    }
    let port = action.get("port").required()?;
    if port.text().is_empty() {
        port.within(PORTS)
    } else {
        port.fits(&PORT_NAME)
    }
}
