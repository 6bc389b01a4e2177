//! The Processes screen's rows, and the way from a row to its console.

use std::cmp::Reverse;

use crossterm::event::Event;

use super::app::{App, Effect, Tab};
use super::console::Console;
use super::document::Ink;
use super::keymap::Command;
use super::operations::OpRow;
use super::overlay::type_into;
use crate::journal::Action;
use crate::rules::Order;
use crate::state::Survey;

/// The newest ended processes of each server that are listed. Operations has the rest.
const ENDED_LISTED: usize = 200;

/// The calls that started them: orphans, then the running, then the ended, each newest first.
pub fn ranked(survey: &Survey) -> Vec<OpRow> {
    let mut ranked = Vec::new();
    for (place, server) in survey.shown() {
        let all = &server.state.processes;
        let ended = all.iter().rev().filter(|process| !process.is_running()).take(ENDED_LISTED);
        ranked.extend(all.running().chain(ended).filter_map(|process| {
            let row = OpRow::new(place, server.state.operation(process.number)?);
            Some((!process.is_orphan(), !process.is_running(), Reverse(row)))
        }));
    }
    ranked.sort();
    ranked.into_iter().map(|(.., Reverse(row))| row).collect()
}

impl App {
    /// Opens the console that `lanewatch attach` asked for, and keeps an open one going.
    pub(super) fn tend_console(&mut self) -> Option<Effect> {
        if let Some(id) = self.options.console.filter(|_| self.console.is_none()) {
            let place =
                self.survey.servers.iter().position(|server| server.folder.tag == id.tag)?;
            let start = self.survey.servers[place].state.operation(id.number)?;
            (self.tab, self.console) =
                (Tab::Processes, Some(Console::new(OpRow::new(place, start))));
        }
        let is_live = self.obstacle(Action::Input).is_none();
        let console = self.console.as_mut()?;
        console.refresh(&self.survey);
        let start = console.start;
        (is_live && console.renews_lease(self.now))
            .then(|| Effect::Order(self.errand(start, Action::Attach, Order::Watch)))
    }

    pub(super) fn console_event(
        &mut self,
        command: Option<Command>,
        event: &Event,
    ) -> Option<Effect> {
        let (page, obstacle) = (self.page().saturating_sub(2), self.obstacle(Action::Input));
        let console = self.console.as_mut()?;
        match (command, obstacle) {
            (Some(Command::Back), _) if self.options.console.is_some() => {
                return Some(Effect::Quit);
            }
            (Some(Command::Back), _) => self.console = None,
            (Some(Command::Move(motion)), _) => console.go(motion, page),
            // With nothing to interrupt, Ctrl-C does what it does everywhere else.
            (Some(Command::Act(Action::Interrupt)), Some(_)) => return Some(Effect::Quit),
            (Some(Command::Act(action)), _) => return self.act(action),
            (_, Some(obstacle)) => {
                self.say(Ink::Warning, format!("Cannot type: {obstacle}. Esc goes back."))
            }
            (Some(_), None) => {
                let (start, typed) = (console.start, console.take_input());
                return Some(Effect::Order(
                    self.errand(start, Action::Input, |op| Order::Input(op, typed)),
                ));
            }
            (None, None) => _ = type_into(&mut console.input, event, "\n"),
        }
        None
    }
}
