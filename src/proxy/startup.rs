//! A keeper's start: the lock, the files, what the last keeper left, and the socket.

use std::fs::{self, File};
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::keeper::Keeper;
use super::{Inbox, Input};
use crate::journal::Recording;
use crate::rules::Engine;
use crate::state::checkpoint::{self, LaneTail};
use crate::sys::clock::Time;
use crate::sys::home::ServerFolder;
use crate::sys::process::{self, Leader};
use crate::sys::{files, socket, stdio};

/// Reads that may wait for the keeper's loop before their readers pause.
const INBOX: usize = 64;

/// Returns at once if the folder has a keeper already.
pub fn run(folder: &ServerFolder) -> Result<()> {
    let unwritable = || {
        format!(
            "cannot write to {}; make room or fix its permissions, or choose another home with --home",
            folder.path.display()
        )
    };
    let Some(_lock) = folder.try_lock().with_context(unwritable)? else { return Ok(()) };
    process::survive_file_size_limit()?;
    let lane = files::open_log(&folder.lane()).with_context(unwritable)?;
    let journal = files::open_log(&folder.journal()).with_context(unwritable)?;
    let salt = folder.home().salt()?;
    let recording = match Recording::open(lane.try_clone()?, journal.try_clone()?, salt.clone()) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(error.into()),
        recording => recording.with_context(unwritable)?,
    };

    let state = checkpoint::restore(folder)?;
    let tail = LaneTail::read(folder, &state)?;
    let on_record = state.links.values().filter_map(|link| link.process.clone());
    let leftovers: Vec<_> = on_record.filter(Leader::is_running).collect();
    let engine =
        Engine::start(Time::now(), (folder.tag, salt, std::process::id()), state, recording, tail);

    let listener = socket::listen(&folder.socket()).with_context(unwritable)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve(folder.clone(), engine, [lane, journal], listener, leftovers))
}

async fn serve(
    folder: ServerFolder,
    engine: Engine<File>,
    logs: [File; 2],
    listener: socket::Listener,
    leftovers: Vec<Leader>,
) -> Result<()> {
    let (inbox, inputs) = mpsc::channel(INBOX);
    listener.set_nonblocking(true)?;
    let accepting = tokio::spawn(accept(UnixListener::from_std(listener)?, inbox.clone()));
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, inbox) = (signal(kind)?, inbox.clone());
        tokio::spawn(async move {
            signals.recv().await;
            let _ = inbox.send(Input::Terminate).await;
        });
    }
    let mut keeper = Keeper::new(folder.clone(), engine, logs, inbox);
    leftovers.into_iter().for_each(|leader| keeper.end_leftover(leader));
    stdio::release_stderr()?;

    // As a task, because waking the main future costs a system call each time.
    let keeper = tokio::spawn(keeper.run(inputs)).await?;
    accepting.abort();
    let _ = fs::remove_file(folder.socket());
    keeper.close();
    Ok(())
}

async fn accept(listener: UnixListener, inbox: Inbox) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = inbox.send(Input::Accepted(stream)).await,
            // Out of descriptors, most likely: wait for some to be closed.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
