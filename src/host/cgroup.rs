//! Which pod and container a cgroup path belongs to.

use std::io;

use super::Host;
use crate::model::finding::ContainerRef;

const QOS_CLASSES: [&str; 2] = ["burstable", "besteffort"];
const CONTAINER_ID_DIGITS: usize = 64;

/// A task's path in each cgroup hierarchy.
pub fn of_task(host: &Host, pid: u32) -> io::Result<Vec<String>> {
    let text = host.read(format!("/proc/{pid}/cgroup"))?;
    let paths = text.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    Ok(paths.map(str::to_owned).collect())
}

pub fn container_of(host: &Host, pid: u32) -> Option<ContainerRef> {
    let paths = of_task(host, pid).ok()?;
    paths.iter().find_map(|path| container(path))
}

/// The outermost pod in a path decides, since a pod may name the cgroups below its own.
pub fn container(path: &str) -> Option<ContainerRef> {
    let mut segments = path.split('/').peekable();
    let mut parent = "";
    while let Some(segment) = segments.next() {
        // With a kubelet on systemd and a runtime that is not, one name holds `SLICE:runtime:ID`.
        let (name, inline_id) = match segment.split_once(':') {
            Some((slice, rest)) => (slice, rest.rsplit(':').next()),
            None => (segment, None),
        };
        let child = inline_id.or(segments.peek().copied()).unwrap_or_default();
        let pod_uid = slice_uid(name).or_else(|| {
            let uid = segment.strip_prefix("pod")?;
            // Seen from another cgroup namespace, a path lacks the ancestors that both share.
            let is_pod = parent == "kubepods" || parent == ".." && holds_container_id(child);
            is_pod.then(|| uid.to_owned())
        });
        if let Some(pod_uid) = pod_uid {
            let container_id = container_id(child).map(str::to_owned);
            return (!pod_uid.is_empty()).then_some(ContainerRef {
                pod_uid,
                container_id,
            });
        }
        if !QOS_CLASSES.contains(&segment) {
            parent = segment;
        }
    }
    None
}

/// Whether a path lies outside every pod, container and login session.
pub fn is_nodes_own(path: &str) -> bool {
    path.starts_with('/')
        && container(path).is_none()
        && !holds_container_id(path)
        && !path.contains("kubepods")
        && !path.contains("/user.slice")
}

/// Reads `[ROOT-]kubepods[-QOS]-podUID.slice`, in which the UID has `_` for `-`.
fn slice_uid(name: &str) -> Option<String> {
    let (parent, last) = name.strip_suffix(".slice")?.rsplit_once('-')?;
    let uid = last.strip_prefix("pod")?;
    let mut ancestors = parent.rsplit('-');
    (ancestors.find(|name| !QOS_CLASSES.contains(name))? == "kubepods")
        .then(|| uid.replace('_', "-"))
}

fn container_id(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once('-').unwrap_or(("", name));
    let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // CRI-O's monitor runs beside the container that it is named for.
    (is_id && !runtime.ends_with("conmon")).then_some(id)
}

fn holds_container_id(text: &str) -> bool {
    text.split(|character: char| !character.is_ascii_hexdigit())
        .any(|digits| digits.len() >= CONTAINER_ID_DIGITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "08f4483c-24f5-4108-a2b9-70669decf39b";
    const ID: &str = "5b4f36c4b13db683eb0d1d0390c2b0725ec4f25985ad5851f1a2874a5af33ae6";

    fn fill(path: &str) -> String {
        (path.replace("{U}", UID).replace("{ID}", ID)).replace("{U_}", &UID.replace('-', "_"))
    }

    fn named(path: &str) -> Option<(String, Option<String>)> {
        container(&fill(path)).map(|found| (found.pod_uid, found.container_id))
    }

    #[test]
    fn every_driver_class_runtime_and_root_names_its_container() {
        for path in [
            "/kubepods/pod{U}/{ID}",
            "/kubepods/burstable/pod{U}/crio-{ID}",
            "/kubelet/kubepods/besteffort/pod{U}/{ID}",
            "/kubepods.slice/kubepods-pod{U_}.slice/cri-containerd-{ID}.scope",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{U_}.slice/docker-{ID}.scope",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{U_}.slice/crio-{ID}.scope/container",
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{U_}.slice/cri-containerd-{ID}.scope",
            "/system.slice/containerd.service/kubepods-burstable-pod{U_}.slice:cri-containerd:{ID}",
            "/../../pod{U}/{ID}",
            "/../../../besteffort/pod{U}/{ID}",
            "/../../kubepods-burstable-pod{U_}.slice/cri-containerd-{ID}.scope",
        ] {
            assert_eq!(named(path), Some((UID.into(), Some(ID.into()))), "{path}");
            assert!(!is_nodes_own(&fill(path)), "{path}");
        }
    }

    #[test]
    fn a_pods_own_cgroup_and_its_monitor_name_no_container() {
        for path in [
            "/kubepods/burstable/pod{U}",
            "/kubepods/pod{U}/crio-conmon-{ID}",
            "/kubepods.slice/kubepods-pod{U_}.slice/crio-conmon-{ID}.scope",
        ] {
            assert_eq!(named(path), Some((UID.into(), None)), "{path}");
        }
    }

    #[test]
    fn static_and_custom_uids_are_kept() {
        for uid in ["b1197a4205c0feeb77fb264574a5f35a", "my-pod-uid"] {
            let slice = format!(
                "/kubepods.slice/kubepods-pod{}.slice",
                uid.replace('-', "_")
            );
            assert_eq!(named(&slice), Some((uid.into(), None)));
            assert_eq!(
                named(&format!("/kubepods/pod{uid}")),
                Some((uid.into(), None))
            );
        }
    }

    #[test]
    fn nested_cgroups_pose_as_neither_another_pod_nor_the_node() {
        for nested in [
            "kubepods/podother/abc",
            "kubepods.slice/kubepods-podother.slice",
            "system.slice/containerd.service",
        ] {
            let path = format!("/kubepods/burstable/pod{{U}}/{{ID}}/{nested}");
            assert_eq!(named(&path), Some((UID.into(), Some(ID.into()))), "{path}");
            assert!(!is_nodes_own(&fill(&path)));
            assert!(!is_nodes_own(&fill(&format!("/k8s.io/{{ID}}/{nested}"))));
        }
    }

    #[test]
    fn the_nodes_services_are_in_no_pod() {
        for path in [
            "/",
            "/system.slice/containerd.service",
            "/podruntime/kubelet",
            "/../../../../podruntime/runtime",
            "/podruntime.slice/kubelet.service",
        ] {
            assert!(is_nodes_own(path), "{path}");
        }
        assert_eq!(named("/kubepods.slice/kubepods-burstable.slice"), None);
    }
}
