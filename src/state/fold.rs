//! One server's state, and how each event changes it.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::operation::{Subject, Warning};
use super::{Client, Definition, Link, OpState, Operation, Progress, TimelineEntry};
use crate::journal::{
    Action, ClientId, Entry, Event, LinkId, LinkState, OpNumber, Span, WarnReason,
};
use crate::sys::clock::Time;
use crate::wire::mcp::{Outcome, Peer, Tool};

const TIMELINE_LENGTH: usize = 50;
/// An agent can retry one call without end; its story stops growing here.
const MOST_STEPS: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub definition: Definition,
    /// The pid of a keeper that has started and has not said that it stopped.
    pub keeper: Option<u32>,
    pub server: Option<Peer>,
    pub capabilities: Vec<String>,
    pub tools: Option<Vec<Tool>>,
    pub clients: BTreeMap<ClientId, Client>,
    pub links: BTreeMap<LinkId, Link>,
    pub timeline: VecDeque<TimelineEntry>,
    /// Lines that the keeper could not write.
    pub dropped_lines: u64,
    pub last_event: Time,
    pub last_op: OpNumber,
    pub last_client: ClientId,
    pub last_link: LinkId,
    /// The end of the last lane record that the journal points to.
    pub lane_seen: u64,

    /// In the order of their numbers.
    operations: Vec<Operation>,
    open: BTreeSet<OpNumber>,
    inviting_retry: BTreeSet<OpNumber>,
    longest_retry_window: Duration,
    /// The newest operation there was when a side effect last began or finished.
    last_side_effect: OpNumber,
    /// The newest side-effecting operation that each caller has sent.
    last_side_effect_by: BTreeMap<String, OpNumber>,
    #[serde(skip)]
    subjects: HashSet<Arc<Subject>>,
}

impl State {
    pub fn apply(&mut self, entry: &Entry) {
        self.last_event = entry.at;
        if entry.event.operations().next().is_none() {
            return self.apply_to_server(entry.at, &entry.event);
        }
        self.apply_to_operations(entry.at, &entry.event);
        let routine = matches!(
            entry.event,
            Event::Began { .. } | Event::Progress { .. } | Event::Delivered { .. }
        );
        for number in entry.event.operations() {
            if let Some(op) = self.operation_mut(number)
                && !routine
                && op.history().steps.len() < MOST_STEPS
            {
                op.history_mut().steps.push(entry.clone());
            }
            self.index(number);
        }
    }

    fn apply_to_server(&mut self, at: Time, event: &Event) {
        match event {
            Event::KeeperStarted { pid, last_op, .. } => {
                self.keeper = Some(*pid);
                self.last_op = self.last_op.max(*last_op);
            }
            Event::KeeperStopped {} => self.keeper = None,
            Event::Defined { name, command, cwd } => {
                self.definition =
                    Definition { name: name.clone(), command: command.clone(), cwd: cwd.clone() };
            }
            Event::Gap { lines } => self.dropped_lines += lines,
            &Event::Attached { client, link, mode, retry_window_ms } => {
                (self.last_client, self.last_link) = (client, self.last_link.max(link));
                let retry_window = Duration::from_millis(retry_window_ms);
                self.longest_retry_window = self.longest_retry_window.max(retry_window);
                let (agent, caller) = Default::default();
                self.clients.insert(
                    client,
                    Client {
                        link,
                        mode,
                        retry_window,
                        agent,
                        caller,
                        attached: at,
                        detached: None,
                    },
                );
                self.set_link_state(at, link, LinkState::Connecting, None);
            }
            Event::Identified { client, caller, agent } => {
                if let Some(client) = self.clients.get_mut(client) {
                    (client.caller, client.agent) = (caller.clone(), (**agent).clone());
                }
            }
            Event::Detached { client } => {
                if let Some(client) = self.clients.get_mut(client) {
                    client.detached = Some(at);
                }
            }
            Event::Spawned { link, process } => {
                if let Some(link) = self.links.get_mut(link) {
                    link.generation += 1;
                    (link.spawned, link.process) = (at, Some(process.clone()));
                }
            }
            Event::Link { link, state, reason } => {
                self.set_link_state(at, *link, *state, reason.clone());
            }
            Event::Exited { link, exit, stderr } => {
                if let Some(link) = self.links.get_mut(link) {
                    (link.process, link.exit, link.stderr) = (None, *exit, stderr.clone());
                }
            }
            Event::Introduced { server, capabilities, .. } => {
                (self.server, self.capabilities) = (Some((**server).clone()), capabilities.clone());
            }
            Event::Tools { tools, .. } => self.tools = Some(tools.clone()),
            _ => {}
        }
    }

