//! The promises, held against what the server ran, what clients read, and the bytes of the lane.
//! It never looks at the journal or the rules' state.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::SECRET;
use crate::journal::lane::Record;
use crate::journal::{Party, Tail};
use crate::rules::tests::Sim;
use crate::wire::{json, mcp};

/// Just short of `retry_window`.
const WINDOW: Duration = Duration::from_mins(29);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub path: usize,
    pub reads: bool,
    pub key: Option<usize>,
}

impl Call {
    pub fn arguments(self) -> Value {
        json!({"path": (["a", "b", SECRET][self.path])})
    }

    fn is_like(self, other: Call) -> bool {
        (self.path, self.reads) == (other.path, other.reads)
    }
}

/// One request of a client's. Its id is its position.
#[derive(Debug, Default)]
pub struct Attempt {
    pub client: usize,
    /// Absent for a request of the session's own.
    pub call: Option<Call>,
    caller: usize,
    observes: bool,
    /// The step and the age of the world.
    sent: (usize, Duration),
    /// The step at which its client had an answer, or had given up.
    ended: Option<usize>,
    cancelled: Option<usize>,
    is_answered: bool,
    /// No answer is owed, or it may have been lost where no proxy can know.
    is_excused: bool,
    is_lost_on_its_way: bool,
    runs: usize,
    reruns: usize,
    is_said_not_to_run: bool,
    /// Its caller has had its result, or has been warned.
    is_known: bool,
    is_handed_over: bool,
}

impl Attempt {
    pub fn new(client: usize, caller: usize, observes: bool, call: Option<Call>) -> Attempt {
        Attempt { client, caller, observes, call, ..Attempt::default() }
    }
}

pub struct Judge {
    attempts: Vec<Attempt>,
    step: usize,
    age: Duration,
    /// How much of the server's log has been judged.
    seen: usize,
    /// Of this step, to be judged once its answers are known.
    fresh_runs: Vec<usize>,
    has_keeper_died: bool,
    lane: Tail,
    requests_in_lane: BTreeSet<usize>,
    results_in_lane: BTreeSet<usize>,
    results_passed_on: BTreeSet<usize>,
}

pub fn attempt_of(request: &Value) -> Option<usize> {
    Some(request["params"]["_meta"]["attempt"].as_u64()? as usize)
}

pub fn result_of(attempt: usize) -> String {
    format!("result#{attempt}#")
}

fn results_in(text: &str) -> impl Iterator<Item = usize> {
    text.split("result#").skip(1).filter_map(|rest| rest.split_once('#')?.0.parse().ok())
}

impl Judge {
    pub fn new(sim: &Sim) -> Judge {
        Judge {
            attempts: Vec::new(),
            step: 0,
            age: Duration::ZERO,
            seen: 0,
            fresh_runs: Vec::new(),
            has_keeper_died: false,
            lane: Tail::lane(&sim.folder, 0),
            requests_in_lane: BTreeSet::new(),
            results_in_lane: BTreeSet::new(),
            results_passed_on: BTreeSet::new(),
        }
    }

    pub fn next_id(&self) -> usize {
        self.attempts.len()
    }

    pub fn attempt(&self, id: usize) -> &Attempt {
        &self.attempts[id]
    }

    pub fn recent_call(&self, back: usize) -> Option<(usize, &Attempt)> {
        self.attempts.iter().enumerate().filter(|(_, it)| it.call.is_some()).nth_back(back)
    }

    pub fn pass(&mut self, time: Duration) {
        self.age += time;
    }

    pub fn sent(&mut self, attempt: Attempt) -> usize {
        self.attempts.push(Attempt { sent: (self.step, self.age), ..attempt });
        self.attempts.len() - 1
    }

    pub fn cancelled(&mut self, id: usize) {
        self.attempts[id].cancelled.get_or_insert(self.step);
        self.attempts[id].ended.get_or_insert(self.step);
    }

    pub fn ordered(&mut self, id: usize, is_rerun: bool) {
        self.attempts[id].reruns += usize::from(is_rerun);
        self.attempts[id].is_handed_over = true;
    }

    pub fn gone(&mut self, client: usize) {
        for attempt in self.attempts.iter_mut().filter(|it| it.client == client) {
            attempt.ended.get_or_insert(self.step);
        }
    }

