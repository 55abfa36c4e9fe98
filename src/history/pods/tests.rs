//! The pod record on a real folder.

use std::{fs, sync::Arc, time::Duration};

use super::{ChangesQuery, Line, Operation, PodRow, Record, Stored, Writer, writer::MAX_GROWTH};
use crate::{
    history::Store,
    host::state_folder::StateFolder,
    model::{
        pod::Source,
        time::{Boot, Now},
    },
};

struct Run {
    folder: StateFolder,
    record: Arc<Record>,
    writer: Writer,
    seconds: u64,
}

impl Run {
    fn start(folder: &tempfile::TempDir, node: &str, seconds: u64) -> Self {
        let record = Arc::new(
            Store::new(folder.path(), node, &Boot::default()).pod_record(Now::at(seconds)),
        );
        record.resume(&record.reopen().unwrap());
        Self {
            folder: StateFolder::new(folder.path().into()),
            writer: Writer::new(record.clone()),
            record,
            seconds,
        }
    }

    fn add(&self, source: Source, op: &str, name: &str) {
        let time = Now::at(self.seconds).wall;
        let ended = (op == "REMOVE").then_some(time);
        let pod = PodRow {
            source,
            name: name.into(),
            uid: name.into(),
            ended,
            ..PodRow::default()
        };
        let entry = Operation {
            time,
            op: op.into(),
            pod,
            ..Operation::default()
        };
        self.record.add(vec![(
            source,
            Line::Operation(
                Stored {
                    entry,
                    ..Stored::default()
                }
                .into(),
            ),
        )]);
    }

    fn flush(&mut self) {
        assert_eq!(
            self.writer
                .flush(&self.folder, Now::at(self.seconds))
                .unwrap(),
            None
        );
        self.seconds += 1;
    }

    /// Nothing for a 410.
    fn after(&self, after: Option<u64>) -> Option<Vec<Operation>> {
        let query = ChangesQuery {
            after,
            ..ChangesQuery::default()
        };
        let ((head, changes), mut json) = (
            self.record.changes(&query, Now::at(self.seconds)).unwrap(),
            Vec::new(),
        );
        changes.write(&mut json).unwrap();
        (!head.has_missed).then(|| serde_json::from_slice(&json).unwrap())
    }

    fn seqs(&self) -> Vec<u64> {
        self.after(None).unwrap().iter().map(|it| it.seq).collect()
    }
}

#[test]
fn ten_thousand_jobs_push_out_neither_a_manifests_change_nor_a_pod_that_stays() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "n", 0);
    run.add(Source::File, "ADD", "etcd");
    run.add(Source::Api, "ADD", "stays");
    let first = run.seqs()[0];
    for job in 0..10_000 {
        for op in ["ADD", "REMOVE"] {
            run.add(Source::Api, op, &format!("job-{job}"));
        }
        if job % 100 == 99 {
            run.flush();
        }
    }
    let kept = run.after(None).unwrap();
    assert_eq!(
        (&*kept[0].pod.name, &*kept[kept.len() - 1].pod.name),
        ("etcd", "job-9999")
    );
    assert_eq!(run.after(Some(first)), None);
    assert_eq!(run.after(Some(kept[1].seq - 1)).unwrap(), kept[1..]);
    let size: u64 = fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().metadata().unwrap().len())
        .sum();
    assert!(size < 2 * MAX_GROWTH[2] + (200 << 10), "{size}");
    let recalled = run.record.recall().unwrap();
    assert_eq!(
        recalled.snapshots[2].pods.keys().collect::<Vec<_>>(),
        ["stays"]
    );
}

#[test]
fn a_second_write_waits_for_its_second_and_readers_do_not() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "n", 0);
    run.add(Source::Api, "ADD", "a");
    run.flush();
    run.add(Source::Api, "ADD", "b");
    assert_eq!(
        run.writer.flush(&run.folder, Now::at(0)).unwrap(),
        Some(Duration::from_secs(1))
    );
    assert_eq!(run.seqs().len(), 2);
}

