//! Following a file of lines while its keeper appends to it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use super::Span;
use super::log::Header;
use crate::sys::files;
use crate::sys::home::ServerFolder;

const CHUNK: u64 = 256 << 10;

pub struct TailLine<'a> {
    pub span: Span,
    pub bytes: &'a [u8],
}

#[derive(Debug)]
pub struct Tail {
    /// Opened only when it has grown, so that many quiet servers cost no descriptors.
    path: PathBuf,
    /// Where the next unseen line begins.
    offset: u64,
    /// What has been read of that line.
    partial: Vec<u8>,
    /// Whether that line began before `offset`.
    mid_line: bool,
}

impl Tail {
    /// From the line that begins at `offset`.
    pub fn journal(folder: &ServerFolder, offset: u64) -> Tail {
        Tail::new(folder.journal(), offset)
    }

    /// From the line that begins at `offset`.
    pub fn lane(folder: &ServerFolder, offset: u64) -> Tail {
        Tail::new(folder.lane(), offset)
    }

    fn new(path: PathBuf, offset: u64) -> Tail {
        Tail { path, offset, partial: Vec::new(), mid_line: false }
    }

    /// Begins with the first line that lies wholly within the file's last `bytes`.
    pub fn lane_near_end(folder: &ServerFolder, bytes: u64) -> Tail {
        let path = folder.lane();
        let offset = fs::metadata(&path).map_or(0, |file| file.len().saturating_sub(bytes));
        Tail { mid_line: offset > 0, ..Tail::new(path, offset) }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Bytes at the end with no line feed after them: a line being written, or a torn one.
    pub fn unfinished(&self) -> Option<TailLine<'_>> {
        let span = Span(self.offset, self.partial.len() as u32);
        (!self.partial.is_empty()).then_some(TailLine { span, bytes: &self.partial })
    }

    /// Reads one chunk, gives each line that it completes, and says whether there was anything.
    pub fn advance(&mut self, mut each: impl FnMut(TailLine<'_>)) -> io::Result<bool> {
        let known = self.partial.len();
        let position = self.offset + known as u64;
        let fresh = fs::metadata(&self.path)?.len().saturating_sub(position).min(CHUNK) as usize;
        if fresh == 0 {
            return Ok(false);
        }
        let file = File::open(&self.path)?;
        self.partial.resize(known + fresh, 0);
        files::read_exact_at(&file, &mut self.partial[known..], position)
            .inspect_err(|_| self.partial.truncate(known))?;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.partial[known..]).map(|found| known + found) {
            let span = Span(self.offset + start as u64, (end - start) as u32);
            let bytes = &self.partial[start..end];
            start = end + 1;
            let is_header = span.offset() == 0 && Header::check(bytes)?;
            if !std::mem::take(&mut self.mid_line) && !is_header {
                each(TailLine { span, bytes });
            }
        }
        if start > 0 {
            self.offset += start as u64;
            // A new buffer, so that a quiet file holds no memory.
            self.partial = self.partial[start..].to_vec();
        }
        Ok(true)
    }

    pub fn read_to_end(&mut self, mut each: impl FnMut(TailLine<'_>)) -> io::Result<()> {
        while self.advance(&mut each)? {}
        Ok(())
    }
}
