//! Runs of the OOM killer, as kernels old and new print them.

use super::*;

fn killed(pid: u32, score: i32) -> String {
    format!(
        "Memory cgroup out of memory: Killed process {pid} (demo) total-vm:90000kB, anon-rss:64000kB, \
         file-rss:120kB, shmem-rss:0kB, UID:1000 pgtables:200kB oom_score_adj:{score}\n"
    )
}

fn report(limit: &str, task: &str, pid: u32) -> String {
    format!(
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=abc,mems_allowed=0,\
         oom_memcg={limit},task_memcg={task},task=demo,pid={pid},uid=1000\n"
    )
}

fn group(path: &str) -> String {
    format!("Tasks in {path} are going to be killed due to memory.oom.group set\n")
}

/// Each run's victim and pod.
fn runs(lines: &[&str]) -> Vec<(u32, Option<String>)> {
    let subjects = incidents(lines.concat()).into_iter().map(|run| run.subject);
    subjects
        .map(|victim| (victim.pid.unwrap(), victim.container.map(|it| it.pod_uid)))
        .collect()
}

#[test]
fn a_kill_with_no_report_is_told_without_a_pod() {
    let [run] = &incidents(format!("3,410,90000000,-;{}", killed(812, 990)))[..] else {
        panic!("not one run");
    };
    assert_eq!(run.message, "OOM killer ended demo");
    assert_eq!(
        run.detail.as_deref(),
        Some("cgroup limit reached, 62.6 MiB resident")
    );
    assert_eq!(run.subject.container, None);
}

#[test]
fn the_limit_that_was_reached_is_named() {
    let pod = "/kubepods/pod00000000-0000-4000-8000-000000000002";
    let task = format!("{pod}/abc");
    for (limit, cause) in [
        (&*task, "container limit reached"),
        (pod, "pod limit reached"),
        ("/kubepods", "node out of memory for pods"),
    ] {
        let run = incidents(report(limit, &task, 812) + &killed(812, 990)).remove(0);
        assert_eq!(run.detail.unwrap(), format!("{cause}, 62.6 MiB resident"));
        let container = run.subject.container.unwrap();
        assert_eq!(container.pod_uid, "00000000-0000-4000-8000-000000000002");
        assert_eq!(container.container_id.as_deref(), Some("abc"));
    }
    let service = "/system.slice/backup.service";
    let run = incidents(report(service, service, 1) + &killed(1, 0)).remove(0);
    assert!(
        run.detail
            .unwrap()
            .starts_with("limit of cgroup /system.slice/backup.service reached")
    );
}

#[test]
fn a_report_names_the_pod_of_its_own_victim_only() {
    let path = container_path();
    assert_eq!(
        runs(&[&report(&path, &path, 1), &killed(2, 0), &killed(1, 0)]),
        [(2, None), (1, None)]
    );
}

#[test]
fn a_nested_cgroups_name_cannot_blame_another_pod() {
    let nested = format!("{}/a,task_memcg=/kubepods/podother/abc", container_path());
    assert_eq!(
        runs(&[&report(&nested, &nested, 1), &killed(1, 0)]),
        [(1, Some(UID.into()))]
    );
}

#[test]
fn group_kills_in_a_storm_count_once_each_and_their_own_line_names_the_pod() {
    let (first, second) = (group("/kubepods/poda/abc"), group("/kubepods/podb/abc"));
    let reaped = "oom_reaper: reaped process 1 (demo), now anon-rss:0kB\n";
    let [one, two, three, four] = [1, 2, 3, 4].map(|pid| killed(pid, 990));
    assert_eq!(
        runs(&[
            &one, reaped, &first, &two, &one, &three, &second, &three, &four
        ]),
        [(1, Some("a".into())), (3, Some("b".into()))]
    );
}

#[test]
fn a_kill_after_a_group_is_its_own_run_if_it_is_late_or_of_another_container() {
    let start = format!("[5.0] {}[5.0] {}", killed(1, 990), group("/kubepods/poda"));
    let count = |time, score| runs(&[&start, &format!("[{time}] {}", killed(2, score))]).len();
    assert_eq!(count("5.01", 300), 1);
    assert_eq!(count("5.5", 990), 1);
    assert_eq!(count("5.5", 300), 2);
    assert_eq!(count("6.5", 990), 2);
}

#[test]
fn kernels_before_5_1_print_a_run_in_other_words() {
    let path = container_path();
    let task_in =
        format!("Task in {path} killed as a result of limit of /kubepods/burstable/pod{UID}\n");
    let chosen = "Memory cgroup out of memory: Kill process 9 (sh) score 1984 or sacrifice child\n";
    let kill = |pid| {
        format!(
            "Killed process {pid} (sh) total-vm:9kB, anon-rss:4kB, file-rss:4kB, shmem-rss:0kB\n"
        )
    };
    for (header, pid, container_id) in [
        (&task_in, 9, Some(ID)),
        (&task_in, 10, None),
        (
            &report(&format!("/kubepods/burstable/pod{UID}"), &path, 9),
            9,
            Some(ID),
        ),
    ] {
        let [run] = &incidents([header, chosen, &kill(pid)].concat())[..] else {
            panic!("not one run");
        };
        assert_eq!(
            run.detail.as_deref(),
            Some("pod limit reached, 8.0 KiB resident")
        );
        let container = run.subject.container.as_ref().unwrap();
        assert_eq!(
            (&*container.pod_uid, container.container_id.as_deref()),
            (UID, container_id)
        );
    }
    let global = "Out of memory: Kill process 9 (sh) score 900 or sacrifice child\n";
    let run = incidents([global, &kill(9)].concat()).remove(0);
    assert_eq!(
        run.detail.as_deref(),
        Some("node out of memory, 8.0 KiB resident")
    );
}

#[test]
fn five_thousand_kills_among_filler_are_counted_exactly() {
    let filler =
        "[    812]  1000   812    22500    16030   204800        0           990 demo\n".repeat(50);
    let log: String = (1..=5000)
        .map(|pid| filler.clone() + &killed(pid, 990))
        .collect();
    assert_eq!(incidents(log).len(), 5000);
}

#[test]
fn a_report_that_another_message_has_cut_still_names_its_pod() {
    let path = container_path();
    let whole = report(&path, &path, 812);
    for cut_before in [",cpuset=", ",task_memcg=", "/kubepods", ",task="] {
        let (start, rest) = whole.split_at(whole.find(cut_before).unwrap());
        let log = |flag: &str| {
            let records = [
                format!("6,1,90,-;{start}\n"),
                "6,2,91,-;eth0: link up\n".to_owned(),
                format!("4,3,92,{flag};{rest}"),
                format!("3,4,93,-;{}", killed(812, 990)),
            ];
            runs(&[&records.concat()])
        };
        assert_eq!(log("c"), [(812, Some(UID.to_owned()))], "{cut_before}");
        assert_eq!(log("-"), [(812, None)], "{cut_before}");
    }
}
