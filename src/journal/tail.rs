//! Following a file of lines while its keeper appends to it.

use std::fs::File;
use std::io;
use std::path::Path;

use super::Span;
use super::log::Header;
use crate::sys::files;

const CHUNK: u64 = 256 << 10;

pub struct TailLine<'a> {
    pub span: Span,
    pub bytes: &'a [u8],
}

#[derive(Debug)]
pub struct Tail {
    file: File,
    /// Where the next unseen line begins.
    offset: u64,
    /// What has been read of that line.
    partial: Vec<u8>,
}

impl Tail {
    /// `offset` is the start of a line.
    pub fn open(path: &Path, offset: u64) -> io::Result<Tail> {
        Ok(Tail { file: File::open(path)?, offset, partial: Vec::new() })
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
        let fresh = self.file.metadata()?.len().saturating_sub(position).min(CHUNK) as usize;
        if fresh == 0 {
            return Ok(false);
        }
        self.partial.resize(known + fresh, 0);
        files::read_exact_at(&self.file, &mut self.partial[known..], position)
            .inspect_err(|_| self.partial.truncate(known))?;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.partial[known..]).map(|found| known + found) {
            let span = Span(self.offset + start as u64, (end - start) as u32);
            let bytes = &self.partial[start..end];
            start = end + 1;
            if span.offset() > 0 || !Header::check(bytes)? {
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
