use std::{collections::BTreeMap, fs, sync::LazyLock};

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::json;

use super::*;

const KUBELET: Kubelet = Kubelet {
    node_name: "vm",
    minor: DEFAULT_KUBELET_MINOR,
};
const HEAD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - name: c\n    image: i\n";

fn data(name: &str) -> Vec<u8> {
    fs::read(format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn text(name: &str) -> String {
    String::from_utf8(data(name)).unwrap()
}

/// Judges a small pod that goes on, from line 8, with `more`.
fn judge(more: &str) -> Result<Accepted, Refusal> {
    judge_as(KUBELET.minor, more)
}

fn judge_as(minor: u32, more: &str) -> Result<Accepted, Refusal> {
    judge_file(
        format!("{HEAD}{more}").as_bytes(),
        Kubelet { minor, ..KUBELET },
    )
}

fn cause(manifest: &str) -> String {
    judge_file(manifest.as_bytes(), KUBELET)
        .unwrap_err()
        .to_string()
}

/// The manifests of `cases.txt`, each with its verdict.
fn cases() -> Vec<(String, Vec<u8>)> {
    let escape = regex::bytes::Regex::new("%([0-9A-F]{2})").unwrap();
    let unescape = |found: &regex::bytes::Captures| {
        [u8::from_str_radix(str::from_utf8(&found[1]).unwrap(), 16).unwrap()]
    };
    let (all, mut template, mut cases) = (text("manifests/more/cases.txt"), "", Vec::new());
    for line in all.lines() {
        match line.split_once(' ').unwrap() {
            ("in", next) => template = next,
            (verdict, snippet) => {
                let manifest = template.replace('§', snippet).replace('¶', "\n");
                cases.push((
                    verdict.to_owned(),
                    escape
                        .replace_all(manifest.as_bytes(), unescape)
                        .into_owned(),
                ));
            }
        }
    }
    cases
}

#[test]
fn files_get_the_real_kubelets_verdicts() {
    let verdicts: BTreeMap<String, bool> =
        serde_json::from_slice(&data("manifests.accepted.json")).unwrap();
    assert!(verdicts.len() >= 36);
    for (name, accepted) in verdicts {
        let verdict = judge_file(data(&format!("manifests/{name}")), KUBELET);
        assert_eq!(verdict.is_ok(), accepted, "{name}: {verdict:?}");
    }
}

#[test]
fn snippets_get_the_real_kubelets_verdicts_but_for_the_known_differences() {
    let cases = cases();
    assert!(cases.len() > 700);
    for (expected, manifest) in cases {
        let verdict = judge_file(&manifest, KUBELET);
        let accepted = matches!(expected.as_str(), "accepted" | "refused!");
        assert_eq!(
            verdict.is_ok(),
            accepted,
            "{verdict:?} for\n{}",
            String::from_utf8_lossy(&manifest)
        );
    }
}

#[test]
fn control_plane_manifests_are_accepted_without_warnings() {
    for name in [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kube-vip",
        "haproxy",
    ] {
        for minor in 30..40 {
            let verdict = judge_file(
                data(&format!("manifests/more/{name}.yaml")),
                Kubelet { minor, ..KUBELET },
            );
            assert_eq!(
                verdict.map(|accepted| accepted.warnings),
                Ok(Vec::new()),
                "{name}"
            );
        }
    }
}

#[test]
fn a_manifest_saved_another_way_gives_the_same_pod() {
    let clean = text("manifests/more/haproxy.yaml");
    let expected = judge_file(clean.as_bytes(), KUBELET).unwrap();
    let note = &expected.pod["metadata"]["annotations"]["example.com/note"];
    assert_eq!(note, "Répartit la charge entre les serveurs");
    let marked = format!("\u{feff}{clean}");
    let json = serde_json::to_string_pretty(&expected.pod).unwrap();
    let saved: [Vec<u8>; 9] = [
        clean.replace('\n', "\r\n").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
        clean.replace("\n    ", "\n       ").into(),
        format!("# Généré\n---\n{clean}status:\n---\n").into(),
        json.replace("  ", "\t").replace('\n', "\r\n").into(),
        json.replace('é', "\\u00e9")
            .replace("\"0.025\"", "0.025")
            .into(),
        format!("\u{feff}{json}").into(),
    ];
    for (index, bytes) in saved.iter().enumerate() {
        assert_eq!(
            judge_file(bytes, KUBELET).as_ref(),
            Ok(&expected),
            "way {index}"
        );
    }
}

#[test]
fn the_pod_holds_what_the_kubelet_reads() {
    let more = "    args: [cat, -, \"it\\'s\", ready:, ~]\n    tty: on\n    stdin:\n    colour: red\n    \
        ports: [{containerPort: 0120}]\n    resources: {limits: {cpu: 1}}\n";
    let expected = json!({
        "name": "c", "image": "i", "args": ["cat", "-", "it's", "ready:", ""], "tty": true,
        "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": "1"}},
    });
    let pod = judge(more).unwrap().pod;
    assert_eq!(pod["spec"]["containers"][0], expected);
    assert_eq!(pod["metadata"], json!({"name": "p"}));
}

