//! The keeper's socket protocol, and its client.
//!
//! A connection opens with a [`Hello`] each way. The keeper's is its promise to stay: until then
//! the client may have met one that is just exiting, and can safely try again. One [`Request`]
//! and one [`Reply`] follow, each a line of JSON. After an attach, [`frame`]s flow both ways.

mod client;
pub mod frame;
mod protocol;

pub use client::{attach, order, seal};
pub use protocol::{Hello, LONGEST_REQUEST, Launch, PROTOCOL, Reply, Request, line};
