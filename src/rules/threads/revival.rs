//! Resuming a thread that a call found unloaded, with no more authority than it had.
//!
//! A bare resume can widen the sandbox, bring disabled tools back and start a model turn. So each
//! step below has to succeed before the next, and the failed calls are sent again only at the end.

use std::time::Duration;

use crate::config::Initiative;
use crate::journal::lane::Record;
use crate::journal::{
    Event, LinkId, Medium, OpNumber, Party, Risk, Span, ThreadSettings, ThreadState,
};
use crate::rules::from_server::own_id;
use crate::rules::links::Upstream;
use crate::rules::timers::Timer;
use crate::rules::{Effect, Engine};
use crate::state::FoundThread;
use crate::sys::clock::Time;
use crate::wire::grant::Grant;
use crate::wire::json::{self, Object};
use crate::wire::mcp::{self, Outcome};
use crate::wire::message::Response;
use crate::wire::{answer, app_server};

const PATIENCE: Duration = Duration::from_mins(1);
/// Codex answers an update before it has applied it, so the settings are read back several times.
const MOST_LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// A call that is still on its way could otherwise run between the resume and the restoring.
    Drain,
    ConfirmUnloaded,
    CheckQueue,
    CheckGoal,
    FindSettings,
    Resume,
    Restore,
    Verify {
        looks: u32,
    },
}

pub struct Revival {
    step: Step,
    /// The upstream id of the step's request.
    asked: Option<u64>,
    deadline: Time,
    next_look: Option<Time>,
    failed: Vec<Failure>,
    risks: Vec<Risk>,
    /// Present where a person has asked for it.
    accepted: Option<Vec<Risk>>,
    settings: Option<ThreadSettings>,
}

struct Failure {
    op: OpNumber,
    error: String,
    span: Span,
}

enum Ending {
    Resumed,
    /// The errors were a tool's own, or the host has resumed it meanwhile.
    WasLoaded,
    Waits(String),
    Impossible(String),
    Barred(String),
}

impl Revival {
    fn new(now: Time) -> Revival {
        Revival {
            step: Step::Drain,
            asked: None,
            deadline: now + PATIENCE,
            next_look: None,
            failed: Vec::new(),
            risks: Vec::new(),
            accepted: None,
            settings: None,
        }
    }

    pub fn has_resumed(&self) -> bool {
        self.step >= Step::Resume
    }
}

impl<M: Medium> Engine<M> {
    /// Holds back a `thread not found` that a resume may cure.
    pub(super) fn catch_failure(
        &mut self,
        link: LinkId,
        op: OpNumber,
        response: &Response<'_>,
    ) -> Option<()> {
        let own = &self.links[&link];
        let call = own.threads.calls.get(&op).filter(|call| !call.is_second_try)?;
        let thread = call.thread.clone().filter(|id| app_server::says_not_found(response, id))?;
        // A tool may have run, and its thread been closed right after.
        if call.was_loaded && self.has_method(op, app_server::CALL_TOOL)
            || self.calls.get(&op)?.waiter.is_none()
        {
            return None;
        }
        if own.settings.observes() || !own.is_open() {
            let reason = own.settings.observes().then(|| "observe mode resumes nothing".into());
            self.set_thread_state(link, &thread, ThreadState::Unloaded, reason, Vec::new());
            self.emit(Event::Stranded { op, thread });
            return None;
        }
        let record =
            Record::new(Party::Server, link).about(op).withheld("its thread may be resumed");
        let span = self.record(record, response.line);
        self.link(link).threads.calls.remove(&op);
        self.revival(link, &thread).failed.push(Failure {
            op,
            error: response.line.to_owned(),
            span,
        });
        self.await_revivals(link);
        Some(())
    }

    fn revival(&mut self, link: LinkId, thread: &str) -> &mut Revival {
        let new = Revival::new(self.now);
        self.link(link).threads.revivals.entry(thread.to_owned()).or_insert(new)
    }

    pub(in crate::rules) fn resume_for_operator(
        &mut self,
        id: &str,
        accepted: &[Risk],
    ) -> Option<()> {
        let thread = self.state.threads.get(id)?;
        let link = self.state.host_of(thread).filter(|link| self.links[link].is_open())?;
        if thread.is_barred() && accepted.contains(&Risk::Unverified) {
            // What it has now becomes its settings.
            self.revival(link, id).accepted = Some(accepted.to_vec());
            self.take_step(link, id, Step::Verify { looks: 0 });
        } else if thread.is_barred() {
            return Some(());
        } else {
            self.revival(link, id).accepted = Some(accepted.to_vec());
        }
        self.set_thread_state(link, id, ThreadState::Resuming, None, Vec::new());
        self.await_revivals(link);
        Some(())
    }

