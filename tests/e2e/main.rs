//! The real binary, end to end, between a scripted agent and the server in `server/`.
//!
//! Whether something ran is always judged by that server's own log. Tests wait for conditions,
//! never for time to pass.

mod actions;
mod bad_messages;
mod carriers;
mod clients;
mod door;
mod formats;
mod home;
mod inspector;
mod keys;
mod killed_keepers;
mod orphans;
mod outages;
mod processes;
mod profiles;
mod reading;
mod receipts;
mod recording;
mod remote;
mod secrets;
mod serve;
mod servers;
mod support;
mod takeover;
mod teardown;
mod threads;
mod transparency;
