//! JSON Lines: for each operation, what `show --json` prints.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::{Payloads, Sink};
use crate::report::mask::Secrets;
use crate::report::status::OpJson;
use crate::report::story;
use crate::state::{Operation, Server};
use crate::sys::clock::Time;

#[derive(Serialize)]
struct Told<'a> {
    #[serde(flatten)]
    fields: OpJson<'a>,
    story: Vec<Sentence>,
}

#[derive(Serialize)]
struct Sentence {
    at: Time,
    text: String,
}

pub struct Lines<W> {
    out: W,
    payloads: Payloads,
}

impl<W: Write> Lines<W> {
    pub fn new(out: W) -> Lines<W> {
        Lines { out, payloads: Payloads::default() }
    }
}

impl<W: Write> Sink for Lines<W> {
    fn takes_updates(&self) -> bool {
        true
    }

    fn send(&mut self, server: &Server, op: &Operation, now: Time) -> Result<()> {
        let story = story::tell(server, op).into_iter();
        let story = story.map(|told| Sentence { at: told.at, text: told.text }).collect();
        let told = Told { fields: OpJson::new(server, op, now), story };
        let head = Secrets::Masked.json(&serde_json::to_string(&told)?);
        let [request, response] = [Some(op.request), op.response]
            .map(|span| self.payloads.masked(server, op, span).unwrap_or_else(|| "null".into()));
        let members = &head[..head.len() - 1];
        Ok(writeln!(self.out, r#"{members},"request":{request},"response":{response}}}"#)?)
    }

    fn flush(&mut self) -> Result<()> {
        self.payloads = Payloads::default();
        Ok(self.out.flush()?)
    }
}