    fn set_link_state(&mut self, at: Time, id: LinkId, state: LinkState, reason: Option<String>) {
        let link = self.links.entry(id).or_insert_with(|| Link {
            state,
            since: at,
            reason: None,
            generation: 0,
            spawned: at,
            process: None,
            exit: None,
            stderr: Vec::new(),
        });
        if link.state != state {
            (link.state, link.since) = (state, at);
        }
        link.reason.clone_from(&reason);
        if self.timeline.len() == TIMELINE_LENGTH {
            self.timeline.pop_front();
        }
        self.timeline.push_back(TimelineEntry { at, link: id, state, reason });
    }

    /// An event about an operation that is not here changes nothing: the keeper forgets settled
    /// ones, and a torn line can take a beginning with it.
    fn apply_to_operations(&mut self, at: Time, event: &Event) -> Option<()> {
        match *event {
            Event::Began { op, client, side_effects, queued, request, .. } => {
                if self.operations.last().is_some_and(|newest| newest.number >= op) {
                    return None;
                }
                let subject = self.subject(event)?;
                self.last_op = self.last_op.max(op);
                self.lane_seen = self.lane_seen.max(request.end());
                self.operations.push(Operation {
                    number: op,
                    client,
                    link: self.clients.get(&client).map(|client| client.link).unwrap_or_default(),
                    subject,
                    side_effects,
                    state: OpState::Queued,
                    outcome: None,
                    began: at,
                    ended: at,
                    request,
                    response: None,
                    history: None,
                });
                if !queued {
                    self.send(op, side_effects);
                }
            }
            Event::Sent { op, side_effects } => self.send(op, side_effects)?,
            Event::Progress { op, done, total, ref message } => {
                let progress = Progress { done, total, message: message.clone() };
                self.operation_mut(op)?.history_mut().progress = Some(progress);
            }
            Event::GaveUp { op: number, how, .. } => {
                let op = self.operation_mut(number)?;
                op.history_mut().gave_up = Some((at, how));
                match op.state {
                    OpState::Delivered if op.response.is_some() => op.state = OpState::Lost,
                    OpState::Replayed | OpState::Refused => self.take_back_answer(number)?,
                    _ => {}
                }
            }
            Event::Delivered { op, outcome, response } => {
                self.answer(at, op, OpState::Delivered, outcome, response)?;
            }
            Event::Lost { op, outcome, response } => {
                self.answer(at, op, OpState::Lost, outcome, response)?;
            }
            Event::Failed { op, .. } => {
                self.close(at, op, OpState::Delivered)?.outcome = Some(Outcome::Error);
            }
            Event::Cancelled { op, .. } => _ = self.close(at, op, OpState::Cancelled),
            Event::InDoubt { op, .. } => _ = self.close(at, op, OpState::InDoubt),
            Event::Refused { op, .. } => _ = self.close(at, op, OpState::Refused),
            Event::Joined { op, original } => {
                let retry = self.operation_mut(op)?;
                (retry.state, retry.history_mut().original) = (OpState::InFlight, Some(original));
            }
            Event::Replayed { op, original, response } => {
                let outcome = self.operation(original).and_then(|original| original.outcome);
                let retry = self.close(at, op, OpState::Replayed)?;
                (retry.outcome, retry.response) = (outcome, Some(response));
                retry.history_mut().original = Some(original);
                if retry.gave_up().is_none() {
                    self.hand_over(original);
                }
            }
            Event::Warned { op, ref originals, reason, response } => {
                let retry = self.close(at, op, OpState::Refused)?;
                retry.response = Some(response);
                retry.history_mut().original = originals.first().copied();
                originals.iter().for_each(|&original| _ = self.warn(op, original, reason));
            }
            Event::Observed { op, original, .. } => {
                // The retry has run, so from here on it is as if its caller had been warned.
                self.warn(op, original, WarnReason::InDoubt)?;
                self.operation_mut(original)?.history_mut().attended = true;
            }
            Event::Noticed { original, .. } => self.hand_over(original)?,
            Event::Repeated { op, original, by_operator } => {
                self.operation_mut(op)?.history_mut().by_operator = by_operator;
                self.operation_mut(original)?.history_mut().attended = true;
            }
            Event::Operator { action, op } => {
                let history = self.operation_mut(op?)?.history_mut();
                match action {
                    Action::Replay => history.replay_asked = Some(at),
                    Action::Dismiss => (history.attended, history.replay_asked) = (true, None),
                    Action::Cancel => history.attended = true,
                    Action::Rerun | Action::Stop => {}
                }
            }
            _ => {}
        }
        Some(())
    }

