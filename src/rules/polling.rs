//! Lanewatch's own calls on a process: polls, and what a person types.
//!
//! A poll steals output from the agent, so only orphans and processes with an open console are
//! polled, and never while another call on them is open.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Engine;
use super::admission::Concern;
use super::calls::Stage;
use super::links::Upstream;
use super::timers::Timer;
use crate::config::profile::{ProcessTools, ToolCall};
use crate::journal::{Action, Event, LinkId, Medium, OpNumber};
use crate::state::Process;
use crate::sys::clock::Time;
use crate::wire::json::{self, Object};
use crate::wire::mcp;
use crate::wire::message::Response;

/// Polls come due on multiples of their interval, so that many share one wake-up.
const QUIET_INTERVAL: Duration = Duration::from_millis(1_800);
const LIVE_INTERVAL: Duration = Duration::from_millis(150);
/// A poll that brings this much is followed by the next at once, before the server drops any.
const TORRENT: usize = 8 << 10;
/// How long a poll without an answer keeps the agent's own calls waiting.
const POLL_PATIENCE: Duration = Duration::from_secs(5);
const POLL_LIFETIME: Duration = Duration::from_mins(1);
/// How long a console counts as open after its last sign of life.
pub const CONSOLE_LEASE: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Watch {
    /// When the poll that is still unanswered was sent.
    poll: Option<Time>,
    console_until: Time,
    /// Whether the output already says that a poll's answer did not fit.
    pub has_misread: bool,
    /// The arguments that name the process, as JSON text.
    address: Option<String>,
    /// The number of lines read so far, and the last of them.
    pub last_line: Option<(u64, String)>,
}

impl<M: Medium> Engine<M> {
    pub(super) fn is_being_polled(&self, process: OpNumber) -> bool {
        let sent = self.watches.get(&process).and_then(|watch| watch.poll);
        sent.is_some_and(|sent| self.now.since(sent) < POLL_PATIENCE)
    }

    fn has_console(&self, process: OpNumber) -> bool {
        self.watches.get(&process).is_some_and(|watch| watch.console_until > self.now)
    }

    /// The link to poll it on, if it is to be polled.
    fn polling_link(&self, number: OpNumber) -> Option<LinkId> {
        let process = self.state.processes.get(number).filter(|process| process.is_running())?;
        self.link_to(process).filter(|_| process.is_orphan() || self.has_console(number))
    }

    /// At a URL, any session of its caller's will do.
    fn link_to(&self, process: &Process) -> Option<LinkId> {
        let others = self.links.keys().rev().filter(|_| self.is_remote());
        [&process.link].into_iter().chain(others).copied().find(|id| {
            self.links.get(id).is_some_and(|link| {
                let is_usable = link.is_open() && link.has_worked && !link.outage.needs_auth;
                is_usable
                    && !link.settings.observes()
                    && link.profile.process.is_some()
                    && self.reaches(*id, process)
            })
        })
    }

    /// Begins to poll the processes that have become orphans.
    pub(super) fn watch_orphans(&mut self) {
        let unwatched = |number: &OpNumber| {
            !self.timers.is_set(Timer::Poll(*number))
                && self.watches.get(number).is_none_or(|watch| watch.poll.is_none())
                && self.polling_link(*number).is_some()
        };
        let orphans = self.state.processes.orphans().map(|orphan| orphan.number);
        for process in orphans.filter(unwatched).collect::<Vec<_>>() {
            self.poll(process);
        }
    }

    pub(super) fn poll(&mut self, process: OpNumber) {
        let Some(link) = self.polling_link(process) else { return };
        if let Some(sent) = self.watches.entry(process).or_default().poll {
            return match self.now.since(sent) < POLL_LIFETIME {
                true => self.timers.set(Timer::Poll(process), sent + POLL_LIFETIME),
                false => self.poll_failed(link, process, "the server did not answer it"),
            };
        }
        let is_busy = self.calls.values().any(|call| {
            matches!(call.stage, Stage::Sent { .. })
                && matches!(call.concern, Concern::Process(named, _) if named == process)
        });
        if is_busy || !self.links[&link].held.is_empty() || self.unwritable.is_some() {
            return self.poll_later(process, false);
        }
        let Ok(params) = self.call_on(link, process, |tools| Some(&tools.poll), None) else {
            return self.poll_later(process, false);
        };
        self.watches.entry(process).or_default().poll = Some(self.now);
        // It only wakes the calls that wait for this poll.
        self.timers.set(Timer::Poll(process), self.now + POLL_PATIENCE);
        self.ask_server(link, Upstream::Poll(process), mcp::CALL_TOOL, &params);
    }

