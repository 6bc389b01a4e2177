//! The lines of a healthy call, written and read without serde, which would take most of the time
//! that such a call costs. They are exactly what serde makes of the same values.

use compact_str::CompactString;

use super::lane::Record;
use super::{Entry, Event, Party, Span};
use crate::sys::clock::Time;
use crate::wire::mcp::Outcome;

/// Whether JSON has it between quotes as it is.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\')
}

struct Pen<'a>(&'a mut Vec<u8>);

impl Pen<'_> {
    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    #[inline(always)]
    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        match number.into() {
            digit @ ..10 => self.0.push(b'0' + digit as u8),
            number => self.digits(number),
        }
        self
    }

    fn digits(&mut self, number: u64) {
        self.text(itoa::Buffer::new().format(number));
    }

    fn span(&mut self, Span(offset, length): Span) {
        self.text("[").number(offset).text(",").number(length).text("]}}");
    }
}

/// Writes nothing unless the event is routine.
pub(super) fn write_entry(Entry { at, event }: &Entry, out: &mut Vec<u8>) -> Option<()> {
    let mut pen = Pen(out);
    match event {
        Event::Began {
            op,
            client,
            method,
            tool: Some(tool),
            conversation,
            side_effects,
            queued: false,
            by_operator: false,
            request,
        } if is_plain(method) && is_plain(tool) && conversation.as_deref().is_none_or(is_plain) => {
            pen.text(r#"{"at":"#).number(at.0).text(r#","began":{"op":"#).number(op.0);
            pen.text(r#","client":"#).number(client.0).text(r#","method":""#).text(method);
            pen.text(r#"","tool":""#).text(tool);
            if let Some(conversation) = conversation {
                pen.text(r#"","conversation":""#).text(conversation);
            }
            match side_effects {
                true => pen.text(r#"","side_effects":true,"request":"#).span(*request),
                false => pen.text(r#"","side_effects":false,"request":"#).span(*request),
            }
        }
        Event::Delivered { op, outcome: Outcome::Ok, response } => {
            pen.text(r#"{"at":"#).number(at.0).text(r#","delivered":{"op":"#).number(op.0);
            pen.text(r#","outcome":"ok","response":"#).span(*response);
        }
        _ => return None,
    }
    Some(())
}

/// All but the closing brace, and nothing unless the record is routine.
pub(super) fn write_head(record: &Record<'_>, out: &mut Vec<u8>) -> Option<()> {
    let Record {
        at, from, to: None, link, op, sent_as, withheld: None, redacted, text: None, ..
    } = record
    else {
        return None;
    };
    let from = match from {
        Party::Client if redacted.is_empty() => r#","from":"client","link":"#,
        Party::Server if redacted.is_empty() => r#","from":"server","link":"#,
        _ => return None,
    };
    let mut pen = Pen(out);
    pen.text(r#"{"at":"#).number(at.0).text(from).number(link.0);
    if let Some(op) = op {
        pen.text(r#","op":"#).number(op.0);
    }
    if let Some(upstream) = sent_as {
        pen.text(r#","sent_as":"#).number(*upstream);
    }
    Some(())
}

struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    #[inline(always)]
    fn after(&mut self, text: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(text.as_bytes())?;
        Some(self)
    }

    /// Of at most 19 digits, which cannot overflow.
    #[inline]
    fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut number, mut count) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(count).filter(|_| count < 19) {
            (number, count) = (number * 10 + u64::from(digit - b'0'), count + 1);
        }
        (count == 1 || count > 1 && self.0[0] != b'0').then_some(())?;
        self.0 = &self.0[count..];
        number.try_into().ok()
    }

    fn word(&mut self) -> Option<CompactString> {
        let (word, rest) = self.0.split_at(self.0.iter().position(|byte| *byte == b'"')?);
        self.0 = rest;
        str::from_utf8(word).ok().filter(|word| is_plain(word)).map(CompactString::new)
    }

    fn span(&mut self) -> Option<Span> {
        let span = Span(self.after("[")?.number()?, self.after(",")?.number()?);
        (self.0 == b"]}}").then_some(span)
    }
}

/// Only what [`write_entry`] writes.
pub(super) fn read_entry(line: &[u8]) -> Option<Entry> {
    let rest = &mut Rest(line);
    let at = Time(rest.after(r#"{"at":"#)?.number()?);
    if let Some(rest) = rest.after(r#","delivered":{"op":"#) {
        let op = rest.number()?;
        let response = rest.after(r#","outcome":"ok","response":"#)?.span()?;
        return Some(Entry { at, event: Event::Delivered { op, outcome: Outcome::Ok, response } });
    }
    let event = Event::Began {
        op: rest.after(r#","began":{"op":"#)?.number()?,
        client: rest.after(r#","client":"#)?.number()?,
        method: rest.after(r#","method":""#)?.word()?,
        tool: Some(rest.after(r#"","tool":""#)?.word()?),
        conversation: match rest.after(r#"","conversation":""#) {
            Some(rest) => Some(rest.word()?),
            None => None,
        },
        side_effects: match rest.after(r#"","side_effects":"#)?.after("true") {
            Some(_) => true,
            None => rest.after("false").map(|_| false)?,
        },
        queued: false,
        by_operator: false,
        request: rest.after(r#","request":"#)?.span()?,
    };
    Some(Entry { at, event })
}