    /// The keeper has let the client go, so it must have had every answer.
    pub fn released(&mut self, client: usize) {
        self.assert_answered(|attempt| attempt.client == client);
        self.gone(client);
    }

    /// Its connection has ended with a keeper, and an answer may have been on its way.
    pub fn excuse(&mut self, client: usize) {
        let is_waiting = |it: &Attempt| it.client == client && !it.is_answered;
        let retries: Vec<_> =
            self.attempts.iter().filter(|it| is_waiting(it)).flat_map(|it| it.call).collect();
        for attempt in &mut self.attempts {
            // That answer may have been an earlier call's receipt, or a warning of it.
            let is_retried = attempt.call.is_some_and(|own| retries.iter().any(|c| c.is_like(own)));
            attempt.is_excused |= is_waiting(attempt);
            attempt.is_known |= is_retried;
        }
    }

    pub fn lost_on_its_way(&mut self, id: usize) {
        self.attempts[id].is_lost_on_its_way = true;
    }

    pub fn keeper_died(&mut self, has_unwritten: bool) {
        self.has_keeper_died = true;
        self.read_lane();
        let just_cancelled = self.attempts.iter().find(|it| it.cancelled == Some(self.step));
        let stopped = just_cancelled.and_then(|it| it.call);
        for (id, attempt) in self.attempts.iter_mut().enumerate() {
            // Stopping a retry stops its original, for which nobody waits past `client_timeout`.
            attempt.is_excused |= self.age - attempt.sent.1 >= Duration::from_secs(2)
                && attempt.call.zip(stopped).is_some_and(|(own, stopped)| own.is_like(stopped));
            // With client and keeper both dead, an answer that was on its way looks delivered.
            let is_unknown = attempt.is_lost_on_its_way || !self.requests_in_lane.contains(&id);
            attempt.is_excused |= has_unwritten && is_unknown;
        }
    }

    pub fn read_lane(&mut self) {
        let read = self.lane.read_to_end(|line| {
            let text = String::from_utf8_lossy(line.bytes);
            assert!(!text.contains(SECRET), "a secret is in the lane: {text}");
            match Record::parse(line.bytes) {
                Ok(record @ Record { from: Party::Client, .. }) => {
                    let id = json::find(record.content(), &["id"]);
                    self.requests_in_lane.extend(id.and_then(|id| id.parse::<usize>().ok()));
                }
                Ok(Record { from: Party::Server, .. }) => {
                    self.results_in_lane.extend(results_in(&text))
                }
                _ => {}
            }
        });
        read.unwrap();
    }

    pub fn watch_server(&mut self, sim: &Sim) {
        for (_, request) in &sim.received[std::mem::replace(&mut self.seen, sim.received.len())..] {
            let Some(id) = attempt_of(request) else { continue };
            if !self.requests_in_lane.contains(&id) {
                self.read_lane();
            }
            assert!(
                self.requests_in_lane.contains(&id),
                "{id} was forwarded before it was written"
            );
            let attempt = &mut self.attempts[id];
            let call = attempt.call.unwrap();
            assert_eq!(request["params"]["arguments"], call.arguments(), "{id} was changed");
            if !call.reads {
                attempt.runs += 1;
                self.fresh_runs.push(id);
            }
        }
    }