    fn subject(&mut self, began: &Event) -> Option<Arc<Subject>> {
        let Event::Began { method, tool, conversation, .. } = began else { return None };
        let same = |known: &&Arc<Subject>| {
            (&known.method, &known.tool, &known.conversation) == (method, tool, conversation)
        };
        if let Some(previous) = self.operations.last().map(|op| &op.subject).filter(same) {
            return Some(previous.clone());
        }
        let (method, tool, conversation) = (method.clone(), tool.clone(), conversation.clone());
        let subject = Subject { method, tool, conversation };
        Some(self.subjects.get(&subject).cloned().unwrap_or_else(|| {
            let subject = Arc::new(subject);
            self.subjects.insert(subject.clone());
            subject
        }))
    }

    fn send(&mut self, number: OpNumber, side_effects: bool) -> Option<()> {
        let op = self.operation_mut(number)?;
        (op.state, op.side_effects) = (OpState::InFlight, side_effects);
        if side_effects {
            let client = op.client;
            self.last_side_effect = self.last_op;
            let caller = &self.clients.get(&client)?.caller;
            match self.last_side_effect_by.get_mut(caller) {
                Some(last) => *last = number.max(*last),
                None => _ = self.last_side_effect_by.insert(caller.clone(), number),
            }
        }
        Some(())
    }

    fn close(&mut self, at: Time, number: OpNumber, state: OpState) -> Option<&mut Operation> {
        let op = self.operation_mut(number)?;
        (op.state, op.ended) = (state, at);
        Some(op)
    }

    fn answer(
        &mut self,
        at: Time,
        number: OpNumber,
        state: OpState,
        outcome: Outcome,
        response: Span,
    ) -> Option<()> {
        self.lane_seen = self.lane_seen.max(response.end());
        let op = self.close(at, number, state)?;
        (op.outcome, op.response) = (Some(outcome), Some(response));
        if op.side_effects {
            self.last_side_effect = self.last_op;
        }
        Some(())
    }

    fn warn(&mut self, retry: OpNumber, original: OpNumber, reason: WarnReason) -> Option<()> {
        let op = self.operation(retry)?;
        let (client, conversation) = (op.client, op.subject.conversation.clone());
        let original = self.operation_mut(original)?;
        // This warning quotes the result, so the agent has heard what happened.
        let told = reason == WarnReason::Overtaken && original.state == OpState::Lost;
        original.history_mut().attended |= told;
        original.history_mut().warnings.push(Warning { retry, client, conversation, reason });
        Some(())
    }

    fn hand_over(&mut self, original: OpNumber) -> Option<()> {
        let original = self.operation_mut(original)?;
        original.history_mut().replay_asked = None;
        if matches!(original.state, OpState::Lost | OpState::Delivered) {
            original.state = OpState::Recovered;
        }
        Some(())
    }

    /// A replay or a warning that did not arrive has told the agent nothing.
    fn take_back_answer(&mut self, retry: OpNumber) -> Option<()> {
        let op = self.operation(retry)?;
        let (replayed, steps) = (op.state == OpState::Replayed, op.history().steps.clone());
        for number in steps.iter().flat_map(|step| step.event.operations()) {
            let Some(original) = self.operation_mut(number) else { continue };
            original.history_mut().warnings.retain(|warning| warning.retry != retry);
            if replayed && original.state == OpState::Recovered {
                original.state = OpState::Lost;
            }
            self.index(number);
        }
        Some(())
    }

    fn index(&mut self, number: OpNumber) {
        let Some(op) = self.operation(number) else { return };
        let (open, inviting) = (op.state.is_open(), op.invites_retry());
        for (set, belongs) in [(&mut self.open, open), (&mut self.inviting_retry, inviting)] {
            _ = if belongs { set.insert(number) } else { set.remove(&number) };
        }
    }

