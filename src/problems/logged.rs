//! What a log's matches do to the ledger.

use std::time::Duration;

use super::{
    Problems, Unsaved,
    ledger::ActiveProblem,
    reports::{Occurrence, log_decision},
    rule_state::{MAX_LOGGED_SUBJECTS, SourceHealth, Unjudged},
};
use crate::{
    model::{
        change::EndCause,
        condition::Status,
        finding::{Match, Verdict},
        input::LogBatch,
        recheck::Ownership,
        record::{Arrival, Cursor},
        rule::{Counting, RuleId},
        text::{fingerprint, one_line},
        time::Now,
    },
    pods::Pods,
};

impl Problems {
    pub fn take_batch(&mut self, batch: &LogBatch, pods: &Pods, now: Now) {
        let progress = self.logs.get_mut(&batch.log);
        let Some(progress) = progress.filter(|it| it.assignment.reader == batch.reader) else {
            return;
        };
        if let Some(excerpt) = batch.excerpt.clone().filter(|_| self.recorder.is_some()) {
            self.excerpts.push((batch.log.clone(), excerpt));
        }
        if let Some(review) = batch.review {
            if review == progress.assignment.review.id {
                self.take_matches(&batch.matches, None, false, pods, now);
                if batch.caught_up {
                    self.end_review(&batch.log, now);
                }
            }
            return;
        }
        progress.lost += batch.lost;
        progress.cut += batch.cut;
        progress.dropped += batch.dropped;
        let moved = (batch.cursor)
            .is_some_and(|cursor| progress.assignment.cursor.replace(cursor) != Some(cursor));
        // A file's backlog has one age for all its lines.
        let replays = !progress.resumed && !progress.is_file;
        let reach = if progress.resumed {
            Duration::MAX
        } else {
            progress.lookback
        };
        let health = batch.misfit.map_or(Ok(()), |cause| {
            Err(format!("no line fits its format: {cause}"))
        });
        if batch.caught_up
            && matches!(progress.health.replace(health.clone()), Some(Err(_)))
            && health.is_ok()
        {
            tracing::info!(log = &*batch.log, "the log can be read again");
        }
        if moved || !batch.matches.is_empty() {
            self.needs_save(Unsaved::Progress);
        }
        self.take_matches(&batch.matches, Some(reach), replays, pods, now);
        if (batch.matches.first()).is_some_and(|found| found.position.arrival != Arrival::Live) {
            self.drop_cleared(now);
        }
        if batch.caught_up {
            let health = health.map_or_else(SourceHealth::Failed, |()| SourceHealth::Working);
            self.set_health(&batch.log, &health, now);
        }
    }

    fn take_matches(
        &mut self,
        matches: &[Match],
        reach: Option<Duration>,
        replays: bool,
        pods: &Pods,
        now: Now,
    ) {
        for of_record in matches.chunk_by(|one, next| one.position == next.position) {
            // A line that says "failed, now recovered" only clears.
            let clearing: Vec<_> = (of_record.iter().map(|found| &found.finding))
                .filter(|finding| finding.verdict == Verdict::Ok)
                .map(|finding| &finding.rule)
                .collect();
            for found in of_record {
                if found.finding.verdict == Verdict::Ok || !clearing.contains(&&found.finding.rule)
                {
                    self.take_match(found, reach, replays, pods, now);
                }
            }
            // A storm's reports cost far less if each is freed before the next is made. Only a
            // command, which keeps no history, wants them back.
            if self.recorder.is_some() && self.ledger.has_changes() {
                let changes = self.record_changes(now);
                self.report_changes(changes, now);
            }
        }
    }

    /// Backlog older than `reach` moves conditions, but gives no event. With no reach, no line does.
    fn take_match(
        &mut self,
        found: &Match,
        reach: Option<Duration>,
        replays: bool,
        pods: &Pods,
        now: Now,
    ) {
        let Match { finding, position } = found;
        let Some(state) = self.rules.get_mut(&finding.rule) else {
            return;
        };
        let age = match position.arrival {
            Arrival::Live => None,
            Arrival::Backlog { age } => Some(age),
        };
        let is_recent = reach.is_some_and(|reach| age.is_none_or(|age| age < reach));
        let time = age.map_or(now.wall, |age| now.ago(age));
        let occurrence = Occurrence::new(finding, pods, time, Some(*position));
        let (kind, key) = (state.rule.condition.clone(), &finding.subject.key);
        // A fault that outlasts a reboot need not be in this boot's log, so only a recovery settles it.
        if kind.is_some() && (state.rule.clear_on_reboot || finding.verdict == Verdict::Ok) {
            state.note_logged(key.clone());
            state.note_logged(one_line(&occurrence.message));
        }

        let mut is_incident = false;
        let decision = if finding.verdict == Verdict::Raised {
            let is_enough = if finding.can_raise() {
                state.count_match(key, position.time)
            } else {
                state.rule.repeats.is_none()
            };
            is_incident = is_recent
                && (is_enough || kind.is_some())
                && match state.rule.counting {
                    Counting::EachMatch => true,
                    Counting::PerIncident => self.dedup.begins(&state.rule, key, position.time),
                    Counting::OnChange { .. } => false,
                };
            if kind.is_some() {
                self.raise_logged(&occurrence, found, is_enough, replays && age.is_some(), now)
            } else {
                "no condition, since its rule has none"
            }
        } else {
            state.unjudged.retain(|open| !open.problem.is_about(key));
            state
                .matches
                .retain(|subject, _| !key.is_empty() && subject != key);
            if kind.is_none() && self.dedup.is_open(&state.rule, key, position.time) {
                self.ledger.end_incident(&finding.rule, key, time);
            }
            self.dedup.end(&state.rule, key);
            self.ledger
                .end_at(&finding.rule, EndCause::Recovered, Some(time), |problem| {
                    problem.is_about(key)
                });
            "a recovery"
        };
        log_decision(finding, decision);
        if !is_recent {
            log_decision(
                finding,
                "no event, since the line is older than the lookback",
            );
        }

        if let Some(kind) = kind {
            let before = self.refresh(&kind, now);
            if is_recent {
                self.report_change(&kind, before.as_ref(), &occurrence, now);
            }
        }
        if is_incident {
            self.report(&occurrence, now);
        }
    }

