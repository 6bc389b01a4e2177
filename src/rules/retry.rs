//! Telling a retry from a deliberate repeat, and answering it without running anything.
//!
//! The same call is a retry only while an earlier one is abandoned, lost or in doubt. A wrong
//! replay is worse than none, so wherever the receipt might not be what the agent wants, the
//! retry gets a warning, and the call after that runs.

use std::time::Duration;

use super::calls::Stage;
use super::timers::Timer;
use super::{Engine, notices};
use crate::journal::{ClientId, Event, GiveUp, Medium, OpNumber, Verdict, WarnReason};
use crate::state::{OpState, Operation};
use crate::wire::fingerprint::Fingerprint;
use crate::wire::mcp::{self, Outcome};
use crate::wire::message::Request;
use crate::wire::{answer, json};

/// How long a read's result counts as fresh.
const READ_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub enum Decision {
    /// `warned_of` are the caller's own earlier calls that it has been warned of.
    Run {
        warned_of: Vec<OpNumber>,
    },
    Join(OpNumber),
    Replay {
        original: OpNumber,
        receipt: String,
    },
    Warn(WarnReason, Vec<OpNumber>),
}

impl Decision {
    pub fn runs(&self) -> bool {
        matches!(self, Decision::Run { .. })
    }
}

/// Who makes a call.
#[derive(Clone, Copy)]
struct Asker<'a> {
    client: ClientId,
    conversation: Option<&'a str>,
}

impl<'a> Asker<'a> {
    fn of(op: &'a Operation) -> Asker<'a> {
        Asker { client: op.client, conversation: op.subject.conversation.as_deref() }
    }
}

impl<M: Medium> Engine<M> {
    pub(super) fn judge(
        &mut self,
        client: ClientId,
        request: &Request<'_>,
        tool: Option<&str>,
    ) -> Decision {
        let repeated = self.repeated_by(client, request, tool);
        let (mut warned_of, mut warnings) = (Vec::new(), Vec::new());
        let conversation = request.conversation().map(|id| self.recording.quote(id));
        let asker = Asker { client, conversation: conversation.as_deref() };
        for earlier in repeated.iter().filter_map(|&op| self.state.operation(op)) {
            match self.judge_against(asker, earlier) {
                Decision::Run { warned_of: own } => warned_of.extend(own),
                Decision::Warn(reason, _) => warnings.push((reason, earlier.number)),
                answer => return answer,
            }
        }
        match warnings.first() {
            Some(&(reason, _)) => {
                Decision::Warn(reason, warnings.iter().map(|(_, op)| *op).collect())
            }
            None => Decision::Run { warned_of },
        }
    }

    /// The unresolved operations that made the same call, newest first. With none of the same
    /// tool, which is nearly always, nothing is fingerprinted.
    fn repeated_by(
        &mut self,
        client: ClientId,
        request: &Request<'_>,
        tool: Option<&str>,
    ) -> Vec<OpNumber> {
        let window = self.clients[&client].settings.retry_window;
        let candidates = self.state.inviting_retry().filter(|earlier| {
            let is_recent =
                earlier.state.is_open() || self.now.since(earlier.last_news()) <= window;
            is_recent
                && earlier.subject.method == request.method
                && earlier.subject.tool.as_deref() == tool
        });
        let mut new = None;
        let mut is_same = |earlier: &Operation| {
            let old = self.fingerprints.entry(earlier.number).or_insert_with(|| {
                let line = self.recording.original(earlier.number, earlier.request)?;
                Some(Fingerprint::of(&request.method, &line))
            });
            let new = new.get_or_insert_with(|| Fingerprint::of(&request.method, request.line));
            old.is_some_and(|old| new.repeats(&old))
        };
        candidates.filter(|earlier| is_same(earlier)).map(|earlier| earlier.number).collect()
    }