    pub fn position(&self, number: OpNumber) -> Option<usize> {
        // Numbers seldom have gaps among recent operations, so counting back usually finds it.
        let behind = self.operations.last()?.number.0.checked_sub(number.0)?;
        let guess = (self.operations.len() - 1).saturating_sub(behind as usize);
        if self.operations[guess].number == number {
            return Some(guess);
        }
        self.operations.binary_search_by_key(&number, |op| op.number).ok()
    }

    pub fn operation(&self, number: OpNumber) -> Option<&Operation> {
        Some(&self.operations[self.position(number)?])
    }

    fn operation_mut(&mut self, number: OpNumber) -> Option<&mut Operation> {
        let position = self.position(number)?;
        Some(&mut self.operations[position])
    }

    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Queued or in flight, oldest first.
    pub fn open(&self) -> impl Iterator<Item = &Operation> {
        self.open.iter().filter_map(|&number| self.operation(number))
    }

    /// Those that [`Operation::invites_retry`], newest first.
    pub fn inviting_retry(&self) -> impl Iterator<Item = &Operation> {
        self.inviting_retry.iter().rev().filter_map(|&number| self.operation(number))
    }

    pub fn client_of(&self, op: &Operation) -> Option<&Client> {
        self.clients.get(&op.client)
    }

    /// Whether anything side-effecting has begun or finished since `read` began.
    pub fn has_changed_since(&self, read: &Operation) -> bool {
        self.last_side_effect >= read.number
    }

    /// Whether the operation's caller has sent a later side-effecting call.
    pub fn is_overtaken(&self, op: &Operation) -> bool {
        let last =
            self.client_of(op).and_then(|client| self.last_side_effect_by.get(&client.caller));
        last.is_some_and(|last| *last > op.number)
    }

    /// The events that close whatever a dead keeper left open.
    pub fn after_keeper_death(&self) -> Vec<Event> {
        let reason = || "the keeper died".to_owned();
        let operations = self.open().map(|op| op.cut_off(reason()));
        let attached = self.clients.iter().filter(|(_, client)| client.detached.is_none());
        let clients = attached.map(|(&client, _)| Event::Detached { client });
        let live = self.links.iter().filter(|(_, link)| {
            link.process.is_some() || !matches!(link.state, LinkState::Stopped | LinkState::Failed)
        });
        let links = live.flat_map(|(&link, _)| {
            let exited = Event::Exited { link, exit: None, stderr: Vec::new() };
            [exited, Event::Link { link, state: LinkState::Stopped, reason: Some(reason()) }]
        });
        operations.chain(clients).chain(links).collect()
    }

    /// Drops what no rule will ask for again, so that a keeper's memory and its checkpoint do
    /// not grow with history. `wanted` names operations to keep all the same.
    pub fn forget_settled(&mut self, now: Time, mut wanted: BTreeSet<OpNumber>) {
        let originals = wanted.iter().filter_map(|&op| self.operation(op)?.history().original);
        wanted.extend(originals.collect::<Vec<_>>());
        let window = self.longest_retry_window;
        self.operations.retain(|op| {
            op.state.is_open()
                || op.invites_retry() && now.since(op.last_news()) <= window
                || wanted.contains(&op.number)
        });
        let ops = &self.operations;
        self.inviting_retry
            .retain(|number| ops.binary_search_by_key(number, |op| op.number).is_ok());
        let warned = ops.iter().flat_map(|op| &op.history().warnings).map(|warning| warning.client);
        let clients: BTreeSet<_> = ops.iter().map(|op| op.client).chain(warned).collect();
        self.clients.retain(|id, client| client.detached.is_none() || clients.contains(id));
        let links: BTreeSet<_> = self.clients.values().map(|client| client.link).collect();
        self.links.retain(|id, link| link.process.is_some() || links.contains(id));
        let callers: BTreeSet<_> = self.clients.values().map(|client| &client.caller).collect();
        self.last_side_effect_by.retain(|caller, _| callers.contains(caller));
        self.subjects.retain(|subject| Arc::strong_count(subject) > 1);
    }

    /// Takes a forgotten operation back from a fold of the whole journal.
    pub fn recall(&mut self, number: OpNumber, whole: &State) {
        let (Some(op), Err(place)) = (
            whole.operation(number),
            self.operations.binary_search_by_key(&number, |op| op.number),
        ) else {
            return;
        };
        self.operations.insert(place, op.clone());
        if let Some(client) = whole.client_of(op) {
            self.clients.entry(op.client).or_insert_with(|| client.clone());
        }
        self.index(number);
    }
}