    /// Those whose threads have no call on its way any more.
    pub(in crate::rules) fn begin_revivals(&mut self) {
        let mut drained = Vec::new();
        for (&id, link) in &self.links {
            let draining = link.threads.revivals.iter().filter(|(_, r)| r.step == Step::Drain);
            let is_busy = |thread: &String| {
                let mut calls = link.threads.calls.iter();
                calls.any(|(op, call)| {
                    call.thread.as_ref() == Some(thread) && self.calls.contains_key(op)
                })
            };
            drained.extend(
                draining
                    .filter(|(thread, _)| !is_busy(thread))
                    .map(|(thread, _)| (id, thread.clone())),
            );
        }
        for (link, thread) in drained {
            self.ask(
                link,
                &thread,
                Step::ConfirmUnloaded,
                app_server::LIST_LOADED,
                Object::default(),
            );
        }
    }

    fn take_step(&mut self, link: LinkId, thread: &str, step: Step) {
        let mut params = naming(thread);
        let method = match step {
            Step::CheckQueue => app_server::LIST_QUEUE,
            Step::CheckGoal => app_server::GET_GOAL,
            // On a loaded thread, this only says what is in force.
            _ => {
                params.set("excludeTurns", "true");
                app_server::RESUME
            }
        };
        self.ask(link, thread, step, method, params);
    }

    fn ask(&mut self, link: LinkId, thread: &str, step: Step, method: &str, params: Object<'_>) {
        let asked = self.ask_server(link, Upstream::Revival, method, &params);
        let revival = self.revival(link, thread);
        (revival.step, revival.asked) = (step, Some(asked));
    }

    pub(in crate::rules) fn revival_answered(
        &mut self,
        link: LinkId,
        id: &str,
        response: &Response<'_>,
    ) -> Option<()> {
        let mut revivals = self.links[&link].threads.revivals.iter();
        let (thread, revival) = revivals.find(|(_, revival)| revival.asked == own_id(id))?;
        let (thread, step) = (thread.clone(), revival.step);
        let result = json::find(response.line, &["result"]).filter(|_| response.result.is_some());
        let result = result.ok_or_else(|| self.recording.quote(mcp::gist(response.line)));
        let ending = match (step, result) {
            (Step::ConfirmUnloaded, Ok(page)) => self.loaded_listed(link, &thread, page),
            (Step::ConfirmUnloaded, Err(error)) => {
                Some(Ending::Waits(format!("Codex does not say what is loaded: {error}")))
            }
            (Step::CheckQueue | Step::CheckGoal, result) => {
                self.checked(link, &thread, step, result)
            }
            (Step::Resume, Err(error)) => {
                Some(Ending::Impossible(app_server::obstacle_in(&error).map_or(error, Into::into)))
            }
            (Step::Restore, Ok(_)) => {
                self.take_step(link, &thread, Step::Verify { looks: 1 });
                None
            }
            (_, Ok(result)) => self.verify(link, &thread, step, result),
            (_, Err(error)) => {
                Some(Ending::Barred(format!("its settings cannot be restored: {error}")))
            }
        };
        self.end_revival(link, &thread, ending?)
    }

    fn loaded_listed(&mut self, link: LinkId, thread: &str, page: &str) -> Option<Ending> {
        let Some(loaded) = json::find(page, &["data"]).and_then(json::items) else {
            return Some(Ending::Waits("Codex does not say what is loaded".into()));
        };
        if loaded.into_iter().any(|id| json::string(id).as_deref() == Some(thread)) {
            return Some(Ending::WasLoaded);
        }
        if let Some(cursor) = json::find(page, &["nextCursor"]).filter(|cursor| *cursor != "null") {
            let params = Object(vec![("cursor".into(), cursor.into())]);
            self.ask(link, thread, Step::ConfirmUnloaded, app_server::LIST_LOADED, params);
            return None;
        }
        self.link(link).threads.loaded.remove(thread);
        match self.links[&link].handshake.as_deref().is_some_and(app_server::is_experimental) {
            true => self.take_step(link, thread, Step::CheckQueue),
            false => {
                self.revival(link, thread).risks.push(Risk::NoExperimentalApi);
                self.take_step(link, thread, Step::CheckGoal);
            }
        }
        None
    }