#[test]
fn a_refusal_names_the_line_and_the_field() {
    for (more, expected) in [
        (
            "    env:\n    - name: A\n      value: 8080",
            "line 10: spec.containers[0].env[0].value must be a string, not a number: put it in quotes",
        ),
        (
            "  - name: d\n",
            "line 8: spec.containers[1].image is required",
        ),
        (
            "  - {name: c, image: i}",
            "line 8: spec.containers[1].name is used twice",
        ),
        (
            "    resources:\n      limits: {cpu: 1}\n      requests: {cpu: 2}",
            "line 10: spec.containers[0].resources.requests.cpu must not be above its limit",
        ),
        (
            "\n\t\n",
            "line 9: not valid YAML: a tab cannot indent, even on an empty line",
        ),
    ] {
        assert_eq!(judge(more).unwrap_err().to_string(), expected);
    }
    let json = "{\"apiVersion\": \"v1\",\n\"kind\": \"Pod\",\n\"spec\": []}";
    assert_eq!(cause(json), "line 3: spec must be a map, not a list");
}

#[test]
fn a_pod_without_a_name_and_another_kind_are_refused_by_field() {
    assert_eq!(
        cause(&HEAD.replace("{name: p}", "{}")),
        "line 3: metadata.name is required"
    );
    assert_eq!(
        cause(&HEAD.replace("Pod", "DaemonSet")),
        "line 2: kind must be Pod"
    );
}

#[test]
fn the_name_must_leave_room_for_the_nodes() {
    let manifest = HEAD.replace("name: p", &format!("name: {}", "a".repeat(250)));
    let fits = |node_name| {
        judge_file(
            manifest.as_bytes(),
            Kubelet {
                node_name,
                ..KUBELET
            },
        )
        .is_ok()
    };
    assert_eq!(
        ["VM", "vm2", "", "my_laptop"].map(fits),
        [true, false, true, true]
    );
}

#[test]
fn references_to_api_objects_are_refused_from_1_34_on() {
    for (more, field) in [
        ("  serviceAccountName: reader", "spec.serviceAccountName"),
        (
            "  volumes: [{name: v, configMap: {name: a}}]",
            "spec.volumes[0].configMap",
        ),
        (
            "    envFrom: [{secretRef: {name: a}}]",
            "spec.containers[0].envFrom[0].secretRef",
        ),
    ] {
        let expected =
            format!("line 8: {field} refers to an API object, which a static pod may not");
        assert_eq!(judge(more).unwrap_err().to_string(), expected);
        assert!(judge_as(33, more).is_ok(), "{more}");
    }
    let claims = "  resourceClaims: [{name: a, resourceClaimName: b}]";
    assert!(judge_as(32, claims).is_ok() && judge_as(33, claims).is_err());
    assert!(
        judge_as(
            33,
            "  volumes: [{name: v, projected: {sources: [{clusterTrustBundle: {}}]}}]"
        )
        .is_err()
    );
}

#[test]
fn newer_kubelets_know_more_fields_and_relax_some_rules() {
    for more in [
        "    env: [{name: 1A}]",
        "    restartPolicy: Never",
        "  dnsConfig: {searches: [a_b]}",
    ] {
        assert_eq!(
            [34, 35].map(|minor| judge_as(minor, more).is_ok()),
            [false, true],
            "{more}"
        );
    }
    let warnings = |minor| {
        judge_as(minor, "  hostnameOverride: a")
            .unwrap()
            .warnings
            .len()
    };
    assert_eq!([33, 34].map(warnings), [1, 0]);
}

#[test]
fn what_the_kubelet_ignores_is_warned_about() {
    let more = "    limits: {cpu: 1}\n    image: j\n  hostnetwork: true\n---\nkind: Service\n";
    let expected = [
        "line 7: spec.containers[0].image is given again further on, which overrides it",
        "line 8: spec.containers[0].limits is an unknown field and is ignored",
        "line 10: spec.hostnetwork is an unknown field and is ignored; did you mean hostNetwork?",
        "line 12: only the first YAML document is read",
    ];
    assert_eq!(judge(more).unwrap().warnings, expected);
}

#[test]
fn warnings_are_bounded() {
    let warnings = judge(&"x: 1\n".repeat(500)).unwrap().warnings;
    assert_eq!(
        (warnings.len(), warnings[20].as_str()),
        (21, "and 480 more")
    );
}

