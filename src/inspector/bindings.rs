//! The rows of the Threads and Carriers screens, and the actions on them.

use super::actions::{Errand, ask};
use super::app::{App, Effect, Tab};
use super::document::Ink;
use crate::journal::Action;
use crate::report::binding;
use crate::rules::Order;
use crate::state::{Binding, Server, Survey};
use crate::sys::clock::Time;

/// A position holds until the server's state begins a new edition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BindingRow {
    Thread { server: usize, index: usize },
    Carrier { server: usize, index: usize },
}

impl BindingRow {
    pub fn new(survey: &Survey, (server, binding): (usize, Binding<'_>)) -> Option<BindingRow> {
        let (state, id) = (&survey.servers[server].state, binding.id());
        Some(match binding {
            Binding::Thread(_) => {
                BindingRow::Thread { server, index: state.threads.get_index_of(id)? }
            }
            Binding::Carrier(_) => {
                BindingRow::Carrier { server, index: state.carriers.get_index_of(id)? }
            }
        })
    }

    pub fn id(self, survey: &Survey) -> Option<String> {
        match self {
            BindingRow::Thread { server, index } => {
                Some(survey.servers[server].state.threads.get_index(index)?.0.clone())
            }
            BindingRow::Carrier { server, index } => {
                Some(survey.servers[server].state.carriers.get_index(index)?.0.clone())
            }
        }
    }

    pub fn get(self, survey: &Survey) -> (&Server, Binding<'_>) {
        let (BindingRow::Thread { server, index } | BindingRow::Carrier { server, index }) = self;
        let server = &survey.servers[server];
        match self {
            BindingRow::Thread { .. } => (server, Binding::Thread(&server.state.threads[index])),
            BindingRow::Carrier { .. } => (server, Binding::Carrier(&server.state.carriers[index])),
        }
    }
}

/// Of either screen: those that need the person, then those in use, then the rest.
pub fn ranked(survey: &Survey, tab: Tab, now: Time) -> Vec<BindingRow> {
    let mut all = binding::all(survey);
    all.retain(|(_, each)| matches!(each, Binding::Thread(_)) == (tab == Tab::Threads));
    all.sort_by_cached_key(|&(place, each)| {
        (
            !survey.servers[place].state.binding_needs_person(each, now),
            !binding::is_current(each, now),
        )
    });
    all.into_iter().filter_map(|each| BindingRow::new(survey, each)).collect()
}

impl App {
    /// What hands out authority asks first.
    pub(super) fn act_on_binding(&mut self, action: Action, row: BindingRow) -> Option<Effect> {
        let (server, each) = row.get(&self.survey);
        let (order, target) =
            (binding::order(action, each), binding::target(action, each, self.now));
        let errand = Errand { folder: server.folder.clone(), order, action, target };
        if !matches!(action, Action::Resume | Action::Pin) {
            return Some(Effect::Order(errand));
        }
        self.overlay = Some(ask(binding::question(server, each, self.now), errand, None));
        None
    }

    pub(super) fn await_resumption(&mut self, errand: &Errand) {
        if let Order::Resume(thread, _) = &errand.order {
            self.resumed = Some((errand.folder.tag, thread.clone()));
        }
    }

    /// Says how a resume turned out, once it has. The order is journaled before it is answered.
    pub(super) fn report_resumption(&mut self) -> Option<()> {
        let (tag, thread) = self.resumed.as_ref().filter(|_| !self.is_behind)?;
        let server = self.survey.servers.iter().find(|server| server.folder.tag == *tag)?;
        let outcome = binding::resumption(server, thread)?;
        let (ink, news) = outcome.map_or_else(|bad| (Ink::Bad, bad), |good| (Ink::Good, good));
        self.say(ink, self.secrets.line(&news, 500));
        self.resumed = None;
        Some(())
    }
}
