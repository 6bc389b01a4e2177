//! The one fold from journal events to operations, processes, links and clients.
//!
//! The keeper, the inspector and every command use [`State::apply`], and nothing else changes
//! durable state, so they cannot disagree.

mod actions;
pub mod checkpoint;
pub mod filter;
mod fold;
mod keys;
mod operation;
mod process;
mod server;
mod survey;

pub use fold::State;
pub use operation::{OpState, Operation, Progress};
pub use process::{Chunk, Process, ProcessState, UNCLAIMED_AFTER};
pub use server::{Client, Definition, Happening, Link, Stored, TimelineEntry, ToolChanges};
pub use survey::{Health, Server, Survey};
