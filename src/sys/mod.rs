//! The clock, the home, sockets and processes: every Unix-only call.

pub mod clock;
pub mod files;
pub mod foreign;
pub mod home;
#[cfg(test)]
pub mod mishap;
pub mod process;
pub mod socket;
pub mod stdio;
