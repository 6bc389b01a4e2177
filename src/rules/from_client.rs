//! What a client writes: requests, notifications, answers to the server's questions, and damage.

use super::calls::Call;
use super::clients::{BatchId, Waiter};
use super::timers::Timer;
use super::{Effect, Engine};
use crate::journal::lane::Record;
use crate::journal::{ClientId, Event, LinkId, Medium, OpNumber, Party, Span};
use crate::sys::clock::Time;
use crate::wire::lines::{Damage, Line};
use crate::wire::mcp::{self, MethodKind};
use crate::wire::message::{Malformed, Message, Notification, Request, Response};
use crate::wire::{answer, json};

/// Requests that one client may have open at once.
const MOST_OPEN: usize = 100_000;

/// Where a message came from.
#[derive(Clone, Copy)]
struct Source {
    client: ClientId,
    link: LinkId,
    batch: Option<BatchId>,
}

impl<M: Medium> Engine<M> {
    pub fn client_line(&mut self, now: Time, id: ClientId, line: Line<'_>) {
        self.now = now;
        let Some(client) = self.clients.get_mut(&id) else { return };
        let source = Source { client: id, link: client.link, batch: None };
        if line.is_blank() {
            return;
        }
        let Some(members) = line.batch() else { return self.client_message(source, line) };
        let batch = client.open_batch();
        for member in members {
            self.client_message(Source { batch: Some(batch), ..source }, member);
        }
        self.count_down_batch(id, batch);
    }

    fn client_message(&mut self, source: Source, line: Line<'_>) {
        match line.message() {
            Ok(Message::Request(request)) => self.client_request(source, &request),
            Ok(Message::Notification(note)) if note.method == mcp::CANCELLED => {
                self.client_cancelled(source.client, &note);
            }
            Ok(Message::Notification(note)) => self.client_notification(source.link, &note),
            Ok(Message::Response(response)) => self.client_response(source.link, &response),
            Err(damage) => self.damaged_client_line(source, &damage),
        }
    }

    fn client_request(&mut self, source: Source, request: &Request<'_>) {
        let Source { client, link, .. } = source;
        self.identify(client, request);
        let op = self.state.last_op.next();
        let tool = request.tool();
        let decision = self.judge(client, request, tool.as_deref());
        let overloaded = self.clients[&client].waiting.len() >= MOST_OPEN;
        let runs = !overloaded && (decision.runs() || self.clients[&client].settings.observes());
        if runs {
            self.prepare_link(link, request);
        }
        let sent_as = (runs && self.links[&link].is_open()).then(|| self.upstream_id(link));
        let record = Record { sent_as, ..Record::new(Party::Client, link).about(op) };
        let span = self.record(record, request.line);
        self.begin(op, client, request, tool, span, sent_as.is_none());
        self.await_answer(op, source, request);
        if overloaded {
            return self.refuse(op, &format!("this client already has {MOST_OPEN} requests open"));
        }
        if !runs {
            return self.answer_retry(op, decision);
        }
        self.note_repeat(op, &decision);
        match sent_as {
            Some(upstream) => self.send(op, upstream, request),
            None => self.enqueue_request(op, request.line),
        }
    }

    pub(super) fn begin(
        &mut self,
        op: OpNumber,
        client: ClientId,
        request: &Request<'_>,
        tool: Option<String>,
        span: Span,
        queued: bool,
    ) {
        let quote = |text: &str| self.recording.quote(text);
        self.emit(Event::Began {
            op,
            client,
            method: quote(&request.method),
            side_effects: self.has_side_effects(client, &request.method, tool.as_deref()),
            tool: tool.as_deref().map(quote),
            conversation: request.conversation().as_deref().map(quote),
            queued,
            request: span,
        });
        self.calls.insert(op, Call::new(self.clients[&client].link));
    }

    fn await_answer(&mut self, op: OpNumber, source: Source, request: &Request<'_>) {
        let waiter = Waiter {
            client: source.client,
            id: request.id.into(),
            progress_token: request.params.meta.progress_token.map(|token| token.get().into()),
            era: request.era(),
            batch: source.batch,
        };
        self.add_waiter(op, &waiter);
        self.calls.entry(op).and_modify(|call| call.waiter = Some(waiter));
        // Agents time tool calls. A handshake or a subscription has limits of its own.
        if let Some(timeout) = self.clients[&source.client].settings.client_timeout
            && mcp::kind(&request.method) != MethodKind::Housekeeping
        {
            self.timers.set(Timer::ClientTimeout(op), self.now + timeout);
        }
    }

    fn client_notification(&mut self, link: LinkId, note: &Notification<'_>) {
        let accepted = self.links[&link].accepts_notifications();
        let record = Record::new(Party::Client, link);
        self.record(record.withheld((!accepted).then_some("the server is not running")), note.line);
        if accepted {
            self.enqueue_notification(link, note.line);
        }
    }

    /// Goes past any queue: the server may need it to answer what the queue is waiting for.
    fn client_response(&mut self, link: LinkId, response: &Response<'_>) {
        let question = response.id.and_then(|id| Some((id, self.take_question(link, id)?)));
        let withheld = question.is_none().then_some("the server is not waiting for it");
        self.record(Record::new(Party::Client, link).withheld(withheld), response.line);
        if let Some((ours, theirs)) = question {
            let line = json::splice(response.line, &mut [(ours, &theirs)]);
            self.effects.push(Effect::ToServer { link, line, request: None });
        }
    }

    /// Fails the one request or question that the line belongs to.
    fn damaged_client_line(&mut self, source: Source, damage: &Damage<'_>) {
        let Source { client, link, batch } = source;
        let fault = damage.to_string();
        let record = Record::new(Party::Client, link).withheld(&*fault);
        match Message::parse(&damage.outline) {
            Ok(Message::Request(request)) => {
                let op = self.state.last_op.next();
                let span = self.record_text(record.about(op), damage.evidence());
                self.begin(op, client, &request, None, span, true);
                self.await_answer(op, source, &request);
                self.refuse(op, &format!("the request is {fault}"));
            }
            Ok(Message::Response(Response { id: Some(id), .. })) => {
                self.record_text(record, damage.evidence());
                if let Some(id) = self.take_question(link, id) {
                    let text = format!("lanewatch: the client's answer is {fault}");
                    self.say_to_server(link, None, answer::error(&id, answer::PROXY_ERROR, &text));
                }
            }
            Ok(_) => _ = self.record_text(record, damage.evidence()),
            Err(_) => {
                self.record_text(record, damage.evidence());
                let (code, id) = match damage.fault {
                    Malformed::NotJsonRpc => {
                        (answer::INVALID_REQUEST, json::find(&damage.outline, &["id"]))
                    }
                    _ => (answer::PARSE_ERROR, None),
                };
                let text = format!("lanewatch: the line is {fault}");
                let line = answer::error(id.unwrap_or("null"), code, &text);
                self.record(Record::ours(Party::Client, link), &line);
                self.pass_to_client(client, batch, line);
            }
        }
    }
}
