//! The parts of a server's state beside its operations.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Mode;
use crate::journal::{LinkId, LinkState, OpNumber, Span};
use crate::sys::clock::Time;
use crate::sys::process::{Exit, Leader};
use crate::wire::mcp::Peer;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub command: Vec<String>,
    pub cwd: String,
}

impl Definition {
    /// The name of the folder that the agent runs in.
    pub fn project(&self) -> &str {
        Path::new(&self.cwd).file_name().and_then(|name| name.to_str()).unwrap_or(&self.cwd)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    pub link: LinkId,
    pub mode: Mode,
    pub retry_window: Duration,
    pub agent: Peer,
    /// Who may see its receipts. Empty until its first request.
    pub caller: String,
    /// Its `initialize`, for a keeper that replaces a killed one.
    pub handshake: Option<(OpNumber, Span)>,
    pub attached: Time,
    pub detached: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub state: LinkState,
    pub since: Time,
    pub reason: Option<String>,
    /// How many server processes it has had.
    pub generation: u32,
    pub spawned: Time,
    /// The server process, while it runs.
    pub process: Option<Leader>,
    pub exit: Option<Exit>,
    /// The last lines of the last process that exited.
    pub stderr: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimelineEntry {
    pub at: Time,
    pub link: LinkId,
    pub state: LinkState,
    pub reason: Option<String>,
}
