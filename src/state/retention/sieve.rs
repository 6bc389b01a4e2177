//! Choosing the journal's lines whose fold still has everything that is wanted.
//!
//! Events stay the only thing that is stored, so no release has to read another's state.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};

use super::wanted::Wanted;
use crate::journal::{Action, ClientId, Event, LinkId, OpNumber, Span, ThreadState};
use crate::state::State;
use crate::sys::clock::Time;
use crate::sys::home::Tag;

/// What an event that is not about an operation says something of. The last such event counts.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Topic {
    Server,
    /// Every event about it counts, so each has its offset.
    Client(ClientId, u64),
    Link(LinkId),
    Credentials(Vec<String>),
    Stored(String, String),
    Root(String),
    Binding(String),
}

type Line = (Span, Vec<u8>, Event);

#[derive(Default)]
pub struct Sieve {
    latest: HashMap<(Topic, Discriminant<Event>), Line>,
    /// For an operation, those whose events have changed it: its retries, for instance.
    touched_by: BTreeMap<OpNumber, Vec<OpNumber>>,
    used: BTreeSet<OpNumber>,
    /// The client whose arrival made each link, and the links that each client has had.
    founders: BTreeMap<LinkId, ClientId>,
    links_of: BTreeMap<ClientId, Vec<LinkId>>,
    wanted: Wanted,
    sifted: Vec<Line>,
}

pub struct Sifted {
    pub operations: Vec<OpNumber>,
    /// Of the journal, and the spans of the lane that they point to. All three are sorted.
    pub lines: Vec<(Span, Vec<u8>)>,
    pub payloads: Vec<Span>,
}

impl Sieve {
    /// The first pass. `state` has had the event.
    pub fn survey(&mut self, state: &State, span: Span, line: &[u8], event: Event) {
        let mut operations = event.operations();
        if let Some(own) = operations.next() {
            operations.for_each(|other| self.touched_by.entry(other).or_default().push(own));
            // The first use shows that the agent has the handle.
            if let Event::Used { op, process, .. } = event
                && state.processes.get(process).is_some_and(|process| process.is_used)
                && self.used.insert(process)
            {
                self.touched_by.entry(process).or_default().push(op);
            }
            return;
        }
        drop(operations);
        if let Event::Attached { client, link, .. } | Event::TookOver { client, link } = event {
            self.founders.entry(link).or_insert(client);
            self.links_of.entry(client).or_default().push(link);
        }
        if let Some(topic) = topic(&event, span) {
            self.latest.insert((topic, discriminant(&event)), (span, line.to_vec(), event));
        }
    }

    pub fn want(&mut self, mut wanted: Wanted) {
        let mut unexplored: Vec<_> = wanted.operations.iter().copied().collect();
        while let Some(op) = unexplored.pop() {
            let others = self.touched_by.remove(&op).into_iter().flatten();
            unexplored.extend(others.filter(|other| wanted.operations.insert(*other)));
        }
        self.wanted = wanted;
    }

    /// The second pass.
    pub fn sift(&mut self, span: Span, line: &[u8], event: Event) {
        let is_wanted = match event {
            Event::Output { text, .. } => self.wanted.output.contains(&text),
            _ => event.operations().next().is_some_and(|op| self.wanted.operations.contains(&op)),
        };
        if is_wanted {
            self.sifted.push((span, line.to_vec(), event));
        }
    }

