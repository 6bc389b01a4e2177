//! Ending a link once nothing needs it, and settling its calls when its server goes.

use std::time::Duration;

use super::calls::Stage;
use super::links::{Phase, Queued};
use super::timers::Timer;
use super::{Effect, Engine};
use crate::journal::{Event, LinkId, LinkState, Medium, OpNumber};
use crate::state::Operation;
use crate::sys::clock::Time;
use crate::sys::process::Exit;
use crate::wire::{answer, mcp};

/// How long a server has to act on the end of its input, before TERM.
const EOF_GRACE: Duration = Duration::from_secs(2);
/// The same for one that has not answered yet. It may be a first `npx` install, and if that gets
/// to finish, the client's next attempt connects.
pub(super) const START_GRACE: Duration = Duration::from_mins(2);

/// What shells report for a command that they cannot run.
const CANNOT_RUN: u8 = 127;

#[derive(Debug)]
pub enum Ending {
    /// With the cause and its fix.
    NotStarted(String),
    Exited(Exit),
}

impl<M: Medium> Engine<M> {
    /// Lets go of the clients that are done and of the links that nothing needs.
    pub(super) fn wind_down(&mut self) {
        let unattended = self.links.iter().filter(|(_, link)| {
            !link.closing && link.client.is_none_or(|client| self.clients[&client].input_closed)
        });
        for id in unattended.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.wind_down_link(id);
        }
    }

    fn wind_down_link(&mut self, id: LinkId) {
        let link = &self.links[&id];
        let operation = |op: OpNumber| self.state.operation(op);
        if let Some(client) = link.client {
            let is_call = |op: &Operation| op.subject.method != mcp::LISTEN;
            let awaits = self.clients[&client]
                .waiting
                .iter()
                .any(|(_, op)| operation(*op).is_some_and(is_call));
            let is_wanted =
                |queued: &Queued| queued.request.is_some_and(|op| self.calls.contains_key(&op));
            let has_unsent =
                link.phase == Phase::Starting || link.queue.iter().chain(&link.held).any(is_wanted);
            if has_unsent || awaits && !link.settings.observes() {
                return;
            }
        }
        let finishing =
            link.calls().into_iter().filter_map(operation).any(Operation::may_have_effect);
        let has_orphan = link.keeps_orphans && self.state.processes.orphans().any(|p| p.link == id);
        if (finishing || has_orphan) && !link.settings.observes() {
            let until = self.now + link.settings.linger;
            if let Some(client) = link.client {
                self.release(client, 0);
            }
            self.links[&id].calls().into_iter().for_each(|op| self.leave_to_finish(op));
            if self.state.links.get(&id).is_some_and(|link| link.state == LinkState::Lingering) {
                return;
            }
            self.timers.set(Timer::Abandon(id), until);
            let reason = "its client has left work running, which the next one can take over";
            return self.set_link_state(id, LinkState::Lingering, Some(reason.into()));
        }
        if !link.has_answered && link.client.is_none() && link.phase != Phase::Down {
            let reason = "still starting, though its client has left";
            self.set_link_state(id, LinkState::Connecting, Some(reason.into()));
        }
        self.close_link(id);
    }

    /// Ends the server for good. A client that is still reading stays until it has exited.
    pub(super) fn close_link(&mut self, id: LinkId) {
        let link = self.link(id);
        link.closing = true;
        match link.phase {
            Phase::Down => self.remove_link(id, 0),
            Phase::Ending => {}
            _ => self.end_server(id),
        }
    }

    /// The end of its input comes first: only that stops a container behind `docker run -i`.
    pub(super) fn end_server(&mut self, id: LinkId) {
        let link = self.link(id);
        link.phase = Phase::Ending;
        let starting =
            link.closing && !link.has_answered && !link.has_worked && !link.settings.observes();
        let grace =
            if starting { START_GRACE.min(link.settings.linger).max(EOF_GRACE) } else { EOF_GRACE };
        self.effects.push(Effect::CloseInput(id));
        self.timers.clear(Timer::Listing(id));
        self.timers.set(Timer::Grace(id), self.now + grace);
    }

    /// Cuts a longer grace down to the usual one.
    pub(super) fn start_grace(&mut self, id: LinkId) {
        if self.timers.is_set(Timer::Grace(id)) {
            self.timers.set(Timer::Grace(id), self.now + EOF_GRACE);
        }
    }

    /// The process has exited or closed its output, though some of that may still be on its way.
    pub fn server_ending(&mut self, now: Time, id: LinkId) {
        self.now = now;
        if self.links.get(&id).is_some_and(|link| link.phase != Phase::Ending) {
            self.end_server(id);
        }
    }

    pub fn server_ended(&mut self, now: Time, id: LinkId, ending: &Ending) {
        self.now = now;
        let Some(link) = self.links.get_mut(&id) else { return };
        self.timers.clear(Timer::Grace(id));
        self.timers.clear(Timer::Listing(id));
        link.phase = Phase::Down;
        link.questions.clear();
        link.task_tokens.clear();
        let stderr = std::mem::take(&mut link.stderr);
        let has_answered = std::mem::take(&mut link.has_answered);
        let (closing, has_worked, observes) =
            (link.closing, link.has_worked, link.settings.observes());
        let was_probed = std::mem::take(&mut link.probing) && !has_worked && !closing && !observes;

        let (exit, cause) = match ending {
            Ending::NotStarted(cause) => (None, self.recording.scrub(cause)),
            Ending::Exited(exit) => match telling_line(&stderr) {
                Some((_, line)) => (Some(*exit), format!("{exit}: {line}")),
                None => (Some(*exit), exit.to_string()),
            },
        };
        self.emit(Event::Exited { link: id, exit, stderr });
        self.lose_processes(id);
        if was_probed && exit.is_some() {
            return self.restart_after_probe(id);
        }

        let reason = match exit {
            Some(_) if closing => "the server was stopped".to_owned(),
            Some(_) => format!("the server exited ({cause})"),
            None => cause.clone(),
        };
        if !closing {
            self.set_link_state(id, LinkState::Failed, Some(cause));
        }
        for op in self.links[&id].calls() {
            match self.state.operation(op) {
                Some(open) if closing && open.subject.method == mcp::LISTEN => {
                    self.end_subscription(op, &reason)
                }
                _ => self.cut_off(op, &reason),
            }
        }
        self.link(id).upstream.clear();

        let restarts = has_worked && !closing && !observes;
        if !restarts || !has_answered {
            self.refuse_queue(id, &reason);
        }
        if restarts {
            return self.advance_link(id);
        }
        let status = exit.map_or(CANNOT_RUN, Exit::status);
        if let Some(client) = self.links[&id].client.filter(|_| !closing) {
            self.effects.push(Effect::Tell { client, text: reason });
        }
        let status = match exit {
            Some(Exit::Signal(_)) if closing => 0,
            _ if !closing && !has_worked => status.max(1),
            _ => status,
        };
        self.remove_link(id, status);
    }

    /// Some older servers exit when their first message is not `initialize`. That is no crash:
    /// the client is told what such a server means, and its fall-back gets a new process.
    fn restart_after_probe(&mut self, id: LinkId) {
        let reason = "the server exited on server/discover, as older ones do";
        for op in self.links[&id].calls().into_iter().rev() {
            let Some(operation) = self.state.operation(op) else { continue };
            let method = operation.subject.method.clone();
            let line = self.recording.original(op, operation.request);
            if method == mcp::INITIALIZE
                && let Some((line, waiter)) = line.zip(self.take_waiter(op))
                && let Some(call) = self.remove_call(op)
            {
                self.calls
                    .insert(op, super::Call { stage: Stage::Unsent, waiter: Some(waiter), ..call });
                self.link(id).queue_first(Queued { request: Some(op), line });
            } else if method == mcp::DISCOVER
                && let Some(waiter) = self.take_waiter(op)
            {
                let line = answer::error(&waiter.id, answer::METHOD_NOT_FOUND, "Method not found");
                self.record_own_answer(op, &line);
                self.emit(Event::Failed { op, reason: reason.into() });
                self.remove_call(op);
                self.settle_waiter(op, waiter, Some(line));
            } else {
                self.cut_off(op, reason);
            }
        }
        let now = self.now;
        let link = self.link(id);
        link.upstream.clear();
        link.next_start = now;
        self.advance_link(id);
    }

    pub(super) fn refuse_queue(&mut self, id: LinkId, reason: &str) {
        let link = self.link(id);
        link.queued_bytes = 0;
        let waiting =
            std::mem::take(&mut link.held).into_iter().chain(std::mem::take(&mut link.queue));
        for op in waiting.filter_map(|queued| queued.request) {
            if self.calls.contains_key(&op) {
                self.refuse(op, reason);
            }
        }
    }

    /// A link that failed stays `failed`, so that the cause is still on the screen afterwards.
    fn remove_link(&mut self, id: LinkId, status: u8) {
        self.refuse_queue(id, "the server was stopped");
        if let Some(client) = self.links[&id].client {
            self.release(client, status);
        }
        self.links.remove(&id);
        self.timers.clear(Timer::Restart(id));
        self.timers.clear(Timer::Abandon(id));
        if self.state.links.get(&id).is_some_and(|link| link.state != LinkState::Failed) {
            self.set_link_state(id, LinkState::Stopped, None);
        }
    }
}

/// The last line of stderr that speaks of an error, or else the very last. Runtimes often end
/// on a stack frame or their own version.
pub(super) fn telling_line(stderr: &[String]) -> Option<(usize, &str)> {
    let lines = || stderr.iter().map(|line| line.trim()).enumerate();
    let speaks_of_error =
        |line: &str| !line.starts_with("at ") && line.to_lowercase().contains("error");
    lines().rfind(|(_, line)| speaks_of_error(line)).or(lines().next_back())
}