#[test]
fn a_value_that_a_slip_turned_into_a_key_is_not_shown() {
    for variable in ["{name: A, value:hunter2}", "{name: A, value: a,hunter2}"] {
        let warnings = judge(&format!("    env: [{variable}]")).unwrap().warnings;
        assert_eq!(
            warnings,
            ["line 8: spec.containers[0].env[0].(a key) is an unknown field and is ignored"]
        );
    }
}

#[test]
fn a_body_holds_a_pod_a_list_or_nothing() {
    let item = |name| json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let list = |kind, items| json!({"apiVersion": "v1", "kind": kind, "items": items}).to_string();
    let count = |body: &str| {
        judge_body(body, KUBELET, drop)
            .map(|pods| pods.len())
            .map_err(|why| why.to_string())
    };
    assert_eq!(count(HEAD), Ok(1));
    assert_eq!(count(""), Ok(0));
    assert_eq!(count(&list("PodList", json!(null))), Ok(0));
    assert_eq!(
        count(&list("PodList", json!([item("a"), item("b")]))),
        Ok(2)
    );
    let one_bad = list("PodList", json!([item("a"), item("")]));
    assert_eq!(
        count(&one_bad).unwrap_err(),
        "line 1: items[1].metadata.name is required"
    );
    assert_eq!(
        count(&list("List", json!([]))).unwrap_err(),
        "line 1: kind must be Pod or PodList"
    );
    assert_eq!(count("\n").unwrap_err(), "the manifest is empty");
}

#[test]
fn ten_mebibytes_are_refused_and_one_byte_less_is_not() {
    let mut bytes = HEAD.as_bytes().to_vec();
    bytes.resize(usize::try_from(MAX_BYTES).unwrap(), b'#');
    assert!(judge_file(&bytes, KUBELET).is_ok());
    bytes.push(b'#');
    assert_eq!(bytes.len(), 10 << 20);
    assert_eq!(
        judge_file(&bytes, KUBELET).unwrap_err().to_string(),
        "the manifest must be smaller than 10 MiB"
    );
}

#[test]
fn alias_bombs_and_deep_nesting_are_refused() {
    let levels: Vec<_> = (1..60)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
        .collect();
    assert!(cause(&format!("{HEAD}a0: &a0 x\n{}", levels.concat())).contains("aliases expanded"));
    let deep = format!("{{\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(
        cause(&deep),
        "line 1: passes nodevigil's limit of 100 levels of nesting"
    );
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

static CASES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(cases);

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn damaged_manifests_never_panic_and_accepted_ones_read_back_the_same(
        case: Index,
        edits in prop::collection::vec((any::<Index>(), 0..3_usize, r#"[-:,#&*!?|>'"\\\[\]{} \t\r\n0-9eé.]{0,3}"#), 0..3),
    ) {
        let mut bytes = case.get(&CASES).1.clone();
        for (at, length, text) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), text.bytes());
        }
        for Accepted { mut pod, .. } in judge_body(&bytes, KUBELET, |it| it).unwrap_or_default() {
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            let again = judge_file(pod.to_string().as_bytes(), KUBELET);
            prop_assert_eq!(again, Ok(Accepted { pod, warnings: Vec::new() }));
        }
    }

    #[test]
    fn a_request_of_any_size_fits_the_same_limit(
        amount in r"[0-9]{1,50}\.[0-9]{0,50}(Ei|n|e-?[0-9]{1,18})",
    ) {
        let list = format!("{{memory: '{amount}'}}");
        let verdict = judge(&format!("    resources: {{limits: {list}, requests: {list}}}"));
        prop_assert!(verdict.is_ok(), "{verdict:?}");
    }

    #[test]
    fn no_refusal_or_warning_shows_a_value(
        case: Index,
        place: Index,
        value in r#"(["'*&!@`%|]|!!|!a!|"\\)?(s3cr3t|S3CR3T é|73313373|7331337373313373)["']?"#,
    ) {
        let manifest = String::from_utf8_lossy(&case.get(&CASES).1).into_owned();
        let values: Vec<_> = VALUE.captures_iter(&manifest).filter_map(|found| found.get(1)).collect();
        let mut manifest = manifest.clone();
        if !values.is_empty() {
            manifest.replace_range(place.get(&values).range(), &value);
        }
        let told = match judge_file(manifest.as_bytes(), KUBELET) {
            Ok(accepted) => accepted.warnings.concat(),
            Err(refusal) => format!("{refusal} {refusal:?}"),
        };
        for secret in ["3cr3t", "3CR3T", "7331", "@"] {
            prop_assert!(!told.contains(secret), "{told}");
        }
    }
}

/// The last thing on a line or in brackets, after a colon.
static VALUE: LazyLock<regex::Regex> =
    LazyLock::new(|| regex::Regex::new(r": \[?([^\s:,\[\]{}]+)[\n,\]}]").unwrap());