#[test]
fn a_follower_goes_on_over_a_restart_and_learns_of_what_a_crash_has_lost() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "n", 0);
    run.add(Source::Api, "ADD", "a");
    run.record.stop();
    run.flush();

    let mut run = Run::start(&folder, "n", 10);
    run.add(Source::File, "ADD", "b");
    run.flush();
    run.add(Source::Api, "ADD", "shown and never written");
    let [a, b, lost] = run.seqs()[..] else {
        panic!()
    };
    assert_eq!([b, lost], [a + 1, a + 2]);

    let run = Run::start(&folder, "n", 10);
    assert_eq!(run.after(Some(b)), Some(Vec::new()));
    run.add(Source::Api, "ADD", "c");
    run.add(Source::Api, "ADD", "d");
    assert_eq!(run.after(Some(a)).unwrap().len(), 3);
    assert_eq!(run.after(Some(lost)), None);
}

#[test]
fn a_run_that_could_write_nothing_lends_no_seq_to_the_next() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "n", 0);
    run.add(Source::Api, "ADD", "a");
    run.record.stop();
    run.flush();

    let run = Run::start(&folder, "n", 10);
    run.add(Source::Api, "ADD", "shown and never written");
    let lost = run.seqs()[1];

    let run = Run::start(&folder, "n", 20);
    run.add(Source::Api, "ADD", "b");
    run.add(Source::Api, "ADD", "c");
    assert_eq!(run.after(Some(lost)), None);
}

#[test]
fn a_damaged_line_costs_only_itself_and_is_no_silent_gap() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "n", 0);
    for name in ["a", "torn", "c"] {
        run.add(Source::Api, "ADD", name);
    }
    run.flush();
    let (seqs, path) = (run.seqs(), folder.path().join("pods-api.jsonl"));
    fs::write(
        &path,
        fs::read_to_string(&path).unwrap().replace("torn\"", "torn"),
    )
    .unwrap();
    assert_eq!(run.seqs(), [seqs[0], seqs[2]]);
    assert_eq!(run.after(Some(seqs[0])), None);
}

#[test]
fn another_nodes_record_is_set_aside_and_its_seq_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "one", 0);
    run.add(Source::Api, "ADD", "theirs");
    run.flush();
    let theirs = run.seqs()[0];
    let mut run = Run::start(&folder, "other", 10);
    run.add(Source::Api, "ADD", "ours");
    run.flush();
    assert_eq!((run.seqs().len(), run.after(Some(theirs))), (1, None));
    assert!(
        fs::read_to_string(folder.path().join("pods-api.jsonl.other"))
            .unwrap()
            .contains("theirs")
    );
}

#[test]
fn what_is_older_than_30_days_is_not_shown_and_leaves_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "n", 0);
    run.add(Source::Api, "REMOVE", "ancient");
    for _ in 0..3 {
        run.flush();
        run.seconds += 31 * 24 * 3600;
        assert_eq!(run.seqs(), [0; 0]);
        run.add(Source::Api, "REMOVE", "later");
    }
    for file in fs::read_dir(&folder).unwrap() {
        assert!(
            !fs::read_to_string(file.unwrap().path())
                .unwrap()
                .contains("ancient")
        );
    }
}

#[test]
fn the_pods_of_an_earlier_time_come_with_their_later_end() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::start(&folder, "n", 100);
    for (op, name) in [
        ("ADD", "early"),
        ("ADD", "then"),
        ("REMOVE", "early"),
        ("ADD", "late"),
        ("REMOVE", "then"),
    ] {
        run.add(Source::Api, op, name);
        run.flush();
    }
    let (lacking, rows) = run.record.pods_at(Now::at(102).wall).unwrap();
    assert!(lacking.is_empty());
    assert!(
        matches!(&rows[..], [row] if row.name == "then" && row.ended == Some(Now::at(104).wall)),
        "{rows:?}"
    );
    assert_eq!(
        run.record.pods_at(Now::at(50).wall).unwrap(),
        (vec![(Source::Api, Now::at(100).wall)], vec![])
    );
}

#[test]
fn a_stored_record_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let stored = include_str!("../../../tests/data/state/pods-version-1.jsonl");
    let shown = include_str!("../../../tests/data/state/pods-version-1.shown.json");
    fs::write(folder.path().join("pods-file.jsonl"), stored).unwrap();
    let run = Run::start(&folder, "vm", 0);
    assert_eq!(
        serde_json::to_value(run.after(None).unwrap()).unwrap(),
        serde_json::from_str::<serde_json::Value>(shown).unwrap()
    );
    assert!(
        stored
            .lines()
            .all(|line| serde_json::from_str::<Line>(line).is_ok())
    );
}
