//! What a server writes: responses, progress, notifications, questions of its own, and noise.

use std::time::Duration;

use super::Engine;
use super::links::Upstream;
use super::teardown::telling_line;
use crate::journal::lane::Record;
use crate::journal::{Event, LinkId, Medium, Party};
use crate::sys::clock::Time;
use crate::wire::lines::{Damage, Line};
use crate::wire::message::{Message, Notification, Request, Response, decode};
use crate::wire::{answer, json, mcp};

/// Every progress message is in the lane; the journal takes one this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const STDERR_LINES_KEPT: usize = 8;
/// Questions that one server may have open at once.
const MOST_QUESTIONS: usize = 10_000;

const NO_CLIENT: &str = "no client is there to answer";
const NOBODY_WAITS: &str = "nobody is waiting for it";

/// An id that lanewatch gave out. Some peers send a number back as a string.
fn own_id(json: &str) -> Option<u64> {
    json.trim_matches('"').parse().ok()
}

impl<M: Medium> Engine<M> {
    pub fn server_line(&mut self, now: Time, link: LinkId, line: Line<'_>) {
        self.now = now;
        if !self.links.contains_key(&link) {
            return;
        }
        match line.batch() {
            Some(members) if members.iter().any(|member| member.message().is_ok()) => {
                members.into_iter().for_each(|member| self.server_message(link, member));
            }
            _ => self.server_message(link, line),
        }
    }

    pub fn server_stderr(&mut self, now: Time, id: LinkId, line: Line<'_>) {
        self.now = now;
        let too_long;
        let line = match line {
            Line::Whole(line) => line.strip_suffix(b"\r").unwrap_or(line),
            Line::Oversized { size, .. } => {
                too_long = format!("(a line of {}, not kept)", crate::text::size(size));
                too_long.as_bytes()
            }
        };
        self.record_text(Record::new(Party::Stderr, id), line);
        if let Some(link) = self.links.get_mut(&id).filter(|_| !line.trim_ascii().is_empty()) {
            if link.stderr.len() == STDERR_LINES_KEPT {
                // The cause of a crash often stands above a long stack trace.
                let is_cause = telling_line(&link.stderr).is_some_and(|(index, _)| index == 0);
                link.stderr.remove(is_cause.into());
            }
            link.stderr.push(self.recording.quote(line));
        }
    }

    fn server_message(&mut self, link: LinkId, line: Line<'_>) {
        match line.message() {
            Ok(Message::Response(response)) => self.server_response(link, &response),
            Ok(Message::Request(request)) => self.server_question(link, &request),
            Ok(Message::Notification(note)) => match &*note.method {
                mcp::PROGRESS => self.server_progress(link, &note),
                mcp::CANCELLED => self.server_cancelled(link, &note),
                _ => self.server_notification(link, &note),
            },
            Err(damage) => self.damaged_server_line(link, &damage),
        }
    }

    fn upstream(&self, link: LinkId, id: &str) -> Option<Upstream> {
        self.links[&link].upstream.get(&own_id(id)?).copied()
    }

    fn server_response(&mut self, link: LinkId, response: &Response<'_>) {
        let record = Record::new(Party::Server, link);
        // An error about a request that the server could not read has no id to remap.
        let Some(id) = response.id else {
            return self.relay(record, response.line, Some(response.line.to_owned()));
        };
        match self.upstream(link, id) {
            Some(Upstream::Call(op)) => self.answered(op, id, response),
            Some(own) => {
                if !matches!(own, Upstream::Poll(_)) {
                    self.record(
                        record.withheld("it answers lanewatch's own request"),
                        response.line,
                    );
                }
                own_id(id).and_then(|id| self.link(link).upstream.remove(&id));
                match own {
                    Upstream::Greeting => self.greeted(link, response),
                    Upstream::Poll(process) => self.polled(link, process, response),
                    _ => self.own_tools_page(link, response),
                }
            }
            None => _ = self.record(record.withheld(NOBODY_WAITS), response.line),
        }
    }

    /// Records a server's line, and passes `onward` to the link's client if there are both.
    fn relay(&mut self, record: Record<'_>, line: &str, onward: Option<String>) {
        let onward = self.links[&record.link].client.zip(onward);
        self.record(record.withheld(onward.is_none().then_some(NOBODY_WAITS)), line);
        if let Some((client, line)) = onward {
            self.pass_to_client(client, None, line);
        }
    }

    fn server_notification(&mut self, link: LinkId, note: &Notification<'_>) {
        let onward = match note.params.meta.subscription {
            None => Some(note.line.to_owned()),
            Some(ours) => self
                .client_id_for(link, ours.get())
                .map(|theirs| json::splice(note.line, &mut [(ours.get(), theirs)])),
        };
        self.relay(Record::new(Party::Server, link), note.line, onward);
    }

    fn client_id_for(&self, link: LinkId, upstream: &str) -> Option<&str> {
        let Upstream::Call(op) = self.upstream(link, upstream)? else { return None };
        Some(&self.calls.get(&op)?.waiter.as_ref()?.id)
    }