    fn checked(
        &mut self,
        link: LinkId,
        thread: &str,
        step: Step,
        result: Result<&str, String>,
    ) -> Option<Ending> {
        let risk = match result {
            Err(error) if let Some(obstacle) = app_server::obstacle_in(&error) => {
                return Some(Ending::Impossible(obstacle.into()));
            }
            // A feature that is turned off starts nothing.
            Err(error) => (!error.contains("feature is disabled")).then_some(Risk::Unchecked),
            Ok(queue) if step == Step::CheckQueue => {
                match json::find(queue, &["data"]).and_then(json::items) {
                    Some(queued) => (!queued.is_empty()).then_some(Risk::QueuedMessage),
                    None => Some(Risk::Unchecked),
                }
            }
            Ok(goal) => (json::find(goal, &["goal", "status"]) == Some("\"active\""))
                .then_some(Risk::ActiveGoal),
        };
        let revival = self.revival(link, thread);
        revival.risks.extend(risk.filter(|risk| !revival.risks.contains(risk)));
        match step {
            Step::CheckQueue => self.take_step(link, thread, Step::CheckGoal),
            _ => {
                revival.step = Step::FindSettings;
                self.effects.push(Effect::FindThread { link, thread: thread.to_owned() });
            }
        }
        None
    }

    pub fn thread_found(
        &mut self,
        now: Time,
        link: LinkId,
        thread: &str,
        found: Option<FoundThread>,
    ) -> Option<()> {
        self.now = now;
        let own = self.links.get(&link)?;
        own.threads.revivals.get(thread).filter(|revival| revival.step == Step::FindSettings)?;
        let is_manual = own.settings.resume_threads == Initiative::Manual;
        let (settings, opening) = found.map(|found| (found.settings, found.opening)).unzip();
        if let Some(newer) = settings.clone().filter(|_| settings != self.settings_of(thread)) {
            self.emit(Event::ThreadSettings { thread: thread.to_owned(), settings: newer.into() });
        }
        let opened = settings.as_ref().and_then(|settings| settings.opening.as_ref());
        let request = opened
            .zip(opening.flatten())
            .and_then(|(at, line)| self.recording.refilled(at.op, &line));
        let risks = [
            (settings.is_none(), Risk::NeverSeen),
            (settings.as_ref().is_some_and(|settings| settings.is_unsure), Risk::Unsure),
            (opened.is_some() && request.is_none(), Risk::ConfigLost),
            (request.as_ref().is_some_and(|(_, is_whole)| !is_whole), Risk::SecretUnknown),
        ];
        let revival = self.revival(link, thread);
        revival.risks.extend(risks.into_iter().filter_map(|(holds, risk)| holds.then_some(risk)));
        let is_new =
            |risk: &&Risk| revival.accepted.as_ref().is_none_or(|shown| !shown.contains(risk));
        let manual =
            (is_manual && revival.accepted.is_none()).then_some("threads.resume is manual");
        if let Some(reason) = revival.risks.iter().find(is_new).map(|risk| risk.cause()).or(manual)
        {
            return self.end_revival(link, thread, Ending::Waits(reason.into()));
        }

        let mut params = request
            .as_ref()
            .and_then(|(line, _)| Object::at(line, &["params"]))
            .unwrap_or_default();
        params.0.retain(|(name, value)| {
            app_server::UNSAVED.contains(&name.as_str()) && value != "null"
        });
        params.0.splice(..0, naming(thread).0);
        params.set("excludeTurns", "true");
        settings.as_ref().map_or(&Grant::default(), |settings| &settings.grant).narrow(&mut params);
        revival.settings = settings;
        self.set_thread_state(link, thread, ThreadState::Resuming, None, Vec::new());
        self.ask(link, thread, Step::Resume, app_server::RESUME, params);
        Some(())
    }

    fn verify(&mut self, link: LinkId, thread: &str, step: Step, result: &str) -> Option<Ending> {
        let Some(actual) = self.grant_in(result) else {
            return Some(Ending::Barred("Codex does not say which sandbox it has".into()));
        };
        let now = self.now;
        let revival = self.revival(link, thread);
        let wanted =
            revival.settings.as_ref().map(|settings| settings.grant.clone()).unwrap_or_default();
        let differing = wanted.missing_from(&actual);
        match step {
            _ if differing.is_empty() => {
                let opening = self.settings_of(thread).and_then(|settings| settings.opening);
                self.set_settings(
                    thread,
                    ThreadSettings { seen: now, grant: actual, is_unsure: false, opening },
                );
                return Some(Ending::Resumed);
            }
            Step::Verify { looks } if looks < MOST_LOOKS => {
                revival.next_look = Some(now + BETWEEN_LOOKS);
                self.await_revivals(link);
            }
            Step::Verify { .. } => {
                let differences = actual.listed().filter(|(name, _)| differing.contains(name));
                let now: Vec<_> =
                    differences.map(|(name, value)| format!("{name} is {value}")).collect();
                let now = if now.is_empty() {
                    format!("it has no {}", differing[0])
                } else {
                    now.join(", ")
                };
                return Some(Ending::Barred(
                    self.recording.quote(format!("{}: {now}", Risk::Unverified.cause())),
                ));
            }
            _ => {
                let mut params = naming(thread);
                wanted.restore(&actual, &mut params);
                self.ask(link, thread, Step::Restore, app_server::UPDATE_SETTINGS, params);
            }
        }
        None
    }

