//! A server's two files: the lane of messages as they crossed, and the journal of what they meant.
//!
//! docs/files.md describes both for readers outside this program.

mod bindings;
mod event;
mod ids;
pub mod lane;
mod log;
mod reader;
mod recording;
mod redact;
mod secrets;
mod tail;
mod words;

pub use bindings::{Carrier, CarrierState, Opening, Pin, Risk, ThreadSettings, ThreadState};
pub use event::{Entry, Event};
pub use ids::{ClientId, LinkId, OpId, OpNumber};
pub use lane::{Party, Span};
pub use log::Medium;
pub use reader::Lane;
pub use recording::Recording;
pub use secrets::{
    Secret, is_secret_name, secrets_in_command, secrets_in_header, secrets_in_json,
    secrets_in_variable,
};
pub use tail::Tail;
pub use words::{Action, GiveUp, LinkState, Retry, Verdict, WarnReason};
