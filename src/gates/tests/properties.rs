//! Random gates through random histories, judged by rules that share no code with the decision.

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};

use super::{KEY, World, cni_pod};
use crate::model::{condition::Status, node::annotation};

const FOREIGN: &str = "example.com/foreign";

#[derive(Clone, Copy, Debug)]
struct Shape {
    /// `failingFor`, for a continuous gate.
    continuous: Option<u64>,
    rearms: bool,
    stable_for: u64,
    /// After how long, and whether it opens.
    timeout: Option<(u64, bool)>,
}

#[derive(Clone, Copy, Debug)]
enum Happening {
    Signal(Status),
    /// Whether the pod is Ready, if the pods are known.
    Pod(Option<bool>),
    NodeKnown(bool),
    SlotFree(bool),
    TaintedByAnother,
    UntaintedByAnother,
    Seconds(u64),
    Restart,
    Reboot,
    Write,
    ServeSlots,
}

fn shapes() -> impl Strategy<Value = Shape> {
    let timeouts = option::of((5..40_u64, any::<bool>()));
    (option::of(0..4_u64), any::<bool>(), 0..4_u64, timeouts).prop_map(
        |(continuous, rearms, stable_for, timeout)| Shape {
            continuous,
            rearms,
            stable_for,
            timeout,
        },
    )
}

fn happenings() -> impl Strategy<Value = Happening> {
    prop_oneof![
        3 => select(&[Status::True, Status::True, Status::False, Status::Unknown][..]).prop_map(Happening::Signal),
        3 => option::weighted(0.8, prop::bool::weighted(0.7)).prop_map(Happening::Pod),
        1 => prop::bool::weighted(0.8).prop_map(Happening::NodeKnown),
        1 => any::<bool>().prop_map(Happening::SlotFree),
        1 => Just(Happening::TaintedByAnother),
        1 => Just(Happening::UntaintedByAnother),
        4 => (1..6_u64).prop_map(Happening::Seconds),
        1 => select(&[Happening::Restart, Happening::Reboot][..]),
        6 => Just(Happening::Write),
        4 => Just(Happening::ServeSlots),
    ]
}

/// A world, and what an onlooker knows of it.
struct Trial {
    shape: Shape,
    world: World,
    signal: Status,
    pod: Option<bool>,
    met_since: Option<u64>,
    unmet_since: Option<u64>,
    /// When the taint came, as far as the Node's condition can tell a restarted agent.
    closed_since: Option<u64>,
    has_rebooted: bool,
}

impl Trial {
    fn new(shape: Shape) -> Self {
        let mode = match shape.continuous {
            Some(failing_for) => {
                format!("mode: continuous, maxNodes: 1, failingFor: {failing_for}s")
            }
            None => format!("rearmOnReboot: {}", shape.rearms),
        };
        let timeout = shape.timeout.map_or("null".to_owned(), |(after, opens)| {
            format!(
                "{{after: {after}s, action: {}}}",
                if opens { "open" } else { "warn" }
            )
        });
        let requires = "[{condition: {type: Signal, status: True}}, {daemonSet: kube-system/cni}]";
        let stable_for = shape.stable_for;
        let mut world = World::with(&format!(
            "requires: {requires}, {mode}, stableFor: {stable_for}s, timeout: {timeout}"
        ));
        world.taint(FOREIGN, "NoExecute");
        world.pods = None;
        Self {
            shape,
            world,
            signal: Status::Unknown,
            pod: None,
            met_since: None,
            unmet_since: None,
            closed_since: None,
            has_rebooted: false,
        }
    }

