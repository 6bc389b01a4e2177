//! Clients: who they are, what they wait for, and what has been passed on to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;

use super::links::Link;
use super::resume::{Mark, Resume};
use super::timers::Timer;
use super::{Effect, Engine};
use crate::config::profile::Profile;
use crate::config::{self, Settings};
use crate::journal::lane::Record;
use crate::journal::{ClientId, Event, GiveUp, LinkId, Medium, OpNumber, Party, Secret, Span};
use crate::state::Definition;
use crate::sys::clock::Time;
use crate::wire::mcp::{self, Era, Peer};
use crate::wire::message::Request;

/// How many answers are remembered, for a cancellation that crosses one or a write that fails.
const RECENT_ANSWERS: usize = 1024;

pub struct Arrival<'a> {
    pub definition: Definition,
    pub settings: Settings,
    pub environment: &'a [(OsString, OsString)],
    pub secrets: Vec<Secret>,
    /// The user's own, and a sentence for each that could not be read.
    pub profiles: (Vec<Profile>, Vec<String>),
    pub resume: Option<Resume>,
}

pub struct Client {
    pub link: LinkId,
    pub settings: Settings,
    /// A fingerprint of the variables that could mean another account.
    environment: String,
    /// Whether it has sent more than a probe.
    pub has_session: bool,
    /// Whether its `initialize` was answered for the server, which needs no `initialized` then.
    pub skips_initialized: bool,
    /// The last keeper's operations, by the ids of requests that are going to come again.
    pub inherited: BTreeMap<Box<str>, OpNumber>,
    pub mark: Mark,
    pub input_closed: bool,
    /// Its open requests, by its own ids as JSON text.
    pub waiting: BTreeSet<(Box<str>, OpNumber)>,
    lines_sent: u64,
    recent: VecDeque<Answered>,
    batches: BTreeMap<BatchId, Batch>,
}

/// A request that still needs its one answer.
pub struct Waiter {
    pub client: ClientId,
    pub id: Box<str>,
    pub progress_token: Option<Box<str>>,
    pub era: Era,
    pub batch: Option<BatchId>,
}

pub struct Answered {
    op: OpNumber,
    id: Box<str>,
    at: Time,
    /// The number of the line that carried it, counting from 1.
    line: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(u64);

/// A batch goes to the server one message at a time, and its answers go back together.
#[derive(Default)]
struct Batch {
    outstanding: usize,
    /// Each with the operation that it answers and the client's id for that, if there is one.
    answers: Vec<(String, Option<(OpNumber, Box<str>)>)>,
}

impl Client {
    pub fn recent_operations(&self) -> impl Iterator<Item = OpNumber> {
        self.recent.iter().map(|answered| answered.op).chain(self.held_in_batches())
    }

    fn held_in_batches(&self) -> impl Iterator<Item = OpNumber> {
        self.batches
            .values()
            .flat_map(|batch| &batch.answers)
            .filter_map(|(_, to)| Some(to.as_ref()?.0))
    }

    /// Takes back an answer that is waiting for the rest of its batch.
    pub fn withdraw_answer(&mut self, id: &str) -> Option<OpNumber> {
        let mut held = self.batches.values_mut().flat_map(|batch| {
            batch.answers.extract_if(.., |(_, to)| to.as_ref().is_some_and(|to| &*to.1 == id))
        });
        let (op, _) = held.next()?.1?;
        self.mark.closed.push(op);
        Some(op)
    }

    pub fn waiting_under(&self, id: &str) -> Option<OpNumber> {
        let range = (id.into(), OpNumber(0))..=(id.into(), OpNumber(u64::MAX));
        self.waiting.range(range).next_back().map(|(_, op)| *op)
    }

    /// The operation that was last answered under this id, and when.
    pub fn answered_under(&self, id: &str) -> Option<(OpNumber, Time)> {
        let answered = self.recent.iter().rfind(|answered| &*answered.id == id)?;
        Some((answered.op, answered.at))
    }

    pub fn open_batch(&mut self) -> BatchId {
        let id = BatchId(self.batches.last_key_value().map_or(0, |(last, _)| last.0 + 1));
        // The one outstanding item is the reading of the batch itself.
        self.batches.insert(id, Batch { outstanding: 1, ..Batch::default() });
        id
    }

