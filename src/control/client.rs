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
use crate::sys::process;
use crate::sys::socket::{self, Stream};

const PATIENCE: Duration = Duration::from_secs(15);

/// Returns the connection on which frames then flow.
pub fn attach(folder: &ServerFolder, launch: Launch) -> Result<BufReader<Stream>> {
    let mut keeper = reach(folder)?;
    ask(&mut keeper, &Request::Attach(Box::new(launch)))?;
    Ok(keeper)
}

/// Returns the operation that a rerun began.
pub fn order(folder: &ServerFolder, order: Order) -> Result<Option<OpNumber>> {
    ask(&mut reach(folder)?, &Request::Order(order))
}

/// Never repeated, since the keeper may have acted on it.
fn ask(keeper: &mut BufReader<Stream>, request: &Request) -> Result<Option<OpNumber>> {
    keeper.get_ref().set_read_timeout(None)?;
    let reply: Reply = exchange(keeper, request).context("the keeper ended without an answer")?;
    reply.map_err(|reason| anyhow!(reason))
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

fn reach(folder: &ServerFolder) -> Result<BufReader<Stream>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let cause = match greet(folder) {
            Ok((keeper, Hello { protocol: PROTOCOL, .. })) => return Ok(keeper),
            Ok((_, Hello { release, pid, .. })) => bail!(
                "this server's keeper (pid {pid}) is lanewatch {release}, which speaks another \
                 protocol; close the agents that use it, or end it with `kill {pid}`"
            ),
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

fn greet(folder: &ServerFolder) -> io::Result<(BufReader<Stream>, Hello)> {
    let stream = socket::connect(&folder.socket())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut keeper = BufReader::with_capacity(64 << 10, stream);
    let hello = exchange(&mut keeper, &Hello::ours())?;
    Ok((keeper, hello))
}

/// Returns once the keeper listens, or has found that another is ahead of it.
fn start_keeper(folder: &ServerFolder) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("keeper").arg(&folder.path).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let keeper = process::spawn_detached(&mut command).context("cannot start a keeper")?;
    let complaint = io::read_to_string(keeper.stderr.context("the keeper has no stderr")?)?;
    ensure!(complaint.is_empty(), "{}", complaint.trim().trim_start_matches("lanewatch: "));
    Ok(())
}
