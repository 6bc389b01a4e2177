//! The one fold from journal events to operations, links and clients.
//!
//! The keeper, the inspector and every command use [`State::apply`], and nothing else changes
//! durable state, so they cannot disagree.

mod actions;
pub mod checkpoint;
pub mod filter;
mod fold;
mod operation;
mod server;
mod survey;

pub use fold::State;
pub use operation::{OpState, Operation, Progress};
pub use server::{Client, Definition, Link, TimelineEntry};
pub use survey::{Health, Server, Survey};
