//! Pruning one server: copy out what is needed, say so, and only then remove the files.

use std::io;

use super::marks::credible;
use super::sieve::Sieve;
use super::wanted::{Room, Wanted};
use crate::journal::{Entry, Event, Kept, Lane, Pruning, Segments, Span, Tail, time_of};
use crate::state::State;
use crate::state::checkpoint::{self, Forgetter};
use crate::sys::clock::Time;
use crate::sys::files;
use crate::sys::home::ServerFolder;

/// There the files have to go first, and this much of them can wait in memory.
const HELD_ON_A_FULL_DISK: usize = 256 << 20;

pub struct Cut {
    /// Sealed lines from before this time go, unless they are needed.
    pub before: Time,
    pub now: Time,
    /// Threads and carriers that have not changed since then are not needed.
    pub expiry: Time,
    pub room: Room,
    /// See [`Segments::trim`].
    pub worthwhile: u64,
}

impl Cut {
    pub fn make(&self, folder: &ServerFolder) -> io::Result<()> {
        let [lane, journal] = Segments::both(folder);
        let (mut state, mut sieve) = (State::default(), Sieve::default());
        let mut forgetter = Forgetter::default();
        let journal_end =
            self.read_up_to_cut(&journal, Tail::journal(folder, 0), |span, line| {
                let Some(entry) = Entry::parse(line) else { return };
                state.apply(&entry);
                forgetter.tend(&mut state, Wanted::needing_person);
                sieve.survey(&state, span, line, entry.event);
            })?;
        if journal_end.until == 0 {
            return Ok(());
        }
        let lane_start = Kept::open(&lane)?.map_or(0, |kept| kept.pruning.until);
        let lane_end = self.read_up_to_cut(&lane, Tail::lane(folder, lane_start), |_, _| {})?;

        let latest = checkpoint::restore(folder)?;
        sieve.want(Wanted::choose(&state, &latest, self.now, self.room));
        self.read_up_to(journal_end.until, Tail::journal(folder, 0), |span, line| {
            Entry::parse(line).into_iter().for_each(|entry| sieve.sift(span, line, entry.event));
        })?;
        let mut kept = sieve.finish(&state, folder.tag, self.expiry);

        let (last_op, last_client, last_link) = (state.last_op, state.last_client, state.last_link);
        let event = Event::Pruned { last_op, last_client, last_link, kept: kept.operations };
        let pruned = serde_json::to_vec(&Entry { at: journal_end.at, event })?;
        kept.lines.insert(0, (Span(0, pruned.len() as u32), pruned));
        let mut reader = Lane::of(folder);
        kept.payloads.retain(|span| span.offset() < lane_end.until && reader.line(*span).is_ok());

        let write = |payload: &mut dyn FnMut(usize, Span) -> io::Result<Vec<u8>>| {
            Kept::write(&lane, lane_end, kept.payloads.clone(), payload)?;
            let spans = kept.lines.iter().map(|(span, _)| *span).collect();
            Kept::write(&journal, journal_end, spans, |place, _| Ok(kept.lines[place].1.clone()))
        };
        let mut read = |_, span| reader.line(span).map_err(io::Error::other);
        let size: usize = kept.payloads.iter().map(|span| span.length()).sum();
        match write(&mut read) {
            Err(error) if files::is_full(&error) && size <= HELD_ON_A_FULL_DISK => {
                let held: io::Result<Vec<_>> =
                    kept.payloads.iter().map(|span| read(0, *span)).collect();
                let held = held?;
                // An open file keeps its room.
                drop(reader);
                lane.trim(lane_end.until, u64::MAX)?;
                write(&mut |place, _| Ok(held[place].clone()))?;
            }
            written => written?,
        }
        // That of a server which has been pruned to its end holds only what is gone.
        if latest.last_event < journal_end.at && !folder.has_keeper() {
            let _ = files::remove(&folder.checkpoint());
        }
        lane.trim(lane_end.until, self.worthwhile)?;
        journal.trim(journal_end.until, self.worthwhile)
    }

    /// Gives the lines before the cut, those that were kept last time among them.
    fn read_up_to_cut(
        &self,
        log: &Segments,
        mut tail: Tail,
        mut each: impl FnMut(Span, &[u8]),
    ) -> io::Result<Pruning> {
        let last = Kept::open(log)?.map(|kept| kept.pruning).unwrap_or_default();
        let sealed_end = log.live()?.map_or_else(|| log.end(), |live| Ok(live.start))?;
        let mut cut = None;
        while cut.is_none()
            && sealed_end > 0
            && tail.advance(|line| {
                let is_recent =
                    time_of(line.bytes).is_some_and(|at| credible(at, self.now) >= self.before);
                let offset = line.span.offset();
                if cut.is_some() || offset >= last.until && (is_recent || offset >= sealed_end) {
                    cut.get_or_insert(offset);
                } else {
                    each(line.span, line.bytes);
                }
            })?
        {}
        let until = cut.map_or(sealed_end, |cut| cut.min(sealed_end));
        Ok(Pruning {
            until,
            at: credible(last.at, self.now).max(self.before),
            round: last.round + 1,
        })
    }

    fn read_up_to(
        &self,
        end: u64,
        mut tail: Tail,
        mut each: impl FnMut(Span, &[u8]),
    ) -> io::Result<()> {
        let mut is_past = false;
        while !is_past
            && tail.advance(|line| {
                is_past |= line.span.offset() >= end;
                if !is_past {
                    each(line.span, line.bytes);
                }
            })?
        {}
        Ok(())
    }
}
