//! The keeper's state saved beside its journal, so that starting costs no time for history.
//!
//! A checkpoint is only a shortcut. One that is missing, torn or from another release is passed
//! over, and the journal is folded from its start.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::State;
use crate::journal::lane::Record;
use crate::journal::{Entry, OpNumber, Party, Span, Tail};
use crate::sys::files;
use crate::sys::home::{FORMAT, ServerFolder};
use crate::wire::mcp::Outcome;
use crate::wire::message::Message;

/// Operations that a fold from the start gathers before it forgets the settled ones.
const FORGET_EVERY: usize = 50_000;

#[derive(Serialize, Deserialize)]
struct Checkpoint<'a> {
    format: u32,
    release: Cow<'a, str>,
    journal_size: u64,
    state: Cow<'a, State>,
}

pub fn save(folder: &ServerFolder, state: &State, journal_size: u64) -> io::Result<()> {
    let (release, state) = (crate::VERSION.into(), Cow::Borrowed(state));
    let checkpoint = Checkpoint { format: FORMAT, release, journal_size, state };
    files::replace(&folder.checkpoint(), &serde_json::to_vec(&checkpoint)?)
}

/// The state at the journal's end.
pub fn restore(folder: &ServerFolder) -> io::Result<State> {
    let journal_size = fs::metadata(folder.journal())?.len();
    let saved = fs::read(folder.checkpoint())
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Checkpoint<'_>>(&bytes).ok())
        .filter(|saved| saved.format == FORMAT && saved.release == crate::VERSION)
        .filter(|saved| saved.journal_size <= journal_size);
    match saved {
        Some(saved) => fold(folder, saved.state.into_owned(), saved.journal_size, None),
        None => fold(folder, State::default(), 0, None),
    }
}

/// What a keeper that died between its two writes left in the lane alone.
#[derive(Debug, Default)]
pub struct LaneTail {
    pub last_op: OpNumber,
    pub responses: Vec<(OpNumber, Outcome, Span)>,
}

impl LaneTail {
    pub fn read(folder: &ServerFolder, state: &State) -> io::Result<LaneTail> {
        let mut tail = LaneTail::default();
        if state.keeper.is_none() {
            return Ok(tail);
        }
        Tail::lane(folder, state.lane_seen).read_to_end(|line| {
            let Ok(record @ Record { op: Some(op), .. }) = Record::parse(line.bytes) else {
                return;
            };
            tail.last_op = tail.last_op.max(op);
            if record.from == Party::Server
                && let Ok(Message::Response(response)) = Message::parse(record.content())
            {
                tail.responses.push((op, response.outcome(), line.span));
            }
        })?;
        Ok(tail)
    }
}

/// Folds the whole journal for the sake of one operation that the keeper has forgotten.
pub fn recall(folder: &ServerFolder, op: OpNumber) -> io::Result<State> {
    fold(folder, State::default(), 0, Some(op))
}

fn fold(
    folder: &ServerFolder,
    mut state: State,
    offset: u64,
    wanted: Option<OpNumber>,
) -> io::Result<State> {
    let mut forget_at = state.operations().len() + FORGET_EVERY;
    Tail::journal(folder, offset).read_to_end(|line| {
        let Ok(entry) = serde_json::from_slice::<Entry>(line.bytes) else { return };
        state.apply(&entry);
        if state.operations().len() >= forget_at {
            // A cancellation that crossed an answer can still turn a recent delivery into a loss.
            let recent = state.operations().iter().rev().take(FORGET_EVERY / 10);
            let kept: BTreeSet<_> = recent.map(|op| op.number).chain(wanted).collect();
            state.forget_settled(entry.at, kept);
            forget_at = state.operations().len() + FORGET_EVERY;
        }
    })?;
    Ok(state)
}
