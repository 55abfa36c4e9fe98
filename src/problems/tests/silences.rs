//! A silenced problem gives no event or condition, until its silence ends.

use super::*;

/// Silences for a minute from now.
fn silence(run: &mut Run, keys: &str) {
    let until = run.now.wall + Duration::from_mins(1);
    let rules = pool("");
    let silences = plan(&format!(
        "{rules}\nsilences: [{{until: '{until}', {keys}}}]"
    ))
    .settings
    .silences;
    run.problems.set_silences(silences, run.now);
    run.publish();
}

#[test]
fn a_live_condition_turns_false_and_shows_again_when_the_silence_ends() {
    let mut run = Run::new(&pool(""));
    run.log("pool empty");
    assert_eq!(run.reasons(), ["Empty"]);
    silence(&mut run, "reason: Empty");
    let shown = run.condition("Pool");
    assert_eq!(
        (shown.status, &*shown.reason, &*shown.message),
        (False, "Silenced", "pool empty")
    );
    run.log("pool empty");
    assert_eq!(
        (
            run.reasons().len(),
            run.counted("Empty"),
            run.problems.tally.silenced["Empty"]
        ),
        (0, 1, 1)
    );
    assert!(!run.problems.active()["Empty"]);

    run.wait(60);
    let shown = run.condition("Pool");
    assert_eq!((shown.status, shown.transition), (True, run.now.wall));
    assert_eq!(run.reasons(), ["Empty"]);
}

#[test]
fn a_problem_that_ends_under_its_silence_is_never_told() {
    let mut run = Run::new(&pool("clearPattern: refilled"));
    silence(&mut run, "reason: Empty");
    run.log("pool empty");
    run.log("refilled");
    run.wait(61);
    assert_eq!(
        (run.reasons().len(), &*run.condition("Pool").reason),
        (0, "NoProblem")
    );
}

#[test]
fn a_message_narrows_a_silence() {
    let mut run = Run::new("{}");
    silence(&mut run, "reason: NvmeTimeout, message: 'nvme[12]'");
    for controller in 1..=3 {
        run.log(&format!(
            "nvme nvme{controller}: I/O 1 QID 1 timeout, aborting"
        ));
    }
    let events = run.events();
    assert!(
        matches!(&events[..], [only] if only.message.contains("nvme3")),
        "{events:?}"
    );
}

#[test]
fn another_cause_keeps_the_condition_true_and_does_not_name_the_silenced_one() {
    let mut run = Run::new(&format!(
        "{}\nplugins: [{{reason: Slow, condition: Pool, command: [x]}}]",
        pool("")
    ));
    run.poll("Slow", Verdict::Raised, "it is slow");
    run.log("pool empty");
    silence(&mut run, "reason: Empty");
    let shown = run.condition("Pool");
    assert_eq!((shown.status, &*shown.message), (True, "it is slow"));
}

#[test]
fn a_silence_that_ends_while_the_agent_is_down_still_gives_the_event() {
    let mut run = Run::new(&pool(""));
    silence(&mut run, "reason: Empty");
    run.log("pool empty");
    let mut run = run.restarted(&pool(""));
    run.catch_up();
    assert_eq!(
        (run.reasons(), run.status("Pool")),
        (vec!["Empty".to_owned()], Some(True))
    );
}

#[test]
fn silenced_incidents_are_not_promoted() {
    let mut run =
        Run::new("promote: [{reason: NvmeTimeout, count: 1, within: 1h, condition: Disk}]");
    silence(&mut run, "reason: NvmeTimeout");
    run.log("nvme nvme1: I/O 1 QID 1 timeout, aborting");
    run.wait(61);
    assert_eq!(&*run.condition("Disk").reason, "NoProblem");
}
