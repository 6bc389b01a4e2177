//! Writing a recording that no keeper made: one plain lane and one plain journal.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use anyhow::Result;

use crate::journal::{Entry, Event, Span};
use crate::sys::clock::Time;

const LANE_HEADER: &[u8] = br#"{"lanewatch":"lane","format":1}"#;
const JOURNAL_HEADER: &[u8] = br#"{"lanewatch":"journal","format":1}"#;

pub struct Writer {
    lane: BufWriter<File>,
    lane_size: u64,
    journal: BufWriter<File>,
}

impl Writer {
    pub fn new(lane: File, journal: File) -> Result<Writer> {
        let (lane, journal) = (BufWriter::new(lane), BufWriter::new(journal));
        let mut writer = Writer { lane, lane_size: 0, journal };
        writer.lane_line(LANE_HEADER)?;
        writer.journal_line(JOURNAL_HEADER)?;
        Ok(writer)
    }

    pub fn lane_line(&mut self, line: &[u8]) -> Result<Span> {
        let span = Span(self.lane_size, line.len().try_into()?);
        write_line(&mut self.lane, line)?;
        self.lane_size = span.end();
        Ok(span)
    }

    pub fn journal_line(&mut self, line: &[u8]) -> Result<()> {
        Ok(write_line(&mut self.journal, line)?)
    }

    pub fn event(&mut self, at: Time, event: Event) -> Result<()> {
        self.journal_line(&serde_json::to_vec(&Entry { at, event })?)
    }

    /// Stands for a line that could not be read, so that readers still report the damage.
    pub fn unreadable(&mut self) -> Result<()> {
        self.journal_line(br#"{"unreadable":{}}"#)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.lane.flush()?;
        Ok(self.journal.flush()?)
    }
}

pub(super) fn write_line(out: &mut impl Write, line: &[u8]) -> io::Result<()> {
    out.write_all(line)?;
    out.write_all(b"\n")
}
