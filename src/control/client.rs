//! Reaching a server's keeper, and starting one where there is none.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use super::{Hello, Launch, PROTOCOL, Reply, Request, line};
use crate::journal::OpNumber;
use crate::rules::Order;
use crate::sys::home::ServerFolder;
use crate::sys::socket::{self, Stream};
use crate::sys::{files, process};

const PATIENCE: Duration = Duration::from_secs(15);
/// Nobody waits long for a keeper that is only to be pruned.
const SEAL_PATIENCE: Duration = Duration::from_secs(3);

/// A keeper that has said hello.
struct Greeted {
    stream: BufReader<Stream>,
    hello: Hello,
}

/// Returns the connection on which frames then flow.
pub fn attach(folder: &ServerFolder, launch: Launch) -> Result<BufReader<Stream>> {
    let mut keeper = reach(folder)?;
    keeper.ask(&Request::Attach(Box::new(launch)), None)?;
    Ok(keeper.stream)
}

/// Returns the operation that a rerun began.
pub fn order(folder: &ServerFolder, order: Order) -> Result<Option<OpNumber>> {
    reach(folder)?.ask(&Request::Order(order), None)
}

/// Starts no keeper.
pub fn seal(folder: &ServerFolder) -> Result<()> {
    let mut keeper = greet(folder, SEAL_PATIENCE).context("its keeper does not answer")?;
    keeper.ask(&Request::Seal, Some(SEAL_PATIENCE)).map(drop)
}

impl Greeted {
    /// Never repeated, since the keeper may have acted on it.
    fn ask(&mut self, request: &Request, patience: Option<Duration>) -> Result<Option<OpNumber>> {
        let Hello { protocol, release, pid } = &self.hello;
        let is_another = || {
            format!(
                "this server's keeper (pid {pid}) is lanewatch {release}, and this is {}; close \
                 the agents that use it, or end it with `kill {pid}`",
                crate::VERSION
            )
        };
        ensure!(*protocol == PROTOCOL, is_another());
        self.stream.get_ref().set_read_timeout(patience)?;
        let reply: Reply = match exchange(&mut self.stream, request) {
            // It hangs up on a request that it does not know.
            Err(_) if release != crate::VERSION => bail!(is_another()),
            reply => reply.context("the keeper ended without an answer")?,
        };
        reply.map_err(|reason| anyhow!(reason))
    }
}

fn exchange<T: DeserializeOwned>(
    keeper: &mut BufReader<Stream>,
    message: &impl serde::Serialize,
) -> io::Result<T> {
    keeper.get_mut().write_all(&line(message))?;
    let mut answer = Vec::new();
    keeper.read_until(b'\n', &mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}

fn reach(folder: &ServerFolder) -> Result<Greeted> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let cause = match greet(folder, PATIENCE) {
            Ok(keeper) => return Ok(keeper),
            Err(cause) => cause,
        };
        ensure!(
            Instant::now() < deadline,
            "the keeper of {} does not answer: {cause}",
            folder.path.display()
        );
        if folder.has_keeper() {
            thread::sleep(Duration::from_millis(2));
        } else {
            start_keeper(folder)?;
        }
    }
}

fn greet(folder: &ServerFolder, patience: Duration) -> io::Result<Greeted> {
    let stream = socket::connect(&folder.socket())?;
    stream.set_read_timeout(Some(patience))?;
    let mut stream = BufReader::new(stream);
    let hello = exchange(&mut stream, &Hello::ours())?;
    Ok(Greeted { stream, hello })
}

/// Returns once the keeper listens, or has found that another is ahead of it.
fn start_keeper(folder: &ServerFolder) -> Result<()> {
    // Pruning may have removed it since it was claimed.
    let _ = files::create_folder(&folder.path);
    let mut command = Command::new(process::own_program()?);
    command.arg("keeper").arg(&folder.path).env_clear().current_dir("/");
    // A burst of calls frees more small blocks at once than glibc otherwise keeps at hand.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=128");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let keeper = process::spawn_detached(&mut command).context("cannot start a keeper")?;
    let complaint = io::read_to_string(keeper.stderr.context("the keeper has no stderr")?)?;
    ensure!(complaint.is_empty(), "{}", complaint.trim().trim_start_matches("lanewatch: "));
    Ok(())
}
