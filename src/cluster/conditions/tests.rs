use super::*;
use crate::model::condition::Status;

/// A writer, and a Node that takes its patches as the API server would.
struct Bench {
    writer: ConditionWriter,
    node: Node,
    desired: DesiredConditions,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(1000 + count)
}

fn condition(kind: &str, status: Status, message: &str) -> Condition {
    Condition {
        kind: kind.to_owned(),
        status,
        transition: Timestamp::UNIX_EPOCH,
        reason: "Why".to_owned(),
        message: message.to_owned(),
    }
}

impl Bench {
    /// Has written a healthy problem `Fan` and a gate at second 0.
    fn new() -> Self {
        let mut bench = Self {
            writer: ConditionWriter::new(Types::Own, Boot::default(), DEFAULT_HEARTBEAT),
            node: Node::default(),
            desired: DesiredConditions {
                problems: vec![condition("Fan", Status::False, "runs")],
                gates: vec![condition("GateAClosed", Status::True, "waits")],
                ..DesiredConditions::default()
            },
        };
        assert!(bench.is_due(0));
        bench.write(0, 0.0);
        bench
    }

    fn of_monitor(message_too: bool) -> Self {
        let mut bench = Self::new();
        bench.desired.of_monitors.insert("Fan".into(), message_too);
        bench.write(0, 0.0);
        bench
    }

    fn due(&self, at: u64) -> Option<Duration> {
        (self.writer).due(&self.desired, &self.node, false, seconds(at))
    }

    fn is_due(&self, at: u64) -> bool {
        self.due(at).is_some_and(|due| due <= seconds(at))
    }

    fn write(&mut self, at: u64, jitter: f64) {
        let now = Now {
            wall: Timestamp::UNIX_EPOCH + seconds(at),
            uptime: seconds(at),
        };
        let patch = self.writer.patch(&self.desired, &self.node, now);
        for entry in patch["status"]["conditions"].as_array().unwrap() {
            let conditions = &mut self.node.status.conditions;
            conditions.retain(|condition| condition.kind != entry["type"]);
            if entry["$patch"].is_null() {
                conditions.push(serde_json::from_value(entry.clone()).unwrap());
            }
        }
        for (key, value) in patch["metadata"]["annotations"].as_object().unwrap() {
            let annotations = &mut self.node.metadata.annotations;
            annotations.remove(key);
            annotations.extend(value.as_str().map(|value| (key.clone(), value.to_owned())));
        }
        self.writer.landed(now.uptime, jitter);
        assert_eq!(self.writer.observe(&self.node, now.uptime).len(), 0);
    }

    fn rival_writes_fan(&mut self, at: u64) -> Vec<Notice> {
        let mut conditions = self.node.status.conditions.iter_mut();
        conditions.find(|it| it.kind == "Fan").unwrap().message = format!("theirs at {at}");
        self.writer.observe(&self.node, seconds(at))
    }
}

#[test]
fn with_no_change_the_next_write_comes_after_five_to_six_minutes() {
    let mut bench = Bench::new();
    assert_eq!(bench.due(1), Some(seconds(300)));
    bench.write(300, 1.0);
    assert_eq!(bench.due(301), Some(seconds(660)));
}

#[test]
fn a_new_status_or_reason_goes_out_at_once() {
    let mut bench = Bench::new();
    bench.desired.problems[0].status = Status::True;
    assert!(bench.is_due(0));
    bench.write(0, 0.0);
    bench.desired.problems[0].reason = "Other".to_owned();
    assert!(bench.is_due(0));
}

#[test]
fn a_new_message_alone_waits_a_minute_unless_it_is_a_gates_or_the_agent_stops() {
    let mut bench = Bench::new();
    bench.desired.problems[0].message = "runs well".to_owned();
    assert_eq!(bench.due(1), Some(seconds(60)));
    let on_stop = (bench.writer).due(&bench.desired, &bench.node, true, seconds(1));
    assert_eq!(on_stop, Some(seconds(1)));
    bench.desired.gates[0].message = "waits for more".to_owned();
    assert!(bench.is_due(1));
}

#[test]
fn a_flapping_condition_gets_twenty_writes_and_then_one_per_five_seconds() {
    let mut bench = Bench::new();
    for flap in 1..=20 {
        bench.desired.problems[0].reason = format!("Flap{flap}");
        if flap < 20 {
            assert!(bench.is_due(0));
            bench.write(0, 0.0);
        }
    }
    assert_eq!(bench.due(0), Some(seconds(5)));
}

