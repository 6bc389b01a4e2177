//! One operation in full: its story, its request and its response.

use std::io::Write;

use anyhow::Result;

use super::mask::Secrets;
use super::status::OpJson;
use super::story;
use crate::journal::Span;
use crate::state::{Operation, Server};
use crate::sys::clock::Time;
use crate::text;
use crate::wire::json::{self, Object};

/// A message as JSON, or a line that is not one as a JSON string.
fn message(server: &Server, op: &Operation, span: Span, secrets: Secrets) -> Result<String> {
    let stored = server.payload(op, span)?;
    Ok(secrets.json(&if Object::parse(&stored).is_some() { stored } else { json::quote(&stored) }))
}

pub fn json(out: &mut impl Write, server: &Server, op: &Operation, secrets: Secrets) -> Result<()> {
    let sentence = |s: story::Sentence| serde_json::json!({ "at": s.at, "text": s.text });
    let story: Vec<_> = story::tell(server, op).into_iter().map(sentence).collect();
    let fields = secrets.json(&serde_json::to_string(&OpJson::new(server, op, Time::now()))?);
    let mut object = Object::parse(&fields).unwrap_or_default();
    object.set("story", secrets.json(&serde_json::to_string(&story)?));
    for (key, span) in [("request", Some(op.request)), ("response", op.response)] {
        object.set(
            key,
            span.and_then(|span| message(server, op, span, secrets).ok()).unwrap_or("null".into()),
        );
    }
    Ok(writeln!(out, "{object}")?)
}

pub fn text(out: &mut impl Write, server: &Server, op: &Operation, secrets: Secrets) -> Result<()> {
    let (id, state, definition) = (server.id(op), op.state.word(), &server.state.definition);
    let heading =
        format!("{id}  {state}  {} {}", op.title(), super::summary::place(server, &definition.cwd));
    writeln!(out, "{}\n", text::printable(&heading))?;
    for sentence in story::tell(server, op) {
        let at = sentence.at.local("%F %H:%M:%S%.3f");
        writeln!(out, "{at}  {}", secrets.line(&sentence.text, 2_000))?;
    }
    if let Some(outlook) = story::outlook(server, op, Time::now()) {
        writeln!(out, "\n{outlook}")?;
    }
    for (title, span) in [("Request", Some(op.request)), ("Response", op.response)] {
        match span.map(|span| message(server, op, span, secrets)) {
            Some(Ok(message)) => writeln!(out, "\n{title}\n{}", json::pretty(&message))?,
            Some(Err(cause)) => writeln!(out, "\n{title}: {cause:#}")?,
            None => {}
        }
    }
    Ok(())
}
