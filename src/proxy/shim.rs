//! `lanewatch run`: the process that the agent starts, and may kill at any moment.
//!
//! It holds nothing that matters. Plain threads copy between its stdio and the keeper's socket,
//! which is faster than a runtime for so little, and leaves the agent's pipes in blocking mode.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};

use super::READ_SIZE;
use crate::control::frame::{self, HEADER, Kind};
use crate::control::{self, Launch};
use crate::sys::home::Home;
use crate::sys::process::Leader;
use crate::sys::socket::Stream;
use crate::sys::stdio;

/// Pieces of stderr that may wait for an agent that does not read it. Later ones are dropped.
const STDERR_QUEUE: usize = 256;
/// How long an exiting shim waits for a write that may be stuck.
const LAST_WORDS: Duration = Duration::from_secs(1);

struct Shim {
    keeper: Mutex<Stream>,
    /// With the count of lines written to it in full.
    stdout: Mutex<(File, u64)>,
}

/// Returns the status to exit with.
pub fn run(home: &Home, launch: Launch) -> Result<u8> {
    let words =
        [&launch.cwd].into_iter().chain(&launch.command).map(|word| word.as_encoded_bytes());
    let definition: Vec<_> = [launch.name.as_bytes()].into_iter().chain(words).collect();
    let folder = home.claim(&launch.name, &definition)?;
    let from_keeper = control::attach(&folder, launch)?;

    let shim = Arc::new(Shim {
        keeper: Mutex::new(from_keeper.get_ref().try_clone()?),
        stdout: Mutex::new((stdio::unbuffered(io::stdout())?, 0)),
    });
    let (copier, watcher, stdin) = (shim.clone(), shim.clone(), stdio::unbuffered(io::stdin())?);
    thread::spawn(move || copier.copy_stdin(stdin));
    // An agent can die and leave its shim alive, with a stdin that someone else holds open.
    thread::spawn(move || stdio::wait_for_hang_up(io::stdout()).then(|| watcher.hang_up()));

    let (stderr, queued) = mpsc::sync_channel::<Vec<u8>>(STDERR_QUEUE);
    let (drained, has_drained) = mpsc::channel();
    thread::spawn(move || {
        drained.send(queued.iter().try_for_each(|text| io::stderr().write_all(&text)))
    });
    let status = shim.copy_from_keeper(from_keeper, stderr);
    let _ = has_drained.recv_timeout(LAST_WORDS);
    status
}

impl Shim {
    fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.keeper.lock().unwrap_or_else(PoisonError::into_inner).write_all(frame)
    }

    fn copy_stdin(&self, mut stdin: File) -> io::Result<()> {
        let mut buffer = vec![0; HEADER + READ_SIZE];
        loop {
            let length = match stdin.read(&mut buffer[HEADER..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return self.send(&frame::encode(Kind::StdinClosed, &[])),
                Ok(length) => length,
            };
            buffer[..HEADER].copy_from_slice(&frame::header(Kind::Stdin, length));
            self.send(&buffer[..HEADER + length])?;
        }
    }

    fn copy_from_keeper(
        self: Arc<Shim>,
        mut keeper: BufReader<Stream>,
        stderr: mpsc::SyncSender<Vec<u8>>,
    ) -> Result<u8> {
        let (mut payload, mut server) = (Vec::new(), None::<Leader>);
        while let Ok(kind) = frame::read(&mut keeper, &mut payload) {
            match kind {
                Kind::Stdout if self.write_lines(&payload).is_err() => self.hang_up(),
                Kind::Stderr => _ = stderr.try_send(payload.clone()),
                Kind::Leader => server = serde_json::from_slice(&payload)?,
                Kind::Exit => return Ok(payload.first().copied().unwrap_or(1)),
                _ => {}
            }
            if payload.capacity() > 4 << 20 {
                payload = Vec::new();
            }
        }
        server.iter().for_each(Leader::end_group);
        bail!("the keeper died, so the server was ended; `lanewatch ops` shows what was in flight")
    }

    fn write_lines(&self, mut lines: &[u8]) -> io::Result<()> {
        let (stdout, count) = &mut *self.stdout.lock().unwrap_or_else(PoisonError::into_inner);
        while !lines.is_empty() {
            let written = match stdout.write(lines) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                written => written?,
            };
            *count += memchr::memchr_iter(b'\n', &lines[..written]).count() as u64;
            lines = &lines[written..];
        }
        Ok(())
    }

    /// Tells the keeper how far its answers got, so that the rest count as lost, and exits.
    fn hang_up(self: Arc<Shim>) -> ! {
        thread::spawn(|| {
            thread::sleep(LAST_WORDS);
            std::process::exit(0)
        });
        let stdout = self.stdout.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = self.send(&frame::encode(Kind::StdoutClosed, &stdout.1.to_le_bytes()));
        std::process::exit(0)
    }
}