    fn remember(&mut self, op: OpNumber, id: Box<str>, at: Time) {
        self.mark.closed.push(op);
        if self.recent.len() == RECENT_ANSWERS {
            self.recent.pop_front();
        }
        self.recent.push_back(Answered { op, id, at, line: self.lines_sent });
    }
}

impl<M: Medium> Engine<M> {
    pub fn client_attached(&mut self, now: Time, arrival: Arrival<'_>) -> (ClientId, LinkId) {
        self.now = now;
        let Arrival { definition, settings, environment, secrets, profiles, resume } = arrival;
        let is_local = config::runs_here(&definition.command);
        self.recording.learn(secrets);
        let Definition { name, command, cwd } = definition;
        let command: Vec<_> = command.iter().map(|word| self.recording.quote(word)).collect();
        let known = &self.state.definition;
        if (&known.name, &known.command, &known.cwd) != (&name, &command, &cwd) {
            self.emit(Event::Defined { name, command, cwd });
        }

        let ignored = settings.ignore_env.matcher();
        let mut telling: Vec<_> =
            environment.iter().filter(|(name, _)| !ignored.is_match(name)).collect();
        telling.sort();
        let variable = |(name, value): &&(OsString, OsString)| {
            (
                self.recording.quote(name.as_encoded_bytes()),
                self.salt.fingerprint([value.as_encoded_bytes()]),
            )
        };
        let variables = telling.iter().map(variable).collect();
        let parts = telling.iter().flat_map(|(name, value)| [name, value]);
        let environment = self.salt.fingerprint(parts.map(|part| part.as_encoded_bytes()));

        let id = resume.as_ref().map_or(self.state.last_client.next(), |resume| resume.client);
        let link = self.state.last_link.next();
        let retry_window_ms = settings.retry_window.as_millis().try_into().unwrap_or(u64::MAX);
        self.emit(Event::Attached { client: id, link, mode: settings.mode, retry_window_ms });
        let own = self.links.entry(link).or_insert(Link::new(id, settings.clone()));
        (own.identity.variables, own.is_local, own.own_profiles) =
            (variables, is_local, profiles.0);
        self.report_profile_faults(id, profiles.1);
        if let Some(tools) = self.state.tools.clone() {
            self.equip(link, &tools);
        }
        let client = Client {
            link,
            settings,
            environment,
            has_session: false,
            skips_initialized: false,
            inherited: BTreeMap::new(),
            mark: Mark::default(),
            input_closed: false,
            waiting: BTreeSet::new(),
            lines_sent: 0,
            recent: VecDeque::new(),
            batches: BTreeMap::new(),
        };
        self.clients.insert(id, client);
        if let Some(resume) = resume {
            self.resume(link, &resume);
        }
        (id, link)
    }

    fn report_profile_faults(&mut self, client: ClientId, faults: Vec<String>) {
        for fault in &faults {
            self.effects
                .push(Effect::Tell { client, text: format!("{fault}; going on without it") });
        }
        if faults != self.state.profile_faults {
            self.emit(Event::Profile { name: self.state.profile.clone(), faults });
        }
    }

    /// The caller is known from the first request, and again from a fall-back to `initialize`.
    pub(super) fn identify(&mut self, id: ClientId, request: &Request<'_>) {
        let known = self.state.clients.get(&id).is_some_and(|client| !client.caller.is_empty());
        if known && request.method != mcp::INITIALIZE {
            return;
        }
        let agent = request.client();
        let caller = self
            .salt
            .fingerprint([agent.name.as_bytes(), self.clients[&id].environment.as_bytes()]);
        self.emit(Event::Identified { client: id, caller, agent: self.quote_peer(&agent) });
        let link = self.clients[&id].link;
        self.link(link).identity.agent = agent.name;
        self.explain_lingering(link);
    }

    pub(super) fn quote_peer(&self, peer: &Peer) -> Box<Peer> {
        let [name, version, protocol] =
            [&peer.name, &peer.version, &peer.protocol].map(|text| self.recording.quote(text));
        Box::new(Peer { name, version, protocol })
    }

    /// The client will send no more, but may still be reading.
    pub fn client_closed_input(&mut self, now: Time, id: ClientId) {
        self.now = now;
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.input_closed = true;
        let link = client.link;
        self.timers.set(Timer::Drain(id), now + client.settings.linger);
        self.fail_questions(link);
    }

    pub(super) fn drain_expired(&mut self, id: ClientId) {
        let Some(client) = self.clients.get(&id) else { return };
        for op in client.waiting.iter().map(|(_, op)| *op).collect::<Vec<_>>() {
            self.withdraw(op, "the server did not answer within `linger` of the end of its input");
        }
    }

