//! The JSON lines that open a connection.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::journal::OpNumber;
use crate::rules::{Order, Resume};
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
}

/// How to start one client's server. It holds secrets, so it stays in memory and has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub name: String,
    pub command: Vec<OsString>,
    pub cwd: OsString,
    pub environment: Vec<(OsString, OsString)>,
    pub inheritance: Inheritance,
    pub settings: Settings,
    /// Where the client was when its last keeper died.
    pub resume: Option<Resume>,
}

/// The operation that an order began, or why the request failed.
pub type Reply = Result<Option<OpNumber>, String>;

pub fn line<T: Serialize>(message: &T) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("the protocol's maps have string keys");
    line.push(b'\n');
    line
}
