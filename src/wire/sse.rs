//! Reading server-sent events, in bounded memory.

use std::time::Duration;

use super::lines::{Line, Splitter};
use super::outline::Outline;

/// A message, or what is known of one that was too large to keep.
#[derive(Debug, PartialEq, Eq)]
pub enum Payload {
    Whole(Vec<u8>),
    Oversized(u64, Outline),
}

impl Default for Payload {
    fn default() -> Payload {
        Payload::Whole(Vec::new())
    }
}

impl Payload {
    pub fn extend(&mut self, bytes: &[u8], limit: usize) {
        match self {
            Payload::Whole(whole) if whole.len() + bytes.len() <= limit => {
                whole.extend_from_slice(bytes)
            }
            _ => self.overflow(bytes.len() as u64, bytes),
        }
    }

    fn overflow(&mut self, more: u64, bytes: &[u8]) {
        if let Payload::Whole(whole) = self {
            let mut outline = Outline::default();
            outline.feed(whole);
            *self = Payload::Oversized(whole.len() as u64, outline);
        }
        if let Payload::Oversized(size, outline) = self {
            *size += more;
            outline.feed(bytes);
        }
    }

    /// Makes a pretty-printed message one line. Within valid JSON a line break is only white space.
    pub fn flatten(mut self) -> Payload {
        if let Payload::Whole(whole) = &mut self
            && memchr::memchr2(b'\n', b'\r', whole).is_some()
        {
            whole
                .iter_mut()
                .filter(|byte| matches!(byte, b'\n' | b'\r'))
                .for_each(|byte| *byte = b' ');
        }
        self
    }

    pub fn line(&self) -> Line<'_> {
        match self {
            Payload::Whole(whole) => Line::Whole(whole),
            Payload::Oversized(size, outline) => {
                Line::Oversized { size: *size, outline: outline.clone().finish() }
            }
        }
    }
}

pub struct EventReader {
    lines: Splitter,
    limit: usize,
    data: Payload,
    is_message: bool,
    id: Option<String>,
    /// Of the last whole event, to resume from.
    pub last_id: Option<String>,
    pub retry: Option<Duration>,
}

impl EventReader {
    pub fn new(limit: usize) -> EventReader {
        let lines = Splitter::new(limit + "data: \r".len());
        EventReader {
            lines,
            limit,
            data: Payload::default(),
            is_message: true,
            id: None,
            last_id: None,
            retry: None,
        }
    }

    /// Drops an event that a broken connection has left unfinished.
    pub fn restart(&mut self) {
        *self = EventReader {
            last_id: self.last_id.take(),
            retry: self.retry,
            ..EventReader::new(self.limit)
        };
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Payload> {
        let mut messages = Vec::new();
        self.lines.feed(bytes, |line| {
            let line = match line {
                Line::Whole(line) => line.strip_suffix(b"\r").unwrap_or(line),
                Line::Oversized { size, outline } => {
                    return self
                        .data
                        .overflow(size, outline.trim_start_matches("data:").trim().as_bytes());
                }
            };
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
            let value = value.get(1..).unwrap_or_default().trim_ascii_start();
            match field {
                b"" if line.is_empty() => {
                    self.last_id =
                        self.id.take().or(self.last_id.take()).filter(|id| !id.is_empty());
                    let data = std::mem::take(&mut self.data);
                    if std::mem::replace(&mut self.is_message, true) && !data.line().is_blank() {
                        messages.push(data.flatten());
                    }
                }
                b"data" => self.data.extend(value, self.limit),
                b"event" => self.is_message = matches!(value, b"" | b"message"),
                b"id" => {
                    self.id =
                        str::from_utf8(value).ok().filter(|id| id.len() <= 1024).map(str::to_owned)
                }
                b"retry" => {
                    let millis = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                    self.retry = millis.map(Duration::from_millis).or(self.retry);
                }
                _ => {}
            }
        });
        messages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_do_not_depend_on_how_the_stream_is_cut() {
        let big = format!(r#"{{"result":{{"a":"{}"}},"id":7}}"#, "x".repeat(100));
        let stream = format!(
            ": hi\n\nid: 1\nretry: 50\ndata:\n\nevent: ping\ndata: no\n\nevent: message\r\ndata: {{\"a\":\r\ndata: 1}}\r\n\r\ndata: {big}\n\nid: 2\ndata: torn"
        );
        for cut in 1..stream.len() {
            let mut reader = EventReader::new(40);
            let messages: Vec<_> =
                stream.as_bytes().chunks(cut).flat_map(|piece| reader.feed(piece)).collect();
            let [small, large] = &messages[..] else { panic!("{messages:?}") };
            assert_eq!(small.line(), Line::Whole(br#"{"a":1}"#));
            assert!(
                matches!(large.line(), Line::Oversized { outline, .. } if outline == r#"{"result":{},"id":7}"#)
            );
            assert_eq!(
                (reader.last_id.as_deref(), reader.retry),
                (Some("1"), Some(Duration::from_millis(50)))
            );
        }
    }
}
