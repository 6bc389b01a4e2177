//! An append-only file of lines, written a batch at a time.

use std::fs::File;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::Span;
use crate::sys::files;
use crate::sys::home::FORMAT;

/// While the disk refuses writes, this much waits in memory. Lines beyond it are dropped.
const MOST_UNWRITTEN: usize = 64 << 20;
/// A buffer that one large message has grown is given back.
const KEPT_CAPACITY: usize = 2 << 20;

/// What a log is kept on: a file, or memory in tests.
pub trait Medium {
    fn size(&self) -> io::Result<u64>;
    fn append(&mut self, bytes: &[u8]) -> io::Result<usize>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl Medium for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write(bytes)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        files::read_exact_at(self, buffer, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Each file's first line.
#[derive(Serialize, Deserialize)]
pub(super) struct Header<'a> {
    lanewatch: &'a str,
    format: u32,
}

impl Header<'_> {
    /// Whether the line is a header. One of a later format is an error.
    pub(super) fn check(line: &[u8]) -> io::Result<bool> {
        match serde_json::from_slice::<Header<'_>>(line) {
            Ok(Header { lanewatch, format }) if format > FORMAT => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!(
                    "the {lanewatch} has format {format}, and this lanewatch reads up to {FORMAT}; \
                 upgrade lanewatch"
                ),
            )),
            header => Ok(header.is_ok()),
        }
    }
}

pub(super) struct Log<M> {
    medium: M,
    written: u64,
    unwritten: Vec<u8>,
    failing: bool,
    pub(super) dropped: u64,
}

impl<M: Medium> Log<M> {
    /// Ends a line that a crash has torn, so that it stands alone.
    pub(super) fn open(medium: M, kind: &str) -> io::Result<Log<M>> {
        let written = medium.size()?;
        let mut log = Log { medium, written, unwritten: Vec::new(), failing: false, dropped: 0 };
        if written == 0 {
            let header = Header { lanewatch: kind, format: FORMAT };
            serde_json::to_writer(&mut log.unwritten, &header)?;
        } else {
            let start = log.read(Span(0, written.min(256) as u32))?;
            Header::check(start.split(|byte| *byte == b'\n').next().unwrap_or_default())?;
        }
        if written == 0 || log.read(Span(written - 1, 1))? != b"\n" {
            log.unwritten.push(b'\n');
        }
        log.commit(false)?;
        Ok(log)
    }

    /// Adds a line to the batch. Its place is known before it is written, and holds even if the
    /// write has to be tried again. A dropped line's span is empty.
    pub(super) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = self.unwritten.len();
        if self.failing && start > MOST_UNWRITTEN {
            self.dropped += 1;
            return Span::default();
        }
        write(&mut self.unwritten);
        let length = u32::try_from(self.unwritten.len() - start).unwrap_or(0);
        self.unwritten.push(b'\n');
        Span(self.written + start as u64, length)
    }

    pub(super) fn commit(&mut self, sync: bool) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        self.failing = true;
        while !self.unwritten.is_empty() {
            let count = match self.medium.append(&self.unwritten) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                count => count?,
            };
            self.written += count as u64;
            self.unwritten.drain(..count);
        }
        self.unwritten.shrink_to(KEPT_CAPACITY);
        self.failing = false;
        if sync { self.medium.sync() } else { Ok(()) }
    }

    /// For a log that cannot be committed because the one it points into could not be.
    pub(super) fn hold_back(&mut self) {
        self.failing = true;
    }

    /// The file's size, once everything pushed is in it.
    pub(super) fn committed_size(&self) -> Option<u64> {
        self.unwritten.is_empty().then_some(self.written)
    }

    pub(super) fn read(&self, span: Span) -> io::Result<Vec<u8>> {
        let end = span.offset().saturating_add(span.length() as u64);
        if end > self.written + self.unwritten.len() as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut line = vec![0; (end.min(self.written).saturating_sub(span.offset())) as usize];
        self.medium.read_at(&mut line, span.offset().min(self.written))?;
        let in_memory = |offset: u64| offset.saturating_sub(self.written) as usize;
        line.extend_from_slice(&self.unwritten[in_memory(span.offset())..in_memory(end)]);
        Ok(line)
    }
}
