//! Copying one server's recording as it is at this moment, while its keeper may be writing it.

use std::borrow::Cow;
use std::io;

use anyhow::Result;

use super::Progress;
use super::writer::Writer;
use crate::journal::{Entry, Event, Span, Tail};
use crate::sys::clock::Time;
use crate::sys::home::ServerFolder;

/// What goes into the copy, and in which words.
pub trait Editor {
    fn lane_line<'a>(&self, line: &'a [u8]) -> Option<Cow<'a, [u8]>>;
    fn journal_line(&self, entry: &Entry) -> Option<String>;
}

pub(super) struct Whole;

impl Editor for Whole {
    fn lane_line<'a>(&self, line: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        Some(line.into())
    }

    fn journal_line(&self, entry: &Entry) -> Option<String> {
        serde_json::to_string(entry).ok()
    }
}

pub fn copy(
    folder: &ServerFolder,
    editor: &dyn Editor,
    out: &mut Writer,
    progress: Progress<'_>,
) -> Result<()> {
    // In this order, so that the journal points to nothing beyond the copied lane.
    let is_attended = folder.has_keeper();
    let mut journal = Tail::journal(folder, 0);
    journal.read_to_end(|_| {}).or_else(absent)?;
    let lane_end = Tail::lane_near_end(folder, 0).offset();

    let mut moved: Vec<(u64, Span)> = Vec::new();
    each_line(Tail::lane(folder, 0), lane_end, progress, |offset, line| {
        if let Some(line) = editor.lane_line(line) {
            moved.push((offset, out.lane_line(&line)?));
        }
        Ok(())
    })?;
    let remap = |span: &mut Span| {
        let found = moved.binary_search_by_key(&span.offset(), |(offset, _)| *offset);
        *span = found.map(|place| moved[place].1).unwrap_or_default();
    };

    let (mut is_running, mut latest) = (false, Time(0));
    each_line(Tail::journal(folder, 0), journal.offset(), progress, |_, line| {
        let Ok(mut entry) = serde_json::from_slice::<Entry>(line) else { return out.unreadable() };
        latest = entry.at;
        match &mut entry.event {
            Event::KeeperStarted { .. } => is_running = true,
            Event::KeeperStopped {} => is_running = false,
            Event::ThreadSettings { settings, .. } => match &mut settings.opening {
                Some(opening) if opening.server == folder.tag.to_string() => {
                    remap(&mut opening.request)
                }
                Some(opening) => opening.request = Span::default(),
                None => {}
            },
            event => event.span_mut().into_iter().for_each(remap),
        }
        disown_process(&mut entry.event);
        editor.journal_line(&entry).map_or(Ok(()), |line| out.journal_line(line.as_bytes()))
    })?;
    match is_attended {
        // The copy has no keeper. Unless it says so, readers take that for a crash and show the
        // open calls as cut off, and the processes as gone.
        true if is_running => out.event(latest, Event::KeeperStopped {})?,
        false if journal.unfinished().is_some() => out.unreadable()?,
        _ => {}
    }
    out.flush()
}

/// A keeper ends the server processes that it finds in its journal. Those in a copy are not its own.
pub(super) fn disown_process(event: &mut Event) {
    if let Event::Spawned { process, .. } = event {
        process.started = "elsewhere".into();
    }
}

/// The lines that begin before `end`, with their offsets.
fn each_line(
    mut tail: Tail,
    end: u64,
    progress: Progress<'_>,
    mut each: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    while tail.offset() < end {
        let (mut outcome, mut bytes) = (Ok(()), 0);
        let has_read = tail.advance(|line| {
            if outcome.is_ok() && line.span.offset() < end {
                bytes += line.bytes.len() as u64 + 1;
                outcome = each(line.span.offset(), line.bytes);
            }
        });
        outcome?;
        progress(bytes)?;
        if !has_read.or_else(absent)? {
            break;
        }
    }
    Ok(())
}

/// A file that is not there is read as an empty one.
fn absent<T: Default>(error: io::Error) -> io::Result<T> {
    if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) }
}

/// About how many bytes a copy reads.
pub fn size(folder: &ServerFolder) -> u64 {
    let files = std::fs::read_dir(&folder.path).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}
