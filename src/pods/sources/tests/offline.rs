//! One look at manifests.

use std::{fs::File, io::ErrorKind, sync::Arc};

use serde_json::json;

use super::at;
use crate::{
    host::fixture::Fixture,
    model::pod::{Content, Listing},
    pods::{
        fixture::{NODE, Tracker, manifest},
        manifest::MAX_BYTES,
        sources::{judge::Judge, look_once, reader::Reader, verdicts},
    },
};

fn with_a_backup() -> Fixture {
    Fixture::with(&[
        ("/pods/demo.yaml", &manifest("demo", "example.com/demo:2")),
        (
            "/pods/demo.yaml.orig",
            &manifest("demo", "example.com/demo:1"),
        ),
        (
            "/pods/.demo.yaml.swp",
            &manifest("demo", "example.com/demo:3"),
        ),
    ])
}

#[test]
fn a_backup_is_one_conflict_and_a_swap_file_is_none() {
    let verdicts = verdicts(&with_a_backup().path("/pods"), None, 34, None).unwrap();
    let expected = json!([
        {"file": "demo.yaml", "accepted": true, "warnings": [], "shadowedBy": "demo.yaml.orig"},
        {"file": "demo.yaml.orig", "accepted": true, "warnings": []},
    ]);
    assert_eq!(json!(verdicts), expected);
}

#[tokio::test]
async fn one_scan_gives_its_findings_at_once() {
    let node = with_a_backup();
    node.write("/pods/empty.yaml", "");
    let mut tracker = Tracker::following(&at("/pods"));
    tracker.step(
        look_once(&at("/pods"), NODE, &node.host)
            .await
            .unwrap()
            .remove(0),
    );
    assert_eq!(
        tracker.raised(),
        ["ManifestRefused empty.yaml", "ManifestShadowed demo.yaml"]
    );
}

#[test]
fn one_file_gets_its_warnings_and_the_verdict_of_the_given_kubelet() {
    let text = manifest("demo", "v1") + "    limits: {cpu: 1}\n  serviceAccountName: reader\n";
    let node = Fixture::with(&[("/caf\u{e9}.yaml", &text)]);
    let verdict = |minor| {
        verdicts(&node.path("/caf\u{e9}.yaml"), None, minor, None)
            .unwrap()
            .remove(0)
    };
    assert!(verdict(33).accepted && verdict(33).warnings[0].contains("limits"));
    assert!(verdict(34).cause.unwrap().starts_with("caf\u{e9}.yaml: "));
}

#[test]
fn a_file_of_ten_mebibytes_is_refused() {
    let node = Fixture::with(&[]);
    File::create(node.path("/big.yaml"))
        .unwrap()
        .set_len(MAX_BYTES + 1)
        .unwrap();
    let verdict = verdicts(&node.path("/big.yaml"), None, 34, None)
        .unwrap()
        .remove(0);
    assert_eq!(
        verdict.cause.unwrap(),
        "big.yaml: the file must be smaller than 10 MiB"
    );
}

#[test]
fn a_missing_path_a_pipe_and_a_crowded_folder_are_errors() {
    let node = Fixture::with(&[]);
    let error = |path| verdicts(&node.path(path), None, 34, None).unwrap_err();
    assert_eq!(error("/missing").kind(), ErrorKind::NotFound);
    nix::unistd::mkfifo(&node.path("/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(
        error("/pipe").to_string(),
        "neither a folder nor a regular file"
    );
    for number in 0..=1000 {
        node.write(&format!("/crowd/{number}"), "");
    }
    assert_eq!(error("/crowd").to_string(), "more than 1000 files");
}

#[test]
fn the_same_bytes_are_judged_and_warned_of_only_once() {
    let text = manifest("demo", "v1") + "    limits: {cpu: 1}\n";
    let node = Fixture::with(&[("/a.yaml", &text)]);
    let mut reader = Reader::new(node.host.clone(), Judge::new(NODE, None));
    let mut logged = Vec::new();
    let [first, second] = [(); 2].map(|()| {
        node.write("/a.yaml", &text);
        let listing = reader.read("/a.yaml".as_ref(), &mut |file| {
            logged.push(std::mem::replace(&mut file.has_logged_warnings, true));
            file.content.clone()
        });
        let Listing::File(_, Content::Pod(pod)) = listing else {
            panic!("{listing:?}");
        };
        pod
    });
    assert!(Arc::ptr_eq(&first, &second));
    assert_eq!((first.warnings().len(), logged), (1, vec![false, true]));
}