    /// Raises a line's problem if nothing stands against that. Returns the decision in words.
    fn raise_logged(
        &mut self,
        occurrence: &Occurrence,
        Match { finding, position }: &Match,
        is_enough: bool,
        replayed: bool,
        now: Now,
    ) -> &'static str {
        let Some(state) = self.rules.get_mut(&finding.rule) else {
            return "its rule has gone";
        };
        let (rule, subject) = (&state.rule, &finding.subject);
        let age = match position.arrival {
            Arrival::Live => Duration::ZERO,
            Arrival::Backlog { age } => age,
        };
        if rule.clear_after.is_some_and(|quiet| age >= quiet) {
            return "no condition, since the line is older than clearAfter";
        }
        // A file's cursor outlasts a reboot, so its backlog can be of the last boot.
        if rule.clear_on_reboot && age > now.uptime {
            return "no condition, since the line is from before the boot";
        }
        if !finding.can_raise() && subject.open_question.is_none() {
            return finding.attribution.needs.why_no_condition();
        }
        if !is_enough
            && self
                .ledger
                .of(&rule.id)
                .iter()
                .all(|problem| problem.key != subject.key)
        {
            return "no condition, since there are fewer matches than count";
        }
        let problem = ActiveProblem {
            raised: occurrence.time,
            last_seen: now.uptime.saturating_sub(age),
            recheck: subject.recheck.clone(),
            line: Some(line_hash(&self.boot.id, &rule.id, position.cursor)),
            replayed,
            position: Some(*position),
            ..ActiveProblem::new(&subject.key, occurrence.message.clone(), 0, now)
        };
        let keeps_message = rule.counting == Counting::OnChange { message_too: false }
            && (rule
                .condition
                .as_ref()
                .and_then(|kind| self.shown.get(kind)))
            .is_some_and(|shown| shown.status == Status::True && shown.reason == rule.reason);
        if let Some(question) = &subject.open_question {
            let question = (**question).clone();
            state.ask(Unjudged { problem, question });
            "its condition is Unknown until the proof can be read"
        } else if keeps_message {
            self.ledger
                .repeat(&rule.id, problem.line, problem.last_seen);
            "its condition is True already"
        } else {
            self.raise_as_latest(&finding.rule, problem);
            "raises its condition"
        }
    }

    fn raise_as_latest(&mut self, rule: &RuleId, problem: ActiveProblem) {
        if let Some(state) = self.rules.get_mut(rule) {
            state.applies();
        }
        let order = self.ledger.next_order();
        self.ledger.raise(rule, ActiveProblem { order, ..problem });
        if let Some(oldest) = (self.ledger.of(rule).iter().rev()).nth(MAX_LOGGED_SUBJECTS) {
            let key = oldest.key.clone();
            self.ledger
                .end(rule, EndCause::Evicted, |problem| problem.key == key);
        }
    }

    /// Settles an open question. Its incident has had its event.
    pub fn take_judgement(&mut self, rule: &RuleId, key: &str, ownership: Ownership, now: Now) {
        let Some(state) = self.rules.get_mut(rule) else {
            return;
        };
        let open = (state
            .unjudged
            .extract_if(.., |open| open.problem.key == key))
        .next();
        if let (Some(open), Ownership::Nodes(recheck)) = (open, ownership) {
            self.raise_as_latest(
                rule,
                ActiveProblem {
                    recheck,
                    ..open.problem
                },
            );
        }
        self.drop_cleared(now);
        self.refresh_all(now);
    }

    /// A re-check has found that a logged problem is over.
    pub fn recover(&mut self, rule: &RuleId, key: &str, now: Now) {
        if let Some(state) = self.rules.get(rule) {
            self.dedup.end(&state.rule, key);
        }
        self.ledger
            .end(rule, EndCause::Recovered, |problem| problem.key == key);
        self.refresh_all(now);
    }
}

/// The upper half of a file's mark counts its restarts, which a lost state file forgets.
fn line_hash(boot_id: &str, rule: &str, cursor: Cursor) -> u64 {
    let mark = cursor.mark & u64::from(u32::MAX);
    let place = format!("{}/{}/{mark}", cursor.stream, cursor.position);
    fingerprint(&[boot_id, rule, &place])
}