    /// `state` is that at the cut.
    pub fn finish(self, state: &State, tag: Tag, expiry: Time) -> Sifted {
        let (clients, links) = self.clients_and_links(state);
        let is_needed = |topic: &Topic| match topic {
            Topic::Server => true,
            Topic::Client(client, _) => clients.contains(client),
            Topic::Link(link) => links.contains(link),
            Topic::Credentials(tokens) => tokens.iter().any(|t| state.credentials.contains_key(t)),
            Topic::Stored(caller, question) => {
                state.stored.iter().any(|s| (&s.caller, &s.question) == (caller, question))
            }
            Topic::Root(id) => state.roots.iter().any(|(known, _)| known == id),
            Topic::Binding(id) => {
                let thread = state.threads.get(id).filter(|thread| {
                    thread.changed >= expiry
                        || thread.state == ThreadState::Loaded
                        || thread.waits()
                        || thread.is_barred()
                });
                let carrier = state.carriers.get(id).filter(|c| c.changed >= expiry || c.is_held);
                thread.is_some() || carrier.is_some()
            }
        };
        let others = self.latest.into_iter().filter(|((topic, _), _)| is_needed(topic));
        let mut all: Vec<_> = others.map(|(_, line)| line).chain(self.sifted).collect();
        all.sort_by_key(|(span, ..)| *span);
        let payloads: BTreeSet<_> =
            all.iter_mut().filter_map(|(.., event)| payload(event, tag)).collect();
        Sifted {
            operations: self.wanted.operations.into_iter().collect(),
            lines: all.into_iter().map(|(span, line, _)| (span, line)).collect(),
            payloads: payloads.into_iter().collect(),
        }
    }

    /// A client's arrival makes its link `connecting`, so each needs the other's events.
    fn clients_and_links(&self, state: &State) -> (BTreeSet<ClientId>, BTreeSet<LinkId>) {
        let attached = state.clients.iter().filter(|(_, client)| client.detached.is_none());
        let callers = self.sifted.iter().filter_map(|(.., event)| match event {
            Event::Began { client, .. } => Some(*client),
            _ => None,
        });
        let live = state.links.iter().filter(|(_, l)| l.process.is_some() || !l.state.has_ended());
        let founders = live
            .map(|(link, _)| link)
            .chain([&state.last_link])
            .filter_map(|link| self.founders.get(link));
        let mut unexplored: Vec<_> =
            attached.map(|(id, _)| id).chain(founders).copied().chain(callers).collect();
        let (mut clients, mut links) = (BTreeSet::new(), BTreeSet::new());
        while let Some(client) = unexplored.pop() {
            for link in
                self.links_of.get(&client).filter(|_| clients.insert(client)).into_iter().flatten()
            {
                links.insert(*link);
                unexplored.extend(self.founders.get(link));
            }
        }
        (clients, links)
    }
}

fn topic(event: &Event, span: Span) -> Option<Topic> {
    Some(match event {
        Event::KeeperStarted { .. }
        | Event::KeeperStopped {}
        | Event::Defined { .. }
        | Event::Introduced { .. }
        | Event::Tools { .. }
        | Event::Profile { .. } => Topic::Server,
        Event::Attached { client, .. }
        | Event::Identified { client, .. }
        | Event::Detached { client }
        | Event::TookOver { client, .. } => Topic::Client(*client, span.offset()),
        Event::Spawned { link, .. }
        | Event::Link { link, .. }
        | Event::Exited { link, .. }
        | Event::Down { link, .. }
        | Event::Keepalive { link, .. } => Topic::Link(*link),
        Event::Credentials { tokens, .. } => Topic::Credentials(tokens.clone()),
        Event::Stored { caller, question, .. } => Topic::Stored(caller.clone(), question.clone()),
        Event::Root { id, .. } => Topic::Root(id.clone()),
        Event::Thread { thread: id, .. }
        | Event::ThreadSettings { thread: id, .. }
        | Event::Turn { thread: id, .. }
        | Event::OperatorOn { action: Action::Dismiss, id } => Topic::Binding(id.clone()),
        Event::Carrier(carrier) => Topic::Binding(carrier.id.clone()),
        _ => return None,
    })
}

fn payload(event: &mut Event, tag: Tag) -> Option<Span> {
    match event {
        Event::ThreadSettings { settings, .. } => {
            let opening = settings.opening.as_ref()?;
            (opening.server == tag.to_string()).then_some(opening.request)
        }
        event => event.span_mut().copied(),
    }
}