    /// The client is gone, and only its first `lines_received` lines can have reached it.
    pub fn client_gone(&mut self, now: Time, id: ClientId, lines_received: u64) {
        self.now = now;
        let (client, released) = (self.clients.get(&id), self.released.remove(&id));
        let recent = client.map(|client| &client.recent).or(released.as_ref());
        let unsent = recent.into_iter().flatten().filter(|answered| answered.line > lines_received);
        let held = client.into_iter().flat_map(Client::held_in_batches);
        for op in unsent.map(|answered| answered.op).chain(held).collect::<Vec<_>>() {
            self.emit(Event::GaveUp { op, how: GiveUp::Disconnected, reason: None });
        }
        self.detach(id);
    }

    /// Ends the shim, and gives up on its behalf.
    pub(super) fn release(&mut self, client: ClientId, status: u8) {
        let recent = self.clients.get_mut(&client).map(|client| std::mem::take(&mut client.recent));
        self.released.extend(recent.map(|recent| (client, recent)));
        self.detach(client);
        self.effects.push(Effect::Release { client, status });
    }

    fn detach(&mut self, id: ClientId) {
        let Some(client) = self.clients.remove(&id) else { return };
        self.timers.clear(Timer::Drain(id));
        self.emit(Event::Detached { client: id });
        if let Some(link) = self.links.get_mut(&client.link) {
            link.client = None;
        }
        self.fail_questions(client.link);
        for (_, op) in client.waiting {
            self.give_up(op, GiveUp::Disconnected, None, &client.settings);
        }
    }

    pub(super) fn add_waiter(&mut self, op: OpNumber, waiter: &Waiter) {
        let Some(client) = self.clients.get_mut(&waiter.client) else { return };
        client.waiting.insert((waiter.id.clone(), op));
        client.mark.opened.push(op);
        if let Some(batch) = waiter.batch.and_then(|batch| client.batches.get_mut(&batch)) {
            batch.outstanding += 1;
        }
    }

    /// Gives a waiter its one answer, or none if it has cancelled.
    pub(super) fn settle_waiter(&mut self, op: OpNumber, waiter: Waiter, answer: Option<String>) {
        let Some(client) = self.clients.get_mut(&waiter.client) else { return };
        let key = (waiter.id, op);
        client.waiting.remove(&key);
        if answer.is_none() {
            client.mark.closed.push(op);
        }
        match (waiter.batch, answer) {
            (None, None) => {}
            (None, Some(line)) => {
                client.lines_sent += 1;
                client.remember(op, key.0, self.now);
                self.effects.push(Effect::ToClient { client: waiter.client, line });
            }
            (Some(id), answer) => {
                if let Some((batch, line)) = client.batches.get_mut(&id).zip(answer) {
                    batch.answers.push((line, Some((op, key.0))));
                }
                self.count_down_batch(waiter.client, id);
            }
        }
    }

    pub(super) fn count_down_batch(&mut self, id: ClientId, batch_id: BatchId) -> Option<()> {
        let client = self.clients.get_mut(&id)?;
        let batch = client.batches.get_mut(&batch_id)?;
        batch.outstanding -= 1;
        if batch.outstanding == 0 {
            let batch =
                client.batches.remove(&batch_id).filter(|batch| !batch.answers.is_empty())?;
            client.lines_sent += 1;
            let (lines, answered): (Vec<_>, Vec<_>) = batch.answers.into_iter().unzip();
            answered.into_iter().flatten().for_each(|(op, id)| client.remember(op, id, self.now));
            let line = format!("[{}]", lines.join(","));
            self.effects.push(Effect::ToClient { client: id, line });
        }
        Some(())
    }

    /// Sends a line that answers no operation.
    pub(super) fn pass_to_client(&mut self, id: ClientId, batch: Option<BatchId>, line: String) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        match batch.and_then(|batch| client.batches.get_mut(&batch)) {
            Some(batch) => batch.answers.push((line, None)),
            None => {
                client.lines_sent += 1;
                self.effects.push(Effect::ToClient { client: id, line });
            }
        }
    }

    /// Records an answer that lanewatch made, on the link of the operation's client.
    pub(super) fn record_own_answer(&mut self, op: OpNumber, line: &str) -> Span {
        let link = self.state.operation(op).map(|op| op.link).unwrap_or_default();
        self.record(Record::ours(Party::Client, link).about(op), line)
    }
}