    fn judge_against(&self, asker: Asker<'_>, earlier: &Operation) -> Decision {
        let original = earlier.number;
        let unrelated = Decision::Run { warned_of: Vec::new() };
        let warn = |reason| Decision::Warn(reason, vec![original]);
        let replay =
            || Some(Decision::Replay { original, receipt: self.receipt_for(asker, earlier)? });
        let stranger = self.stranger(asker, earlier);

        let asked_for = earlier.history().replay_asked.is_some() && stranger.is_none();
        if let Some(replay) = asked_for.then(replay).flatten() {
            return replay;
        }
        if matches!(earlier.state, OpState::Delivered | OpState::Recovered) {
            return unrelated;
        }
        if !earlier.side_effects {
            let fresh = earlier.state.is_open() || self.now.since(earlier.ended) <= READ_LIFETIME;
            return match earlier.state {
                _ if stranger.is_some() || !fresh || self.state.has_changed_since(earlier) => {
                    unrelated
                }
                OpState::InFlight => Decision::Join(original),
                _ => replay().unwrap_or(unrelated),
            };
        }
        if self.was_warned(asker, earlier) {
            return stranger.map_or(Decision::Run { warned_of: vec![original] }, |_| unrelated);
        }
        match (stranger, earlier.state) {
            (Some(reason), _) => warn(reason),
            (None, OpState::InDoubt) => warn(WarnReason::InDoubt),
            _ if self.state.is_overtaken(earlier) => warn(WarnReason::Overtaken),
            (None, OpState::InFlight) => Decision::Join(original),
            _ => replay().unwrap_or_else(|| warn(WarnReason::Unusable)),
        }
    }

    fn is_same_caller(&self, a: Asker<'_>, b: Asker<'_>) -> bool {
        let caller =
            |asker: Asker<'_>| self.state.clients.get(&asker.client).map(|client| &client.caller);
        caller(a).is_some_and(|a| Some(a) == caller(b))
            && a.conversation.zip(b.conversation).is_none_or(|(a, b)| a == b)
    }

    /// Why the operation's receipt is not the asker's, if it is not.
    fn stranger(&self, asker: Asker<'_>, earlier: &Operation) -> Option<WarnReason> {
        if !self.is_same_caller(asker, Asker::of(earlier)) {
            return Some(WarnReason::AnotherCaller);
        }
        let held = earlier.client != asker.client && self.clients.contains_key(&earlier.client);
        held.then_some(WarnReason::AnotherClient)
    }

    fn was_warned(&self, asker: Asker<'_>, earlier: &Operation) -> bool {
        earlier.history().warnings.iter().any(|warning| {
            let warned =
                Asker { client: warning.client, conversation: warning.conversation.as_deref() };
            // A warning to the owner's twin must not use up the owner's receipt.
            let reaches =
                warning.reason != WarnReason::AnotherClient || warned.client == asker.client;
            reaches && self.is_same_caller(asker, warned)
        })
    }

    /// A task's id means something only to the server process that gave it out.
    fn receipt_for(&self, asker: Asker<'_>, earlier: &Operation) -> Option<String> {
        let link = self.clients.get(&asker.client)?.link;
        let same_process = link == earlier.link
            && self
                .state
                .links
                .get(&link)
                .is_some_and(|link| link.process.is_some() && link.spawned <= earlier.ended);
        let span =
            earlier.receipt().filter(|_| earlier.outcome != Some(Outcome::Task) || same_process)?;
        self.recording.original(earlier.number, span)
    }

    pub(super) fn answer_retry(&mut self, retry: OpNumber, decision: Decision) {
        match decision {
            Decision::Run { .. } => unreachable!("a call that runs is not answered here"),
            Decision::Replay { original, receipt } => self.replay(retry, original, &receipt),
            Decision::Warn(reason, originals) => self.warn(retry, reason, originals),
            Decision::Join(original) => {
                self.emit(Event::Joined { op: retry, original });
                self.timers.clear(Timer::Linger(original));
                self.calls.entry(retry).and_modify(|call| call.stage = Stage::Joined { original });
                self.calls.entry(original).and_modify(|call| call.joiners.push(retry));
            }
        }
    }