    fn server_progress(&mut self, link: LinkId, note: &Notification<'_>) {
        let record = Record::new(Party::Server, link);
        let ours = note.params.progress_token.map_or("", |token| token.get());
        let with_token = |theirs: &str| json::splice(note.line, &mut [(ours, theirs)]);
        let Some(Upstream::Call(op)) = self.upstream(link, ours) else {
            let task = own_id(ours).and_then(|id| self.links[&link].task_tokens.get(&id));
            return self.relay(record, note.line, task.map(|theirs| with_token(theirs)));
        };
        let interested = [op].into_iter().chain(self.calls[&op].joiners.iter().copied());
        let onward: Vec<_> = interested
            .filter_map(|op| self.calls.get(&op)?.waiter.as_ref())
            .filter_map(|waiter| Some((waiter.client, with_token(waiter.progress_token.as_ref()?))))
            .collect();
        self.record(
            record.about(op).withheld(onward.is_empty().then_some(NOBODY_WAITS)),
            note.line,
        );
        onward.into_iter().for_each(|(client, line)| self.pass_to_client(client, None, line));

        if let Some(call) = self.calls.get_mut(&op).filter(|call| call.next_progress <= self.now)
            && let Some(done) = decode(note.params.progress)
        {
            call.next_progress = self.now + PROGRESS_INTERVAL;
            let message =
                decode::<String>(note.params.message).map(|text| self.recording.quote(text));
            self.emit(Event::Progress { op, done, total: decode(note.params.total), message });
        }
    }

    /// The server takes back a question or, in the newer era, ends a subscription.
    fn server_cancelled(&mut self, link: LinkId, note: &Notification<'_>) {
        let record = Record::new(Party::Server, link);
        let named = note.params.request_id.map_or("", |id| id.get());
        let questions = &mut self.link(link).questions;
        if let Some((ours, _)) = questions.extract_if(.., |_, theirs| &**theirs == named).next() {
            let onward = json::splice(note.line, &mut [(named, &ours.to_string())]);
            return self.relay(record, note.line, Some(onward));
        }
        let is_subscription =
            |op| self.state.operation(op).is_some_and(|op| op.subject.method == mcp::LISTEN);
        match (self.upstream(link, named), self.client_id_for(link, named)) {
            (Some(Upstream::Call(op)), Some(theirs)) if is_subscription(op) => {
                let tag = note.params.meta.subscription.map(|tag| (tag.get(), theirs));
                let mut edits: Vec<_> = [(named, theirs)].into_iter().chain(tag).collect();
                let onward = json::splice(note.line, &mut edits);
                self.relay(record.about(op), note.line, Some(onward));
                self.end_subscription(op, "the server ended the subscription");
            }
            _ => self.relay(record, note.line, None),
        }
    }

    /// Its id is replaced by one that no other generation has used, so that a late approval
    /// never answers a newer question.
    fn server_question(&mut self, id: LinkId, request: &Request<'_>) {
        let record = Record::new(Party::Server, id);
        let listening = self.links[&id].client.filter(|client| !self.clients[client].input_closed);
        let client = match listening {
            Some(client) if self.links[&id].questions.len() < MOST_QUESTIONS => client,
            _ => {
                let why = listening.map_or(NO_CLIENT, |_| "too many requests are open");
                self.record(record.withheld(why), request.line);
                return self.fail_question(id, request.id, why);
            }
        };
        let ours = self.upstream_id(id);
        self.link(id).questions.insert(ours, request.id.into());
        self.record(Record { sent_as: Some(ours), ..record }, request.line);
        let line = json::splice(request.line, &mut [(request.id, &ours.to_string())]);
        self.pass_to_client(client, None, line);
    }

    /// The server's own id for the question that the client knows under `ours`.
    pub(super) fn take_question(&mut self, link: LinkId, ours: &str) -> Option<Box<str>> {
        self.link(link).questions.remove(&own_id(ours)?)
    }

    pub(super) fn fail_questions(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        for theirs in std::mem::take(&mut link.questions).into_values() {
            self.fail_question(id, &theirs, NO_CLIENT);
        }
    }

    fn fail_question(&mut self, link: LinkId, theirs: &str, why: &str) {
        let line = answer::error(theirs, answer::PROXY_ERROR, &format!("lanewatch: {why}"));
        self.say_to_server(link, None, line);
    }

    /// Never forwarded. If it can be told which call or question it belongs to, that one fails.
    fn damaged_server_line(&mut self, link: LinkId, damage: &Damage<'_>) {
        let fault = damage.to_string();
        let outline = Message::parse(&damage.outline);
        let member = |name| json::find(&damage.outline, &[name]);
        let is_response = member("jsonrpc").is_some() && member("method").is_none();
        let op = match member("id").filter(|_| is_response).and_then(|id| self.upstream(link, id)) {
            Some(Upstream::Call(op)) => Some(op),
            Some(Upstream::Poll(process)) => {
                self.poll_failed(link, process, &format!("its output is {fault}"));
                None
            }
            _ => None,
        };
        self.record_text(
            Record::new(Party::Server, link).about(op).withheld(&*fault),
            damage.evidence(),
        );
        if let Some(op) = op {
            self.cut_off(op, &format!("the server answered, but its answer is {fault}"));
        } else if let Ok(Message::Request(request)) = outline {
            self.fail_question(link, request.id, &format!("the request is {fault}"));
        }
    }
}
