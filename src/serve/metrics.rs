//! The metrics, built from the state at each scrape, so that no series outlives what it tells of.

use std::{collections::BTreeMap, sync::Arc};

use prometheus::{
    TextEncoder,
    proto::{self, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};
use tokio::sync::watch;

use crate::{
    cluster::Api,
    history,
    model::{
        condition::Status,
        gate::Truth,
        histogram::{BOUNDS, Histogram},
        series::{Family, Kind},
        time::Now,
    },
    state::State,
};

/// What the routes tell of that is not in the state.
pub struct Surroundings<'a> {
    pub api: Option<&'a Api>,
    pub has_all_ports: bool,
    pub is_shadow: bool,
    pub history: &'a Arc<history::Store>,
    pub pod_record: &'a Arc<history::pods::Record>,
    pub samples: &'a [watch::Receiver<Vec<Family>>],
}

pub fn render(state: &State, surroundings: &Surroundings, is_privileged: bool, now: Now) -> String {
    let mut scrape = Scrape::default();
    problems(&mut scrape, state);
    workloads(
        &mut scrape,
        state,
        is_privileged || state.plan.settings.workload_names,
        now,
    );
    policy(&mut scrape, state);
    detectors(&mut scrape, state);
    pods(&mut scrape, state);
    gates(&mut scrape, state, now);
    agent(&mut scrape, state, surroundings);
    samples(&mut scrape, surroundings);
    scrape.0.retain(|family| !family.get_metric().is_empty());
    // The encoder refuses only a family with no name or no series.
    TextEncoder::new()
        .encode_to_string(&scrape.0)
        .unwrap_or_default()
}

fn problems(scrape: &mut Scrape, state: &State) {
    let problems = &state.problems;
    scrape.counter(
        "problem_counter",
        "Number of times a specific type of problem has occurred.",
    );
    for (reason, count) in &problems.tally.by_reason {
        scrape.add(&[("reason", reason)], *count as f64);
    }
    scrape.gauge(
        "problem_gauge",
        "Whether a specific type of problem is affecting the node or not.",
    );
    for ([kind, reason], wrong) in problems.gauges() {
        scrape.add(&[("reason", reason), ("type", kind)], wrong.into());
    }
    scrape.gauge(
        "nodevigil_problem_active",
        "1 while a problem of this reason is going on, with or without a condition.",
    );
    for (reason, is_active) in problems.active() {
        scrape.add(&[("reason", reason)], is_active.into());
    }
    scrape.gauge(
        "nodevigil_condition",
        "1 for the status that each of the agent's conditions has now.",
    );
    for condition in state.conditions() {
        for status in Status::ALL {
            scrape.add(
                &[("status", status.name()), ("type", &condition.kind)],
                (status == condition.status).into(),
            );
        }
    }

    scrape.counter(
        "nodevigil_events_dropped_total",
        "Events that will never reach the API server, by their reason.",
    );
    let dropped = &problems.outbox.dropped;
    for reason in problems
        .tally
        .by_reason
        .keys()
        .filter(|reason| !dropped.contains_key(*reason))
        .chain(dropped.keys())
    {
        scrape.add(
            &[("reason", reason)],
            dropped.get(reason).map_or(0.0, |count| *count as f64),
        );
    }
}

fn workloads(scrape: &mut Scrape, state: &State, with_names: bool, now: Now) {
    let tally = &state.problems.tally;
    scrape.counter(
        "nodevigil_workload_problems_total",
        "Incidents that belong to a workload's pods.",
    );
    if with_names {
        for ([reason, namespace, workload], count) in tally.workloads(now.uptime) {
            let labels = [
                ("namespace", &**namespace),
                ("reason", reason),
                ("workload", workload),
            ];
            scrape.add(&labels, count as f64);
        }
    } else {
        for (reason, count) in &tally.of_workloads {
            scrape.add(&[("reason", reason)], *count as f64);
        }
    }
}

fn policy(scrape: &mut Scrape, state: &State) {
    scrape.counter(
        "nodevigil_problems_silenced_total",
        "Incidents that a silence has kept from giving an event.",
    );
    for (reason, count) in &state.problems.tally.silenced {
        scrape.add(&[("reason", reason)], *count as f64);
    }
    scrape.gauge(
        "nodevigil_silence_end_timestamp_seconds",
        "When the first of a reason's live silences ends.",
    );
    let mut ends = BTreeMap::new();
    for silence in &state.problems.silences.live {
        let end = ends
            .entry((&silence.reason, silence.source))
            .or_insert(silence.until);
        *end = silence.until.min(*end);
    }
    for ((reason, source), end) in ends {
        scrape.add(
            &[("reason", reason), ("source", source.name())],
            end.as_second() as f64,
        );
    }
    scrape.gauge(
        "nodevigil_pool_info",
        "The pools that the Node's labels have chosen.",
    );
    for pool in state.plan.settings.laid_pools.iter().flatten() {
        scrape.add(&[("pool", pool)], 1.0);
    }
}

