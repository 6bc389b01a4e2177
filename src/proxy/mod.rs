//! The processes that move bytes: the shim that an agent starts, and the keeper behind it.

mod child;
mod connection;
mod keeper;
mod outbox;
mod shim;
mod startup;

pub use shim::run as run_shim;
pub use startup::run as run_keeper;

use tokio::sync::{mpsc, oneshot};

use crate::control::{Launch, Reply};
use crate::journal::{ClientId, LinkId, OpNumber};
use crate::rules::Order;
use crate::state::State;
use crate::sys::process::Exit;

/// How much is read at once. A pipe holds no more.
const READ_SIZE: usize = 64 << 10;

/// Everything that the keeper's tasks report to its loop.
enum Input {
    Accepted(tokio::net::UnixStream),
    /// A connection, or some other work that the keeper stays for, has ended.
    Finished,
    Attach(Box<Launch>, connection::Shim),
    Order(Order, oneshot::Sender<Reply>),
    Recalled(OpNumber, Box<State>, Order, oneshot::Sender<Reply>),
    FromClient(ClientId, Vec<u8>),
    StdinClosed(ClientId),
    /// With the most lines that the shim can have written.
    ClientGone(ClientId, u64),
    FromServer(LinkId, Vec<u8>),
    FromStderr(LinkId, Vec<u8>),
    ServerEnding(LinkId),
    ServerEnded(LinkId, Exit),
    Terminate,
}

type Inbox = mpsc::Sender<Input>;
