//! The rules on a virtual clock, between scripted clients and a model server.

mod cancelling;
mod keys;
mod links;
mod operator;
mod outages;
mod processes;
mod promises;
mod relaying;
mod remote;
mod resuming;
mod retrying;
mod sim;

pub use sim::Sim;