fn detectors(scrape: &mut Scrape, state: &State) {
    scrape.gauge(
        "nodevigil_check_duration_seconds",
        "How long the last run of a check or plugin took.",
    );
    for (name, took) in state.problems.durations() {
        scrape.add(&[("detector", name)], took.as_secs_f64());
    }
    scrape.gauge(
        "nodevigil_detector_up",
        "Whether a log, check or plugin can look.",
    );
    for (name, error) in state.problems.detectors() {
        scrape.add(&[("detector", name)], error.is_none().into());
    }
    scrape.counter(
        "nodevigil_log_records_lost_total",
        "Records that a log dropped before they were read.",
    );
    for (name, log) in &state.problems.logs {
        scrape.add(&[("detector", name)], log.lost as f64);
    }
    scrape.counter(
        "nodevigil_log_lines_dropped_total",
        "Lines that did not fit their monitor's format.",
    );
    for (name, log) in &state.problems.logs {
        scrape.add(&[("detector", name)], log.dropped as f64);
    }
    scrape.counter(
        "nodevigil_log_lines_cut_total",
        "Lines that were cut because they were too long.",
    );
    for (name, log) in &state.problems.logs {
        scrape.add(&[("detector", name)], log.cut as f64);
    }
}

fn pods(scrape: &mut Scrape, state: &State) {
    let sources = state.pods.stats();
    scrape.gauge("nodevigil_pods", "Pods that each source has now.");
    for source in &sources {
        scrape.add(&[("source", source.source)], source.pods as f64);
    }
    scrape.gauge(
        "nodevigil_pod_source_ready",
        "Whether a pod source has given a snapshot.",
    );
    for source in &sources {
        scrape.add(&[("source", source.source)], source.ready.into());
    }
    scrape.gauge(
        "nodevigil_pod_source_up",
        "1 while a pod source's pods are current, and 0 while they are stale.",
    );
    for source in &sources {
        scrape.add(&[("source", source.source)], source.is_up().into());
    }
    scrape.begin(
        "nodevigil_pod_ready_seconds",
        "From the first sight of a pod, or its manifest's change, until it was Ready.",
        MetricType::HISTOGRAM,
    );
    for source in &sources {
        scrape.add_histogram(&[("source", source.source)], &source.ready_times);
    }
    scrape.counter(
        "nodevigil_pod_operations_total",
        "Pod operations, as the kubelet derives them.",
    );
    for source in &sources {
        for (op, count) in source.operations {
            scrape.add(&[("op", op), ("source", source.source)], count as f64);
        }
    }
}

fn gates(scrape: &mut Scrape, state: &State, now: Now) {
    let gates = state.gates.views(now.uptime);
    scrape.gauge(
        "nodevigil_gate_open",
        "Whether the Node is free of a gate's taint.",
    );
    for (gate, open) in gates.iter().filter_map(|gate| Some((gate, gate.open?))) {
        scrape.add(&[("gate", &gate.name)], open.into());
    }
    scrape.gauge(
        "nodevigil_gate_wait_seconds",
        "How long a gate has been closed, or 0 if it is open.",
    );
    for gate in &gates {
        scrape.add(&[("gate", &gate.name)], gate.wait_seconds);
    }
    scrape.gauge(
        "nodevigil_gate_timed_out",
        "Whether a gate has waited longer than its timeout.",
    );
    for gate in &gates {
        scrape.add(&[("gate", &gate.name)], gate.timed_out.into());
    }
    scrape.gauge(
        "nodevigil_gate_out_of_slots",
        "Whether a gate would add its taint, and maxNodes is reached.",
    );
    for gate in &gates {
        scrape.add(&[("gate", &gate.name)], gate.is_out_of_slots().into());
    }
    scrape.gauge(
        "nodevigil_gate_requirement_met",
        "Whether a gate's requirement is known to be met.",
    );
    for gate in &gates {
        let mut by_name = BTreeMap::new();
        for view in &gate.requirements {
            *by_name.entry(&view.requirement).or_insert(true) &= view.state == Truth::Met;
        }
        for (requirement, met) in by_name {
            scrape.add(
                &[("gate", &gate.name), ("requirement", requirement)],
                met.into(),
            );
        }
    }
    scrape.gauge(
        "nodevigil_gate_requirement_wait_seconds",
        "How long a gate waited, or has waited so far, for a requirement.",
    );
    for gate in &gates {
        let waits = gate
            .requirements
            .iter()
            .filter_map(|it| Some((&it.requirement, it.wait_seconds?)));
        for (requirement, seconds) in waits.collect::<BTreeMap<_, _>>() {
            scrape.add(
                &[("gate", &gate.name), ("requirement", requirement)],
                seconds,
            );
        }
    }
}

