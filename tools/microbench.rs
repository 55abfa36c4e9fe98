//! The matcher and the pod merge alone: `cargo bench --features internals`.

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use nodevigil::internals;
use serde_json::{Value, json};

fn matcher(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("matcher");
    for (name, log) in [
        (
            "healthy boot",
            include_str!("../tests/data/kmsg/healthy_boot.6.1.kmsg"),
        ),
        (
            "OOM storm",
            include_str!("../tests/data/kmsg/oom_storm.6.1.kmsg"),
        ),
    ] {
        let records: Vec<_> = log.lines().filter(|line| !line.starts_with(' ')).collect();
        let mut feed = internals::matcher("{}");
        group.throughput(Throughput::Elements(records.len() as u64));
        group.bench_function(name, |bench| {
            bench.iter(|| records.iter().copied().map(&mut feed).sum::<usize>());
        });
    }
    for count in [10, 100, 1000] {
        let rule = |n| json!({"reason": "R", "pattern": format!("word{n} .* other{n} failed")});
        let rules: Value = (0..count).map(rule).collect();
        let config = json!({"logs": [{"name": "l", "kernel": true, "rules": rules}]});
        let mut feed = internals::matcher(&config.to_string());
        let record = |n| {
            format!(
                "6,1,1,-;word{} and word{} went on, and all was well",
                n % count,
                n * 7 % count
            )
        };
        let records: Vec<_> = (0..1000).map(record).collect();
        group.throughput(Throughput::Elements(1000));
        group.bench_function(format!("{count} rules"), |bench| {
            bench.iter(|| records.iter().map(|it| feed(it)).sum::<usize>());
        });
    }
}

/// About 10 KiB.
fn pod(number: usize, phase: &str) -> String {
    let variable = |n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(70)});
    let env: Value = (0..100).map(variable).collect();
    json!({
        "metadata": {"name": format!("app{number}"), "namespace": "default", "uid": number.to_string()},
        "spec": {"containers": [{"name": "main", "image": "app:1", "env": env}]},
        "status": {"phase": phase},
    })
    .to_string()
}

fn pods(criterion: &mut Criterion) {
    let json = pod(0, "Running");
    criterion.bench_function("pods/decode and hash 10 KiB", |bench| {
        bench.iter(|| internals::decode_pod(&json));
    });
    let list = |phase| -> Vec<_> {
        let decode = |number| internals::decode_pod(&pod(number, phase)).expect("it is a pod");
        (0..110).map(decode).collect()
    };
    for (name, lists) in [
        ("pods/merge 110 unchanged", ["Running", "Running"].map(list)),
        ("pods/merge 110 changed", ["Pending", "Running"].map(list)),
    ] {
        let (mut merge, mut lists) = (internals::pod_merge(), lists.into_iter().cycle());
        criterion.bench_function(name, |bench| {
            bench.iter_batched(
                || lists.next().unwrap_or_default(),
                &mut merge,
                BatchSize::SmallInput,
            );
        });
    }
}

criterion_group!(benches, matcher, pods);
criterion_main!(benches);
