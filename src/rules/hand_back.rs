//! Telling the agent what it has missed, in the result of whichever tool it calls next.

use super::retry::Asker;
use super::{Engine, notices};
use crate::config::Initiative;
use crate::journal::{Event, LinkId, Medium, OpNumber};
use crate::state::Operation;
use crate::wire::answer::{self, Notice};
use crate::wire::mcp;

impl<M: Medium> Engine<M> {
    pub(super) fn notice<'a>(&'a self, op: OpNumber, text: &'a str) -> Notice<'a> {
        let op = self.state.operation(op);
        let link = op.and_then(|op| self.links.get(&op.link));
        let tool = op.and_then(|op| link?.tool(op.subject.tool.as_ref()?));
        Notice {
            text,
            field: link.and_then(|link| link.profile.notice_field.as_deref()),
            is_unchecked: tool.is_some_and(|tool| !tool.has_output_schema),
        }
    }

    pub(super) fn with_notice(&self, op: OpNumber, response: &str, text: &str) -> Option<String> {
        answer::with_notice(response, self.notice(op, text))
    }

    /// Adds the receipts that a person has asked to hand over, and the handles of orphans.
    pub(super) fn add_hand_backs(&mut self, op: OpNumber, line: &str) -> Option<String> {
        let mut amended = None::<String>;
        for original in self.due_with(op)? {
            let (link, earlier) = (self.state.operation(op)?.link, self.state.operation(original)?);
            let process =
                earlier.history().process.and_then(|number| self.state.processes.get(number));
            let ended = process.filter(|process| !self.reaches(link, process));
            let id = self.id(original);
            let words = match (process, ended) {
                // It may yet be taken over, so its hand-back waits.
                (_, Some(process)) if process.is_running() => continue,
                (_, Some(process)) => {
                    notices::process_ended(id, process, &self.kept_words(process))
                }
                (Some(process), _) if process.number == original => {
                    let Some(tools) = &self.links[&link].profile.process else { continue };
                    notices::hand_back(id, process, tools, self.now)
                }
                _ => {
                    let request =
                        self.recording.stored(original, earlier.request).unwrap_or_default();
                    let Some(result) = self.gist_of(earlier) else { continue };
                    notices::handed_over(id, earlier, &request, &result, self.now)
                }
            };
            let collected = ended.map(|process| Event::Collected { op, process: process.number });
            amended = Some(self.with_notice(op, amended.as_deref().unwrap_or(line), &words)?);
            self.emit(Event::Noticed { op, original });
            collected.into_iter().for_each(|event| self.emit(event));
        }
        amended
    }

    fn due_with(&self, op: OpNumber) -> Option<Vec<OpNumber>> {
        let carrier = self.state.operation(op)?;
        let settings = &self.clients.get(&carrier.client)?.settings;
        let is_auto = settings.hand_back == Initiative::Auto;
        let is_due = |earlier: &&Operation| {
            let history = earlier.history();
            let is_recent = |since| self.now.since(since) <= settings.retry_window;
            let goes_unasked = || {
                let conversation = earlier.subject.conversation.as_ref();
                let is_own = earlier.client == carrier.client
                    || conversation.is_some()
                        && conversation == carrier.subject.conversation.as_ref();
                let untold = self.state.processes.get(earlier.number).filter(|p| p.told.is_none());
                is_auto
                    && is_own
                    && !history.attended
                    && untold.is_some_and(|p| p.ended().is_none_or(is_recent))
            };
            (history.replay_asked.is_some_and(is_recent) || goes_unasked())
                && self.stranger(Asker::of(carrier), earlier).is_none()
        };
        let due = self.state.awaiting_hand_back().filter(is_due).map(|earlier| earlier.number);
        (!settings.observes()).then(|| due.collect())
    }

    /// As stored, with names for secrets: a quotation is cut and escaped anew, and a secret
    /// would not be recognised in it.
    fn gist_of(&self, op: &Operation) -> Option<String> {
        let receipt = op.receipt().filter(|_| !op.history().is_bound)?;
        Some(mcp::gist(&self.recording.stored(op.number, receipt)?))
    }

    /// What a warning on this link may say of an earlier call's result. A handle that means
    /// nothing here is left out.
    pub(super) fn quote_result(
        &mut self,
        link: LinkId,
        retry: OpNumber,
        original: OpNumber,
    ) -> Option<String> {
        let earlier = self.state.operation(original)?;
        let process = earlier.history().process.and_then(|number| self.state.processes.get(number));
        match process.filter(|process| !self.reaches(link, process)).map(|p| (p.number, p.fate())) {
            None => Some(notices::quotation(&self.gist_of(earlier)?)),
            Some((_, None)) => Some(notices::RUNS_ELSEWHERE.to_owned()),
            Some((number, Some(fate))) => {
                Some(format!("Its process {fate}.{}", self.collect(retry, number)?))
            }
        }
    }
}