    fn poll_later(&mut self, process: OpNumber, is_lively: bool) {
        let interval =
            if is_lively || self.has_console(process) { LIVE_INTERVAL } else { QUIET_INTERVAL };
        let interval = interval.as_micros() as u64;
        self.timers.set(Timer::Poll(process), Time((self.now.0 / interval + 1) * interval));
    }

    pub(super) fn polled(&mut self, link: LinkId, process: OpNumber, response: &Response<'_>) {
        self.watches.entry(process).or_default().poll = None;
        let bytes = self.process_answered(link, process, None, response).unwrap_or(0);
        match self.polling_link(process) {
            None => self.timers.clear(Timer::Poll(process)),
            Some(_) if bytes >= TORRENT => self.timers.set(Timer::Poll(process), self.now),
            Some(_) => self.poll_later(process, bytes > 0),
        }
    }

    /// What the poll drained is lost, and the output says so in its place.
    pub(super) fn poll_failed(&mut self, link: LinkId, process: OpNumber, why: &str) {
        self.forget_own(link, Upstream::Poll(process));
        if !why.is_empty() {
            self.keep_text(link, process, None, &format!("\n[lanewatch] A poll failed: {why}."));
        }
        self.watches.entry(process).or_default().poll = None;
        self.poll_later(process, false);
    }

    /// The link's processes have ended with its server process.
    pub(super) fn lose_processes(&mut self, link: LinkId) {
        self.state.losing_processes(link).into_iter().for_each(|event| self.emit(event));
        for (&number, watch) in &mut self.watches {
            if self.state.processes.get(number).is_none_or(|process| process.link == link) {
                watch.poll = None;
                self.timers.clear(Timer::Poll(number));
            }
        }
    }

    pub(super) fn open_console(&mut self, process: OpNumber) {
        let is_new = !self.has_console(process);
        self.watches.entry(process).or_default().console_until = self.now + CONSOLE_LEASE;
        if is_new || !self.timers.is_set(Timer::Poll(process)) {
            self.poll(process);
        }
        if is_new {
            self.emit(Event::Operator { action: Action::Attach, op: Some(process) });
        }
    }

    /// Types a line into the process or, with none, interrupts it.
    pub(super) fn intervene(&mut self, number: OpNumber, typed: Option<&str>) -> Result<OpNumber> {
        let link = self.state.processes.get(number).and_then(|process| self.link_to(process));
        let link = link.context("its server is not running, or its agent has no session there")?;
        let client = self.state.operation(number).context("it has ended")?.client;
        let (action, params) = match typed {
            Some(_) => {
                (Action::Input, self.call_on(link, number, |tools| tools.input.as_ref(), typed)?)
            }
            None => {
                (Action::Interrupt, self.call_on(link, number, |t| t.interrupt.as_ref(), None)?)
            }
        };
        self.emit(Event::Operator { action, op: Some(number) });
        self.call_for_operator(link, client, &params)
    }

    /// The params of one of the profile's calls on this process.
    fn call_on(
        &mut self,
        link: LinkId,
        process: OpNumber,
        which: fn(&ProcessTools) -> Option<&ToolCall>,
        typed: Option<&str>,
    ) -> Result<Object<'static>> {
        let profile = self.links[&link].profile.clone();
        let tools = profile.process.as_ref().context("the server's tools have changed")?;
        let call = which(tools).context("the server's profile names no tool for that")?;
        let address = self.address(process, tools).context("its start is no longer in the lane")?;
        let mut arguments = Object::parse(&address).unwrap_or_default();
        call.arguments.iter().for_each(|(name, value)| arguments.set(name, value.to_string()));
        if let Some((name, line)) = call.text.as_ref().zip(typed) {
            arguments.set(name, json::quote(&format!("{line}\n")));
        }
        self.give_fresh_key(link, &call.tool, &mut arguments);
        let mut params = self.links[&link].own_params();
        params.set("name", json::quote(&call.tool));
        params.set("arguments", arguments.to_string());
        Ok(params)
    }

    fn address(&mut self, process: OpNumber, tools: &ProcessTools) -> Option<String> {
        let watch = self.watches.entry(process).or_default();
        if watch.address.is_none() {
            let start = self.recording.original(process, self.state.operation(process)?.request)?;
            let mut address = Object::at(&start, &["params", "arguments"]).unwrap_or_default();
            address.0.retain(|(name, _)| tools.context.contains(name));
            address.set(
                &tools.handle,
                tools.handle_as_json(&self.state.processes.get(process)?.handle),
            );
            watch.address = Some(address.to_string());
        }
        watch.address.clone()
    }
}
