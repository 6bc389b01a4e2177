//! Resuming a thread that a call found unloaded, with no more authority than it had.
//!
//! A bare resume can widen the sandbox, bring disabled tools back and start a model turn. So each
//! step has to succeed before the next, and the failed calls are sent again only at the end.

use std::time::Duration;

use super::Presence;
use super::steps::naming;
use crate::journal::lane::Record;
use crate::journal::{Event, LinkId, Medium, OpNumber, Party, Risk, Span, ThreadState};
use crate::rules::Engine;
use crate::rules::links::Queued;
use crate::rules::timers::Timer;
use crate::sys::clock::Time;
use crate::wire::grant::Grant;
use crate::wire::json::Object;
use crate::wire::mcp::Outcome;
use crate::wire::message::Response;
use crate::wire::{answer, app_server};

const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Apart from the rest: the thread goes back to its host, which is about to resume it.
    LetGo,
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
    pub step: Step,
    /// The upstream id of the step's request.
    pub asked: Option<u64>,
    deadline: Time,
    pub next_look: Option<Time>,
    failed: Vec<Failure>,
    /// The requests that have named the thread since.
    pub parked: Vec<Queued>,
    pub risks: Vec<Risk>,
    /// Present where a person has asked for it.
    pub accepted: Option<Vec<Risk>>,
    /// What it is to come back with.
    pub grant: Grant,
    /// The params of its resume.
    pub resume: String,
}

struct Failure {
    op: OpNumber,
    error: String,
    span: Span,
}

pub enum Ending {
    Resumed,
    /// The errors were a tool's own, or the host has resumed it meanwhile.
    WasLoaded,
    LetGo,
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
            parked: Vec::new(),
            risks: Vec::new(),
            accepted: None,
            grant: Grant::default(),
            resume: String::new(),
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
            let reason = if own.is_open() {
                "observe mode resumes nothing"
            } else {
                "its app-server is ending"
            };
            self.set_thread_state(
                link,
                &thread,
                ThreadState::Unloaded,
                Some(reason.into()),
                Vec::new(),
            );
            self.emit(Event::Stranded { op, thread, reason: reason.into() });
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

    pub(super) fn revival(&mut self, link: LinkId, thread: &str) -> &mut Revival {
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
        if self.links[&link].threads.barred.contains_key(id)
            && !accepted.contains(&Risk::Unverified)
        {
            return Some(());
        }
        self.revival(link, id).accepted = Some(accepted.to_vec());
        self.set_thread_state(link, id, ThreadState::Resuming, None, Vec::new());
        self.await_revivals(link);
        Some(())
    }

    pub(super) fn let_go(&mut self, link: LinkId, thread: &str) {
        self.ask(link, thread, Step::LetGo, app_server::UNSUBSCRIBE, naming(thread));
        self.await_revivals(link);
    }

    /// Those whose threads have no call on its way any more.
    pub(in crate::rules) fn begin_revivals(&mut self) {
        let (mut drained, mut deserted) = (Vec::new(), Vec::new());
        for (&id, link) in self.links.iter().filter(|(_, link)| !link.threads.revivals.is_empty()) {
            if link.clients.iter().all(|host| self.clients[host].input_closed) {
                deserted.push(id);
                continue;
            }
            let draining = link.threads.revivals.iter().filter(|(_, r)| r.step == Step::Drain);
            let is_busy = |thread: &String| {
                let mut calls = link.threads.calls.iter();
                calls.any(|(op, call)| {
                    call.thread.as_ref() == Some(thread) && self.calls.contains(op)
                })
            };
            drained.extend(
                draining
                    .filter(|(thread, _)| !is_busy(thread))
                    .map(|(thread, _)| (id, thread.clone())),
            );
        }
        for link in deserted {
            let revivals = self.link(link).threads.revivals.values_mut();
            let parked: Vec<_> =
                revivals.flat_map(|revival| std::mem::take(&mut revival.parked)).collect();
            parked
                .into_iter()
                .filter_map(|queued| queued.request)
                .for_each(|op| self.refuse(op, "its host is leaving"));
            self.abandon_revivals(link);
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

    pub(super) fn await_revivals(&mut self, link: LinkId) {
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
                let ending = match revival.step {
                    Step::LetGo => |_| Ending::LetGo,
                    _ if revival.has_resumed() => Ending::Barred,
                    _ => Ending::Waits,
                };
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
            self.end_revival(
                link,
                &thread,
                Ending::Waits("its host or its app-server ended".into()),
            );
        }
    }

    pub(super) fn end_revival(&mut self, link: LinkId, thread: &str, ending: Ending) -> Option<()> {
        let threads = &mut self.link(link).threads;
        let Revival { failed, parked, risks, .. } = threads.revivals.remove(thread)?;
        let is_resumed = matches!(ending, Ending::Resumed);
        let id = thread.to_owned();
        match &ending {
            Ending::Resumed => {
                threads.barred.remove(thread);
                threads.loaded.insert(id, Presence::Revived);
            }
            Ending::WasLoaded => _ = threads.loaded.entry(id).or_insert(Presence::Subscribed),
            Ending::LetGo => {
                _ = threads.loaded.entry(id).and_modify(|presence| *presence = Presence::LetGo)
            }
            Ending::Barred(reason) => {
                threads.barred.insert(id.clone(), reason.clone());
                threads.loaded.insert(id, Presence::Revived);
            }
            Ending::Waits(_) | Ending::Impossible(_) => {}
        }
        let (state, reason, risks) = match ending {
            Ending::Resumed => {
                (ThreadState::Loaded, Some("lanewatch resumed it".into()), Vec::new())
            }
            Ending::WasLoaded | Ending::LetGo => (ThreadState::Loaded, None, Vec::new()),
            Ending::Waits(reason) => (ThreadState::Unloaded, Some(reason), risks),
            Ending::Impossible(reason) => (ThreadState::Unresumable, Some(reason), risks),
            Ending::Barred(reason) => {
                (ThreadState::Unresumable, Some(reason), vec![Risk::Unverified])
            }
        };
        self.set_thread_state(link, thread, state, reason.clone(), risks);
        self.await_revivals(link);

        // Each is queued ahead of the rest, so the last goes first.
        for queued in parked.into_iter().rev() {
            queued
                .request
                .filter(|op| self.calls.contains(op))
                .inspect(|op| self.start_hold(link, *op));
            self.link(link).queue_first(queued);
        }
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
            if let Some(reason) = reason.clone().filter(|_| state != ThreadState::Loaded) {
                self.emit(Event::Stranded { op: failure.op, thread: thread.to_owned(), reason });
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