    pub fn received(&mut self, client: usize, message: &Value, is_told_of_disk: bool) {
        let is_progress = message["method"] == mcp::PROGRESS;
        let id = if is_progress { &message["params"]["progressToken"] } else { &message["id"] };
        let Some(id) = id.as_u64().map(|id| id as usize) else { return };
        let attempt = &mut self.attempts[id];
        assert_eq!(attempt.client, client, "{message} went to another client");
        assert!(!attempt.is_answered, "{id} has had its answer, and got {message}");
        // A shim shows the next keeper its open requests ahead of its cancellation.
        let crossed = attempt.cancelled.is_none() || self.has_keeper_died;
        assert!(crossed, "{id} was cancelled, and got {message}");
        if is_progress {
            return;
        }
        attempt.is_answered = true;
        attempt.ended.get_or_insert(self.step);
        let (caller, text) = (attempt.caller, message.to_string());
        let (is_heard, Some(call)) = (attempt.cancelled.is_none(), attempt.call) else { return };
        attempt.is_said_not_to_run =
            ["request was not sent", "request did not run", "call was not run"]
                .iter()
                .any(|words| text.split("The user wants").next().unwrap().contains(words));

        for source in results_in(&text) {
            if !self.results_in_lane.contains(&source) {
                self.read_lane();
            }
            self.results_passed_on.insert(source);
            let is_written = self.results_in_lane.contains(&source);
            assert!(is_written || is_told_of_disk, "{message} came before it was written");
            let source = &mut self.attempts[source];
            assert_eq!(source.caller, caller, "{message} holds another caller's result");
            // Where a request has been pruned, any call of its tool is warned of it.
            let is_doubted = text.contains("cannot be given to you as it was");
            let is_fitting =
                source.is_handed_over || is_doubted || source.call.unwrap().is_like(call);
            assert!(is_fitting, "{message} holds another call's result");
            source.is_known |= is_heard;
        }
        if text.contains("because it may already have happened") {
            let alike = |it: &&mut Attempt| it.call.is_some_and(|other| other.is_like(call));
            // A request that has waited can be warned of one that was made after it.
            let before = self.attempts.iter_mut().enumerate();
            let before = before.filter(|(other, it)| *other < id || it.runs > 0).map(|(_, it)| it);
            before.filter(|it| it.caller == caller).filter(alike).for_each(|it| it.is_known = true);
        }
    }

    pub fn end_step(&mut self) {
        for id in std::mem::take(&mut self.fresh_runs) {
            self.judge_run(id);
        }
        for (id, attempt) in self.attempts.iter().enumerate() {
            let allowed = attempt.reruns + usize::from(!attempt.is_said_not_to_run);
            assert!(attempt.runs <= allowed, "{id} ran {} times, not {allowed}", attempt.runs);
        }
        (self.step, self.has_keeper_died) = (self.step + 1, false);
    }

    /// A repeat may run only where it is deliberate, or its caller knows of the first.
    fn judge_run(&self, id: usize) {
        let repeat = &self.attempts[id];
        let Some(call) = repeat.call.filter(|_| !repeat.observes && repeat.reruns == 0) else {
            return;
        };
        for (first_id, first) in self.attempts.iter().enumerate().filter(|(other, _)| *other != id)
        {
            let Some(same) = first.call.filter(|other| other.is_like(call)) else { continue };
            let counts = first.runs > 0 && first.caller == repeat.caller && !first.observes;
            if !counts || first.reruns > 0 || self.age - first.sent.1 > WINDOW {
                continue;
            }
            assert!(call.key.is_none() || call.key != same.key, "{id} has the key of {first_id}");
            let was_given_up = first.ended.is_some_and(|step| step < repeat.sent.0);
            // A retry that was only observed stands for the warning that it would have had.
            let is_observed =
                |it: &Attempt| it.observes && it.call.is_some_and(|c| c.is_like(call));
            let is_known = first.is_known
                || self
                    .attempts
                    .iter()
                    .filter(|it| it.ended.is_none_or(|end| end >= first.sent.0))
                    .any(is_observed);
            let is_blind = was_given_up && !is_known && !first.is_excused;
            // The first key that repeats a keyless call stands for it from then on.
            let is_keyed =
                |it: &Attempt| it.call.is_some_and(|c| c.is_like(call) && c.key.is_some());
            let is_new_action = call.key.is_some()
                && self.attempts[first_id..id.max(first_id + 1)].iter().any(is_keyed);
            assert!(!is_blind || is_new_action, "{id} blindly repeats {first_id}");
        }
    }

    /// How many side effects the server has had.
    pub fn effects(&self) -> usize {
        self.attempts.iter().map(|attempt| attempt.runs).sum()
    }

    /// Whether every result that a client has had is in the lane.
    pub fn is_lane_whole(&mut self) -> bool {
        self.read_lane();
        self.results_passed_on.is_subset(&self.results_in_lane)
    }

    pub fn close(&self) {
        self.assert_answered(|_| true);
    }

    fn assert_answered(&self, is_meant: impl Fn(&Attempt) -> bool) {
        let is_owed = |it: &Attempt| is_meant(it) && it.ended.is_none() && !it.is_excused;
        assert_eq!(self.attempts.iter().position(is_owed), None, "this one has had no answer");
    }
}