    fn await_revivals(&mut self, link: LinkId) {
        let revivals = self.links[&link].threads.revivals.values();
        match revivals.map(|revival| revival.next_look.unwrap_or(revival.deadline)).min() {
            Some(at) => self.timers.set(Timer::Revival(link), at),
            None => self.timers.clear(Timer::Revival(link)),
        }
    }

    pub(in crate::rules) fn wake_revivals(&mut self, link: LinkId) {
        let now = self.now;
        for thread in self.links[&link].threads.revivals.keys().cloned().collect::<Vec<_>>() {
            let revival = self.revival(link, &thread);
            if let (Some(_), Step::Verify { looks }) =
                (revival.next_look.take_if(|at| *at <= now), revival.step)
            {
                self.take_step(link, &thread, Step::Verify { looks: looks + 1 });
            } else if revival.deadline <= now {
                let ending = if revival.has_resumed() { Ending::Barred } else { Ending::Waits };
                self.end_revival(
                    link,
                    &thread,
                    ending("Codex did not answer within a minute".into()),
                );
            }
        }
        self.await_revivals(link);
    }

    pub(super) fn abandon_revivals(&mut self, link: LinkId) {
        for thread in self.links[&link].threads.revivals.keys().cloned().collect::<Vec<_>>() {
            self.end_revival(link, &thread, Ending::Waits("its app-server ended".into()));
        }
    }

    fn end_revival(&mut self, link: LinkId, thread: &str, ending: Ending) -> Option<()> {
        let threads = &mut self.link(link).threads;
        let Revival { failed, risks, .. } = threads.revivals.remove(thread)?;
        let is_resumed = matches!(ending, Ending::Resumed);
        if matches!(ending, Ending::Resumed | Ending::WasLoaded | Ending::Barred(_)) {
            threads.loaded.entry(thread.to_owned()).or_insert(true);
        }
        let (state, reason, risks) = match ending {
            Ending::Resumed => {
                (ThreadState::Loaded, Some("lanewatch resumed it".into()), Vec::new())
            }
            Ending::WasLoaded => (ThreadState::Loaded, None, Vec::new()),
            Ending::Waits(reason) => (ThreadState::Unloaded, Some(reason), risks),
            Ending::Impossible(reason) => (ThreadState::Unresumable, Some(reason), risks),
            Ending::Barred(reason) => {
                (ThreadState::Unresumable, Some(reason), vec![Risk::Unverified])
            }
        };
        self.set_thread_state(link, thread, state, reason, risks);
        self.await_revivals(link);

        // Each is queued ahead of the rest, so the last goes first.
        let mut stranded: Vec<_> = failed
            .into_iter()
            .rev()
            .filter(|Failure { op, .. }| {
                let goes_again = is_resumed
                    && self.requeue(*op, "its thread was not loaded, and has been resumed");
                if goes_again {
                    self.link(link).threads.calls.entry(*op).or_default().is_second_try = true;
                }
                !goes_again
            })
            .collect();
        while let Some(failure) = stranded.pop() {
            if state != ThreadState::Loaded {
                self.emit(Event::Stranded { op: failure.op, thread: thread.to_owned() });
            }
            self.pass_on(failure);
        }
        self.advance_link(link);
        Some(())
    }

    /// The host gets the server's own error.
    fn pass_on(&mut self, Failure { op, error, span }: Failure) {
        let waiter = self.take_waiter(op);
        if self.remove_call(op).is_some()
            && self.state.operation(op).is_some_and(|op| op.state.is_open())
        {
            self.emit(Event::Delivered { op, outcome: Outcome::Error, response: span });
        }
        if let Some(waiter) = waiter {
            let line = answer::readdressed(&error, &waiter.id);
            self.settle_waiter(op, waiter, Some(line));
        }
    }
}

fn naming(thread: &str) -> Object<'static> {
    Object(vec![("threadId".into(), json::quote(thread).into())])
}