    /// Journals how a call that is being sent relates to earlier ones.
    pub(super) fn note_repeat(&mut self, op: OpNumber, decision: &Decision) {
        let (original, verdict) = match *decision {
            Decision::Run { ref warned_of } => {
                let unattended = |op: &OpNumber| {
                    self.state.operation(*op).is_some_and(|op| !op.history().attended)
                };
                for original in warned_of.iter().copied().filter(unattended).collect::<Vec<_>>() {
                    self.emit(Event::Repeated { op, original, by_operator: false });
                }
                return;
            }
            Decision::Join(original) => (original, Verdict::Join),
            Decision::Replay { original, .. } => (original, Verdict::Replay),
            Decision::Warn(reason, ref originals) => {
                // It is in doubt only because observing forwarded the cancellation.
                let how = self.state.operation(originals[0]).and_then(Operation::gave_up);
                let would_have_finished = reason == WarnReason::InDoubt
                    && matches!(how, Some(GiveUp::TimedOut | GiveUp::Disconnected));
                (originals[0], if would_have_finished { Verdict::Replay } else { Verdict::Warn })
            }
        };
        self.emit(Event::Observed { op, original, verdict });
    }

    pub(super) fn replay(&mut self, retry: OpNumber, original: OpNumber, receipt: &str) {
        let Some(waiter) = self.take_waiter(retry) else { return };
        let Some(earlier) = self.state.operation(original) else { return };
        let notice = notices::replay(self.id(original), earlier, self.now);
        let mark = notices::replay_mark(self.id(original), earlier);
        // A result that is not an object has no room for either.
        let line =
            answer::replay(receipt, &waiter.id, waiter.era, &mark, &notice).unwrap_or_else(|| {
                let id = json::find(receipt, &["id"]).map(|id| (id, &*waiter.id));
                json::splice(receipt, &mut Vec::from_iter(id))
            });
        let response = self.record_own_answer(retry, &line);
        self.emit(Event::Replayed { op: retry, original, response });
        self.remove_call(retry);
        self.settle_waiter(retry, waiter, Some(line));
    }

    pub(super) fn warn(&mut self, retry: OpNumber, reason: WarnReason, originals: Vec<OpNumber>) {
        let Some(waiter) = self.take_waiter(retry) else { return };
        let Some(earlier) = self.state.operation(originals[0]) else { return };
        let quotes = matches!(reason, WarnReason::Overtaken | WarnReason::Unusable);
        let result = quotes.then(|| self.gist_of(earlier)).flatten();
        let words =
            notices::warning(reason, self.id(earlier.number), earlier, result.as_deref(), self.now);
        let line = self.error_for(retry, &waiter, &words);
        let response = self.record_own_answer(retry, &line);
        self.emit(Event::Warned { op: retry, originals, reason, response });
        self.remove_call(retry);
        self.settle_waiter(retry, waiter, Some(line));
    }

    /// As stored, with names for secrets: a quotation is cut and escaped anew, and a secret
    /// would not be recognised in it.
    fn gist_of(&self, op: &Operation) -> Option<String> {
        Some(mcp::gist(&self.recording.stored(op.number, op.receipt()?)?))
    }

    /// Adds to a tool's result the receipts that a person has asked to hand to this agent.
    pub(super) fn add_asked_replays(&mut self, op: OpNumber, mut line: String) -> String {
        let Some(carrier) = self.state.operation(op) else { return line };
        let asker = Asker::of(carrier);
        let Some(window) = self.clients.get(&carrier.client).map(|c| c.settings.retry_window)
        else {
            return line;
        };
        let is_due = |earlier: &&Operation| {
            earlier.history().replay_asked.is_some_and(|asked| self.now.since(asked) <= window)
                && self.stranger(asker, earlier).is_none()
        };
        let mut noticed = Vec::new();
        for earlier in self.state.inviting_retry().filter(is_due) {
            let request =
                self.recording.stored(earlier.number, earlier.request).unwrap_or_default();
            let notice = self.gist_of(earlier).map(|result| {
                notices::handed_over(self.id(earlier.number), earlier, &request, &result, self.now)
            });
            if let Some(longer) = notice.and_then(|notice| answer::with_notice(&line, &notice)) {
                line = longer;
                noticed.push(earlier.number);
            }
        }
        if !noticed.is_empty() {
            self.record_own_answer(op, &line);
        }
        noticed.into_iter().for_each(|original| self.emit(Event::Noticed { op, original }));
        line
    }
}
