//! The rules on a virtual clock, between scripted clients and a model server.

mod cancelling;
mod links;
mod operator;
mod promises;
mod relaying;
mod retrying;
mod sim;

pub use sim::Sim;
