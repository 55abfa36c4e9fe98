//! The ledger tells of each problem that begins and ends, and an edit of the config loses none.

use super::*;

/// The changes since the last call, with no reports.
fn changes(run: &mut Run) -> Vec<String> {
    run.publish();
    let describe = |change| match change {
        Change::Opened(_) => Some("Opened".to_owned()),
        Change::Repeated(_) => Some("Repeated".to_owned()),
        Change::Ended(_, cause) => Some(format!("{cause:?}")),
        Change::Reported(_) => None,
    };
    run.changes.drain(..).filter_map(describe).collect()
}

#[test]
fn each_way_in_which_a_logged_problem_ends_is_a_change_with_its_cause() {
    type End = fn(&mut Run);
    let ends: [(End, &str); 4] = [
        (|run| run.log("refilled"), "Recovered"),
        (|run| run.wait(600), "Expired"),
        (
            |run| run.problems.clear("Pool", run.now),
            "ClearedByOperator",
        ),
        (|run| run.reload("{}"), "RuleRemoved"),
    ];
    for (end, cause) in ends {
        let mut run = Run::new(&pool("clearPattern: refilled, clearAfter: 10m"));
        run.log("pool empty");
        run.log("pool empty");
        end(&mut run);
        assert_eq!(changes(&mut run), ["Opened", "Repeated", cause]);
    }
}

#[test]
fn a_polled_problem_gives_the_same_changes() {
    let mut run = Run::new(PLUGIN);
    run.exits("Slow", "Storage", &[1, 1, 1, 1, 2, 0]);
    assert_eq!(changes(&mut run), ["Opened", "Repeated", "Recovered"]);
}

/// Rules of one reason and condition. Each raises on `NAME down` and clears on `NAME up`.
fn twins(names: &[&str]) -> String {
    let rule = |name| {
        format!("{{reason: Down, condition: Link, pattern: {name} down, clearPattern: {name} up}},")
    };
    let rules: String = names.iter().map(rule).collect();
    format!("logs: [{{name: links, kernel: true, rules: [{rules}]}}]")
}

#[test]
fn a_twins_problem_follows_its_pattern_or_else_its_position_over_a_reload_and_a_restart() {
    for (edited, heir) in [
        (&["b"][..], Some("b")),
        (&["new", "a", "b"], Some("b")),
        (&["b", "a"], Some("b")),
        (&["a", "reworded"], Some("reworded")),
        (&["a"], None),
    ] {
        let mut reloaded = Run::new(&twins(&["a", "b"]));
        reloaded.log("b down");
        let restarted = reloaded.restarted(&twins(edited));
        reloaded.reload(&twins(edited));
        for mut run in [reloaded, restarted] {
            run.catch_up();
            run.log("a up");
            assert_eq!(
                run.status("Link") == Some(True),
                heir.is_some(),
                "{edited:?}"
            );
            run.log(&format!("{} up", heir.unwrap_or("b")));
            assert_eq!(run.status("Link"), Some(False), "{edited:?}");
        }
    }
}

#[test]
fn a_review_shows_nothing_until_its_end_and_revives_no_line_that_was_cleared() {
    let config = |pattern| {
        format!(
            "logs: [{{name: links, kernel: true, rules: [{{reason: Down, condition: Link, pattern: {pattern}}}]}}]"
        )
    };
    for (clears, status) in [(false, True), (true, False)] {
        let mut run = Run::new(&config(if clears { "a down" } else { "other" }));
        run.log("a down");
        run.problems.clear("Link", run.now);
        run.reload(&config("down"));
        run.records -= 1;
        run.review = Some(run.problems.logs["kernel"].assignment.review.id);
        run.backlog(5, "a down");
        assert_eq!(run.status("Link"), Some(False));
        assert_eq!(run.problems.status_for_gates("Link"), Some(Unknown));
        run.catch_up();
        assert_eq!(run.status("Link"), Some(status));
    }
}

#[test]
fn what_the_reader_of_a_logs_last_source_still_sends_is_dropped() {
    let mut run = Run::new(&twins(&["a"]));
    run.reload(&format!("{}\nkernelLog: {{journal: true}}", twins(&["a"])));
    run.log("a down");
    assert_ne!(run.status("Link"), Some(True));
    assert_eq!(run.problems.logs["kernel"].assignment.cursor, None);
}