    fn undergo(&mut self, happening: Happening) {
        let world = &mut self.world;
        match happening {
            Happening::Signal(status) => {
                self.signal = status;
                world.signal(status);
            }
            Happening::Pod(ready) => {
                self.pod = ready;
                world.pods =
                    ready.map(|ready| vec![cni_pod("cni", ready.then_some(world.seconds))]);
            }
            Happening::NodeKnown(sees) => world.sees_node = sees,
            Happening::SlotFree(free) => world.slot_is_free = free,
            Happening::TaintedByAnother if world.is_tainted() => {}
            Happening::TaintedByAnother => world.taint(KEY, "NoSchedule"),
            Happening::UntaintedByAnother => {
                world.node.spec.taints.retain(|taint| taint.key != KEY);
            }
            Happening::Seconds(seconds) => world.seconds += seconds,
            Happening::Restart => world.restart(),
            Happening::Reboot => {
                // The API still has the old pod and signal, which only a rearmed gate distrusts.
                if self.shape.rearms && self.shape.continuous.is_none() {
                    self.signal = Status::False;
                    self.pod = self.pod.map(|_| false);
                }
                self.has_rebooted = true;
                world.seconds += 1;
                world.reboot();
            }
            Happening::Write if world.sees_node => world.write(),
            Happening::Write => {}
            Happening::ServeSlots => world.serve_slots(),
        }
        world.decide();
        self.look();
        self.check();
    }

    fn look(&mut self) {
        let (world, now) = (&self.world, self.world.seconds);
        let met = self.signal == Status::True && self.pod == Some(true);
        let unmet = self.signal == Status::False || self.pod == Some(false);
        let since = |before: Option<u64>, holds: bool| holds.then(|| before.unwrap_or(now));
        self.met_since = since(self.met_since, met && world.sees_node);
        self.unmet_since = since(self.unmet_since, unmet && world.sees_node);
        let shown = world
            .node
            .condition("GateGClosed")
            .is_some_and(|it| it.status == Status::True);
        let known = world.view().open == Some(false);
        self.closed_since = since(self.closed_since, world.is_tainted() || shown || known);
    }

    fn check(&self) {
        let Self { shape, world, .. } = self;
        let lasted =
            |since: Option<u64>, span| since.is_some_and(|since| world.seconds >= since + span);
        let change = &world.gates.change;
        if !change.remove.is_empty() {
            let timed_out = shape
                .timeout
                .is_some_and(|(after, opens)| opens && lasted(self.closed_since, after));
            assert!(
                timed_out || lasted(self.met_since, shape.stable_for),
                "removed too early"
            );
            assert!(change.remove.iter().all(|taint| taint.key == KEY));
        }
        if let [added] = &change.add[..] {
            assert_eq!(added.to_string(), "example.com/g:NoSchedule");
            let record = change
                .annotations
                .iter()
                .find(|(key, _)| key == annotation::TAINTS);
            let record = record.map_or(world.node.annotation(annotation::TAINTS), |(_, value)| {
                value.as_deref()
            });
            assert_eq!(record, Some("example.com/g:NoSchedule"), "added unrecorded");
            match shape.continuous {
                Some(failing_for) => {
                    assert!(lasted(self.unmet_since, failing_for), "added too early");
                    assert!(world.holds_slot, "added without a slot");
                }
                None => assert!(shape.rearms && self.has_rebooted, "added at startup"),
            }
        }
        if world.holds_slot {
            assert_eq!(
                world.node.annotation(annotation::SLOTS),
                Some("g"),
                "a crash would leak the slot"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn no_taint_goes_while_a_requirement_is_unmet_and_none_stays_once_all_hold(
        shape in shapes(),
        history in vec(happenings(), 0..120),
    ) {
        let mut trial = Trial::new(shape);
        let recovery = [Happening::NodeKnown(true), Happening::Seconds(1), Happening::Signal(Status::True), Happening::Pod(Some(true))];
        for happening in history.into_iter().chain(recovery) {
            trial.undergo(happening);
        }
        trial.world.pass(shape.stable_for);
        prop_assert_eq!(trial.world.taints(), [format!("{FOREIGN}:NoExecute")]);
        trial.world.pass(10);
        prop_assert!(!trial.world.holds_slot);
        prop_assert_eq!(trial.world.node.annotation(annotation::TAINTS), None);
        prop_assert_eq!(trial.world.node.annotation(annotation::SLOTS), None);
    }
}