fn agent(scrape: &mut Scrape, state: &State, surroundings: &Surroundings) {
    scrape.counter(
        "nodevigil_api_requests_total",
        "Requests to the API server. The code is 0 where no answer came.",
    );
    for ((verb, code), count) in surroundings.api.map(Api::requests).unwrap_or_default() {
        scrape.add(&[("code", &code.to_string()), ("verb", verb)], count as f64);
    }
    scrape.counter(
        "nodevigil_config_reloads_total",
        "Attempts to reload the config.",
    );
    scrape.add(&[("result", "failure")], state.reloads.failed as f64);
    scrape.add(&[("result", "success")], state.reloads.succeeded as f64);
    scrape.gauge(
        "nodevigil_config_valid",
        "0 while the config on disk is refused.",
    );
    scrape.add(&[], state.reloads.error.is_none().into());
    scrape.gauge(
        "nodevigil_boot_time_seconds",
        "When the node booted, as a Unix time.",
    );
    scrape.add(&[], state.boot.began.as_second() as f64);
    scrape.gauge(
        "nodevigil_shadow",
        "1 if the agent writes nothing to the cluster.",
    );
    scrape.add(&[], surroundings.is_shadow.into());
    scrape.gauge("nodevigil_config_info", "The hash of the config in use.");
    scrape.add(
        &[("hash", &format!("{:016x}", state.plan.settings.config_hash))],
        1.0,
    );
    scrape.gauge("nodevigil_build_info", "The agent's version.");
    scrape.add(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
}

/// Two samplers can give the same series, and Prometheus refuses a page that repeats one.
fn samples(scrape: &mut Scrape, surroundings: &Surroundings) {
    let latest: Vec<_> = surroundings
        .samples
        .iter()
        .map(watch::Receiver::borrow)
        .collect();
    let mut by_name = BTreeMap::new();
    for family in latest.iter().flat_map(|families| families.iter()) {
        let (_, series) = by_name
            .entry(&family.name)
            .or_insert((family, BTreeMap::new()));
        series.extend(family.series.iter().map(|(labels, value)| (labels, *value)));
    }
    for (family, series) in by_name.into_values() {
        match family.kind {
            Kind::Counter => scrape.counter(&family.name, family.help),
            Kind::Gauge => scrape.gauge(&family.name, family.help),
        }
        for (labels, value) in series {
            let labels: Vec<_> = labels.iter().map(|(name, text)| (*name, &**text)).collect();
            scrape.add(&labels, value);
        }
    }
}

/// Families are built by hand: the crate's `*Vec` types confuse label sets that concatenate alike.
#[derive(Default)]
struct Scrape(Vec<MetricFamily>);

impl Scrape {
    fn counter(&mut self, name: &str, help: &str) {
        self.begin(name, help, MetricType::COUNTER);
    }

    fn gauge(&mut self, name: &str, help: &str) {
        self.begin(name, help, MetricType::GAUGE);
    }

    fn begin(&mut self, name: &str, help: &str, kind: MetricType) {
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        self.0.push(family);
    }

    fn add_histogram(&mut self, labels: &[(&str, &str)], times: &Histogram) {
        let bucket = |(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(BOUNDS.into_iter().zip(times.within).map(bucket).collect());
        histogram.set_sample_count(times.count);
        histogram.set_sample_sum(times.seconds);
        self.add(labels, 0.0);
        if let Some(metric) = self.0.last_mut().and_then(|it| it.mut_metric().last_mut()) {
            metric.set_histogram(histogram);
        }
    }

    /// Adds a series to the family begun last.
    fn add(&mut self, labels: &[(&str, &str)], value: f64) {
        let Some(family) = self.0.last_mut() else {
            return;
        };
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).to_owned());
            pair.set_value((*value).to_owned());
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        if family.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        family.mut_metric().push(metric);
    }
}