#[test]
fn only_our_own_types_are_retired_and_never_the_kubelets() {
    let mut bench = Bench::new();
    for kind in ["Ready", "Theirs"] {
        bench.node.status.conditions.push(NodeCondition {
            kind: kind.to_owned(),
            ..NodeCondition::default()
        });
    }
    let record = (
        annotation::CONDITIONS.to_owned(),
        "Fan,GateAClosed,Ready".to_owned(),
    );
    bench.node.metadata.annotations.extend([record]);
    bench.desired = DesiredConditions::default();
    assert!(bench.is_due(1));
    bench.write(1, 0.0);
    let left: Vec<_> = (bench.node.status.conditions.iter())
        .map(|it| &it.kind)
        .collect();
    assert_eq!(left, ["Ready", "Theirs"]);
    assert_eq!(bench.node.metadata.annotations, BTreeMap::new());
    assert_eq!(bench.due(2), None);
}

#[test]
fn a_condition_with_no_value_yet_stays_as_the_node_has_it() {
    let mut bench = Bench::new();
    bench.desired.problems.clear();
    bench.desired.undecided.push("Fan".to_owned());
    assert!(!bench.is_due(1));
    bench.write(300, 0.0);
    assert_eq!(bench.node.condition("Fan").unwrap().message, "runs");
}

#[test]
fn a_type_that_another_program_writes_is_left_to_it_until_it_falls_silent_and_for_good_if_it_returns()
 {
    let mut bench = Bench::new();
    let messages = |bench: &Bench| {
        ["Fan", "nodevigil.io/Fan"].map(|kind| {
            bench
                .node
                .condition(kind)
                .map_or(String::new(), |it| it.message.clone())
        })
    };
    assert_eq!(bench.rival_writes_fan(60)[0].reason, "ConditionYielded");
    assert!(bench.is_due(60));
    bench.write(60, 0.0);
    assert_eq!(bench.rival_writes_fan(360).len(), 0);
    bench.write(1000, 0.0);
    assert_eq!(messages(&bench), ["theirs at 360", "runs"]);
    assert_eq!(
        bench.node.annotation(annotation::CONDITIONS),
        Some("GateAClosed,nodevigil.io/Fan")
    );
    bench.write(360 + 11 * 60, 0.0);
    assert_eq!(messages(&bench), ["runs", ""]);
    bench.rival_writes_fan(3600);
    for at in [3600, 99_999] {
        bench.write(at, 0.0);
        assert_eq!(messages(&bench), ["theirs at 3600", "runs"]);
    }
}

#[test]
fn another_programs_true_is_never_overwritten_however_old() {
    let mut bench = Bench::new();
    bench
        .node
        .status
        .conditions
        .iter_mut()
        .find(|it| it.kind == "Fan")
        .unwrap()
        .status = Status::True;
    bench.rival_writes_fan(60);
    bench.write(999_999, 0.0);
    let status = |kind| bench.node.condition(kind).unwrap().status;
    assert_eq!(
        ["Fan", "nodevigil.io/Fan"].map(status),
        [Status::True, Status::False]
    );
}

#[test]
fn a_monitor_that_asks_for_it_has_each_new_message_written_at_once() {
    for message_too in [false, true] {
        let mut bench = Bench::of_monitor(message_too);
        bench.desired.problems[0].message = "runs well".into();
        assert_eq!(bench.is_due(1), message_too);
    }
}

#[test]
fn the_third_overwrite_yields_a_monitors_condition_until_the_other_program_is_gone() {
    let mut bench = Bench::of_monitor(false);
    for at in [60, 120] {
        assert_eq!(bench.rival_writes_fan(at).len(), 0);
        bench.write(at, 0.0);
        assert_eq!(bench.node.condition("Fan").unwrap().message, "runs");
    }
    assert_eq!(bench.rival_writes_fan(180)[0].reason, "ConditionYielded");
    bench.write(180, 0.0);
    assert_eq!(
        bench.node.condition("Fan").unwrap().message,
        "theirs at 180"
    );
    assert!(!bench.node.listed(annotation::CONDITIONS).contains("Fan"));

    bench.write(180 + 11 * 60, 0.0);
    assert_eq!(bench.node.condition("Fan").unwrap().message, "runs");
}

#[test]
fn rare_edits_of_a_monitors_condition_are_undone_and_never_yielded_to() {
    let mut bench = Bench::of_monitor(false);
    for hour in 1..=5 {
        assert_eq!(bench.rival_writes_fan(hour * 3600).len(), 0);
        bench.write(hour * 3600, 0.0);
        assert_eq!(bench.node.condition("Fan").unwrap().message, "runs");
    }
}

#[test]
fn a_type_with_a_comma_or_an_outer_space_is_written_once_and_retired() {
    let mut bench = Bench::new();
    for kind in ["Deadlock ", " a,b", "50%20", "\u{a0}"] {
        (bench.desired.problems).push(condition(kind, Status::False, "odd"));
    }
    bench.write(1, 0.0);
    assert_eq!(bench.due(2), Some(seconds(301)));
    bench.desired.problems.truncate(1);
    bench.write(2, 0.0);
    assert_eq!(bench.node.status.conditions.len(), 2);
}
