//! Lanewatch's own calls on a process: polls, and what a person types.
//!
//! A poll steals output from the agent, so only orphans and processes with an open console are
//! polled, and never while another call on them is open.

use std::time::Duration;

use anyhow::{Context, Result};

use super::admission::Concern;
use super::calls::Stage;
use super::links::Upstream;
use super::timers::Timer;
use super::{Effect, Engine};
use crate::config::profile::{ProcessTools, ToolCall};
use crate::journal::{Action, Event, LinkId, Medium, OpNumber};
use crate::sys::clock::Time;
use crate::wire::json::{self, Object};
use crate::wire::message::Response;
use crate::wire::{answer, mcp};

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
        let link = self.links.get(&process.link).filter(|link| !link.settings.observes());
        let is_wanted = process.is_orphan() || self.has_console(number);
        (is_wanted && link?.profile.process.is_some()).then_some(process.link)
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
        let is_busy =
            self.links[&link].calls().iter().filter_map(|op| self.calls.get(op)).any(|call| {
                matches!(call.stage, Stage::Sent { .. })
                    && matches!(call.concern, Concern::Process(named, _) if named == process)
            });
        if is_busy
            || !self.links[&link].is_open()
            || !self.links[&link].held.is_empty()
            || self.unwritable
        {
            return self.poll_later(process, false);
        }
        let Ok(params) = self.call_on(link, process, |tools| Some(&tools.poll), None) else {
            return self.poll_later(process, false);
        };
        self.watches.entry(process).or_default().poll = Some(self.now);
        // It only wakes the calls that wait for this poll.
        self.timers.set(Timer::Poll(process), self.now + POLL_PATIENCE);
        let upstream = self.upstream_id(link);
        self.link(link).upstream.insert(upstream, Upstream::Poll(process));
        let line = answer::request(upstream, mcp::CALL_TOOL, &params);
        self.effects.push(Effect::ToServer { link, line, request: None });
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
        self.link(link).upstream.retain(|_, upstream| *upstream != Upstream::Poll(process));
        if !why.is_empty() {
            self.keep_text(link, process, None, &format!("\n[lanewatch] A poll failed: {why}."));
        }
        self.watches.entry(process).or_default().poll = None;
        self.poll_later(process, false);
    }

    /// The link's processes have ended with its server process.
    pub(super) fn lose_processes(&mut self, link: LinkId) {
        self.state.losing_processes(link).into_iter().for_each(|event| self.emit(event));
        let is_lost = |number: &OpNumber, _: &mut Watch| {
            self.state.processes.get(*number).is_none_or(|process| process.link == link)
        };
        for (process, _) in self.watches.extract_if(.., is_lost) {
            self.timers.clear(Timer::Poll(process));
        }
    }

    pub(super) fn open_console(&mut self, process: OpNumber) {
        let is_new = !self.has_console(process);
        self.watches.entry(process).or_default().console_until = self.now + CONSOLE_LEASE;
        if is_new {
            self.emit(Event::Operator { action: Action::Attach, op: Some(process) });
            self.poll(process);
        }
    }

    /// Types a line into the process or, with none, interrupts it.
    pub(super) fn intervene(&mut self, number: OpNumber, typed: Option<&str>) -> Result<OpNumber> {
        let link = self.state.processes.get(number).map(|process| process.link);
        let link = link.filter(|link| self.links.get(link).is_some_and(|link| link.is_open()));
        let link = link.context("its server is not running")?;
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
