//! Reading the lines that the journal points to.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;

use super::lane::Record;
use super::{OpNumber, Span};
use crate::sys::files;
use crate::sys::home::ServerFolder;

/// A server's lane. It holds descriptors from its first read on, so it is for one job, not to keep.
pub struct Lane {
    path: PathBuf,
    file: Option<File>,
}

impl Lane {
    pub fn of(folder: &ServerFolder) -> Lane {
        Lane { path: folder.lane(), file: None }
    }

    pub fn line(&mut self, span: Span) -> Result<Vec<u8>> {
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(File::open(&self.path)?),
        };
        anyhow::ensure!(span.end() <= file.metadata()?.len(), "the lane ends before this message");
        let mut line = vec![0; span.length()];
        files::read_exact_at(file, &mut line, span.offset())?;
        Ok(line)
    }

    /// One of an operation's messages, as stored.
    pub fn message(&mut self, op: OpNumber, span: Span) -> Result<String> {
        Ok(Record::parse_for(op, &self.line(span)?)?.content().to_owned())
    }
}
