use super::*;
use crate::model::{event::Incident, finding::ContainerRef};

const TWO_RULES: &str = "
disable: [OOMKilling]
logs: [{name: a, kernel: true, rules: [{reason: Noise, pattern: noise}, {reason: Rare, pattern: rare}]}]";

fn total(events: &[Event], reason: &str) -> u32 {
    let of_reason = events.iter().filter(|event| event.reason == reason);
    of_reason.map(|event| event.count).sum()
}

#[test]
fn a_noisy_reason_is_folded_after_ten_events_and_hides_no_other() {
    let mut run = Run::new(TWO_RULES);
    for _ in 0..500 {
        run.log("noise");
    }
    run.log("rare");
    let at_once = run.events();
    assert_eq!((total(&at_once, "Noise"), total(&at_once, "Rare")), (10, 1));
    assert_eq!(run.counted("Noise"), 500);

    run.wait(59);
    assert_eq!(run.events(), []);
    run.wait(1);
    let counts: Vec<_> = run.events().iter().map(|event| event.count).collect();
    assert_eq!(counts, [490]);
}

#[test]
fn in_a_long_outage_the_noisiest_reason_is_dropped_and_counted() {
    let mut run = Run::new(TWO_RULES);
    run.log("noise");
    run.log("rare");
    for _ in 1..400 {
        run.wait(60);
        run.log("noise");
    }
    let kept = run.events();
    assert_eq!((kept.len(), total(&kept, "Rare")), (256, 1));
    assert_eq!(
        u64::from(total(&kept, "Noise")) + run.problems.outbox.dropped["Noise"],
        400
    );
}

#[test]
fn an_events_name_rests_on_the_boot_and_the_record_and_not_on_when_it_is_read() {
    let ids = |boot_id, seconds| {
        let mut run = Run::start(TWO_RULES, boot_id, None, Now::at(seconds));
        run.log("noise");
        run.log("rare noise");
        let ids: Vec<_> = run.events().iter().map(|event| event.id).collect();
        assert!(ids[0] != ids[1] && ids[1] != ids[2]);
        ids
    };
    assert_eq!(ids("first", 10), ids("first", 99));
    assert_ne!(ids("first", 10), ids("second", 10));
}

/// The events of one kill in each of these pods, each given as `namespace/workload/name`.
fn events_of_kills(pods: impl IntoIterator<Item = String>) -> Vec<Event> {
    let mut run = Run::new(TWO_RULES);
    run.log("noise");
    let template = run.events().remove(0);
    let mut outbox = Outbox::new(true, Vec::new());
    for pod in pods {
        let parts: Vec<_> = pod.split('/').map(str::to_owned).collect();
        let [namespace, workload, name] = parts.try_into().unwrap();
        let blame = crate::model::event::Blame {
            workload: Some((namespace.clone(), workload)),
            pod_uid: Some(name.clone()),
            process: None,
        };
        let (uid, message) = (name.clone(), format!("killed in {pod}"));
        let pod = Some(crate::model::event::EventPod {
            namespace,
            name,
            uid,
        });
        outbox.push(
            Event {
                message,
                pod,
                ..template.clone()
            },
            blame,
            Duration::ZERO,
        );
    }
    outbox.unsettled()
}

#[test]
fn a_noisy_tenant_takes_no_other_tenants_event_however_many_workloads_it_has() {
    for workloads in [1, 500] {
        let noisy = (0..500).map(|kill| format!("noisy/w{0}/p{0}", kill % workloads));
        let events = events_of_kills(noisy.chain(["quiet/web/web-1".to_owned()]));
        let own = events.iter().find(|event| event.message.contains("quiet"));
        let own = own.unwrap();
        assert_eq!((own.count, &*own.pod.as_ref().unwrap().name), (1, "web-1"));
        assert!(events.len() <= 56 && total(&events, "Noise") == 501);
    }
}

#[test]
fn a_fold_names_only_what_all_of_its_incidents_share() {
    let fold = |pods: &mut dyn Iterator<Item = String>| {
        let events = events_of_kills(pods);
        let fold = events.into_iter().find(|event| event.count > 1).unwrap();
        (fold.message, fold.pod.map(|pod| pod.name))
    };
    assert_eq!(
        fold(&mut (0..13).map(|_| "shop/web/a".to_owned())),
        ("killed in shop/web/a".to_owned(), Some("a".to_owned()))
    );
    assert_eq!(
        fold(&mut (0..13).map(|pod| format!("shop/web/{}", pod / 11))),
        (
            "3 incidents of several pods of web in namespace shop".to_owned(),
            None
        )
    );
    assert_eq!(
        fold(&mut (0..40).map(|tenant| format!("t{tenant}/web/{tenant}"))),
        ("14 incidents of several pods or processes".to_owned(), None)
    );
}

#[test]
fn a_pod_that_is_not_known_is_named_by_its_uid() {
    let mut run = Run::new("{}");
    let mut finding = run.finding("OOMKilling", Verdict::Raised, "OOM killer ended java");
    finding.detail = Some("container limit reached".to_owned());
    finding.subject.container = Some(ContainerRef {
        pod_uid: "abc".to_owned(),
        container_id: None,
    });
    run.take(&[finding]);
    let event = run.events().remove(0);
    let expected = "OOM killer ended java in the pod with UID abc: container limit reached";
    assert_eq!((&*event.message, event.pod), (expected, None));
}

#[test]
fn without_a_cluster_nothing_queues_up() {
    let mut run = Run::new(TWO_RULES);
    run.problems.outbox = Outbox::new(false, Vec::new());
    for _ in 0..20 {
        run.log("noise");
    }
    assert_eq!(run.problems.outbox.unsettled(), []);
    assert_eq!(run.counted("Noise"), 20);
}

#[test]
fn recent_incidents_and_workload_series_are_capped_and_the_series_expire() {
    let mut tally = Tally::default();
    let labels = |number: u64| [String::new(), String::new(), format!("{number:03}")];
    for number in 0..300 {
        tally.remember(Incident::default());
        tally.count_workload(labels(number), Duration::from_secs(number));
    }
    let alive = |seconds| tally.workloads(Duration::from_secs(seconds)).count();
    assert_eq!((tally.recent.len(), alive(300)), (200, 200));
    assert_eq!(
        tally.workloads(Duration::ZERO).next(),
        Some((&labels(100), 1))
    );
    assert_eq!((alive(6 * 3600 + 298), alive(6 * 3600 + 299)), (1, 0));
}
