//! Writing to a peer without ever waiting for it, so that a stuck one stalls nobody else.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

/// With this much waiting for one side, the other side is no longer read.
const HIGH_WATER: usize = 8 << 20;
/// How often a reader that has been stopped looks again.
pub const RECHECK: Duration = Duration::from_millis(20);

/// How far behind a peer is. Readers consult it before they take in more for that peer.
#[derive(Debug, Default)]
pub struct Backlog {
    bytes: AtomicUsize,
    /// The rules hold too much for this peer, ahead of the outbox.
    held: AtomicBool,
    lines_written: AtomicU64,
}

impl Backlog {
    pub fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > HIGH_WATER || self.held.load(Relaxed)
    }

    pub fn set_held(&self, held: bool) {
        self.held.store(held, Relaxed);
    }

    /// Counts these bytes until the result is dropped.
    pub fn charge(self: &Arc<Backlog>, bytes: usize) -> Charge {
        self.bytes.fetch_add(bytes, Relaxed);
        Charge(self.clone(), bytes)
    }

    pub fn lines_written(&self) -> u64 {
        self.lines_written.load(Relaxed)
    }
}

pub struct Charge(Arc<Backlog>, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.bytes.fetch_sub(self.1, Relaxed);
    }
}

/// Stops a reader while the peer that it feeds is behind. That peer can change.
#[derive(Clone, Debug, Default)]
pub struct Valve(Arc<Mutex<Arc<Backlog>>>);

impl Valve {
    pub fn lead_to(&self, backlog: &Arc<Backlog>) {
        self.0.lock().into_iter().for_each(|mut old| *old = backlog.clone());
    }

    pub fn is_shut(&self) -> bool {
        self.0.lock().is_ok_and(|backlog| backlog.is_full())
    }
}

/// Dropping it closes the stream, once everything has been written.
pub struct Outbox {
    queue: mpsc::UnboundedSender<(Vec<u8>, u64)>,
    pub backlog: Arc<Backlog>,
}

impl Outbox {
    pub fn spawn(
        mut stream: impl AsyncWrite + Send + Unpin + 'static,
        backlog: Arc<Backlog>,
    ) -> Outbox {
        let (queue, mut queued) = mpsc::unbounded_channel::<(Vec<u8>, u64)>();
        let outbox = Outbox { queue, backlog: backlog.clone() };
        tokio::spawn(async move {
            let mut broken = false;
            while let Some((bytes, lines)) = queued.recv().await {
                broken = broken || stream.write_all(&bytes).await.is_err();
                backlog.lines_written.fetch_add(if broken { 0 } else { lines }, Relaxed);
                backlog.bytes.fetch_sub(bytes.len(), Relaxed);
            }
        });
        outbox
    }

    pub fn send(&self, bytes: Vec<u8>, lines: u64) {
        self.backlog.bytes.fetch_add(bytes.len(), Relaxed);
        let _ = self.queue.send((bytes, lines));
    }
}

/// The lines that one batch of input produced for one peer, to go out in one write.
#[derive(Debug, Default)]
pub struct Gathered {
    pub bytes: Vec<u8>,
    pub lines: u64,
}

impl Gathered {
    /// Leaves `headroom` bytes ahead of the first line.
    pub fn push(&mut self, line: &str, headroom: usize) {
        self.bytes.reserve(headroom + line.len() + 1);
        if self.lines == 0 {
            self.bytes.resize(headroom, 0);
        }
        self.bytes.extend_from_slice(line.as_bytes());
        self.bytes.push(b'\n');
        self.lines += 1;
    }
}
