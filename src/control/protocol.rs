//! The JSON lines that open a connection.

use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

use crate::config::{Settings, Target};
use crate::journal::OpNumber;
use crate::rules::{Order, Resume};
use crate::sys::home::{Home, ServerFolder};
use crate::sys::process::Inheritance;

pub const PROTOCOL: u32 = 1;
pub const LONGEST_REQUEST: u64 = 128 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub release: String,
    pub pid: u32,
}

impl Hello {
    pub fn ours() -> Hello {
        Hello { protocol: PROTOCOL, release: crate::VERSION.into(), pid: std::process::id() }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Attach(Box<Launch>),
    Order(Order),
    /// Go on in new files, so that the old ones can be pruned.
    Seal,
}

/// How to start one client's server. It holds secrets, so it stays in memory and has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub name: String,
    pub target: Target,
    pub cwd: OsString,
    pub environment: Vec<(OsString, OsString)>,
    pub inheritance: Inheritance,
    pub settings: Settings,
    /// Where the client was when its last keeper died.
    pub resume: Option<Resume>,
}

impl Launch {
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// A server at a URL is the same one from every directory.
    pub fn claim_folder(&self, home: &Home, listen: Option<&str>) -> anyhow::Result<ServerFolder> {
        let mut definition = vec![self.name.as_bytes()];
        match &self.target {
            Target::Url(endpoint) => definition.push(endpoint.url.as_bytes()),
            Target::Command(words) => {
                definition.extend(
                    [&self.cwd].into_iter().chain(words).map(|word| word.as_encoded_bytes()),
                );
            }
        }
        definition.extend(listen.into_iter().flat_map(|address| [b"\0", address.as_bytes()]));
        home.claim(&self.name, &definition)
    }
}

/// The operation that an order began, or why the request failed.
pub type Reply = Result<Option<OpNumber>, String>;

pub fn line<T: Serialize>(message: &T) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("the protocol's maps have string keys");
    line.push(b'\n');
    line
}
