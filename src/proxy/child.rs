//! One server process: starting it, pumping its pipes, and seeing its whole group out.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::outbox::{Backlog, Outbox, RECHECK, Valve};
use super::{Inbox, Input, READ_SIZE};
use crate::control::Launch;
use crate::journal::LinkId;
use crate::sys::files::FolderIdentity;
use crate::sys::process::{Exit, Leader};
use crate::sys::stdio;
use crate::wire::lines::Splitter;

/// A longer line of stderr is passed on, but only its size is recorded.
const LONGEST_STDERR_LINE: usize = 1 << 20;
/// How long the pipes of an ended group are read, since a process that left it may hold them.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// Where a program is looked for when the client has no `PATH`, as `execvp` does.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub struct Child {
    pub leader: Leader,
    pub stdout: Splitter,
    pub stderr: Splitter,
    /// The folder that it was started in, until that is found to be gone.
    pub folder: Option<FolderIdentity>,
    stdin: Option<Outbox>,
    end_group: Option<oneshot::Sender<()>>,
}

/// Looks on the client's `PATH`, not the keeper's.
pub fn find_program(launch: &Launch, words: &[OsString]) -> Result<PathBuf> {
    let program = words.first().context("there is no command")?;
    let path = launch.variable("PATH").unwrap_or(OsStr::new(DEFAULT_PATH));
    which::which_in(program, Some(path), &launch.cwd).map_err(|_| {
        let (shown, full) = (program.display(), Path::new(&launch.cwd).join(program));
        if program.as_encoded_bytes().contains(&b' ') && !full.exists() {
            anyhow!(
                "cannot find the command `{shown}`; give the program and each argument separately"
            )
        } else if !program.as_encoded_bytes().contains(&b'/') {
            anyhow!(
                "cannot find the command `{shown}` on the PATH {}; give its full path, or set \
                 PATH in the agent's config",
                path.display()
            )
        } else if full.is_file() {
            anyhow!("the command {} is not executable; run chmod +x on it", full.display())
        } else {
            anyhow!("cannot find the command {}; check its path", full.display())
        }
    })
}

impl Child {
    /// Its stdin counts into `own_backlog`, and `to_client` stops the reading of its stdout.
    pub fn spawn(
        link: LinkId,
        launch: &Launch,
        words: &[OsString],
        own_backlog: Arc<Backlog>,
        to_client: Valve,
        inbox: &Inbox,
    ) -> Result<Child> {
        let cwd = Path::new(&launch.cwd);
        let folder = FolderIdentity::of(cwd)
            .with_context(|| format!("the working directory {} no longer exists", cwd.display()))?;
        let program = find_program(launch, words)?;
        let mut command = Command::new(&program);
        command.args(&words[1..]).current_dir(cwd);
        command.env_clear().envs(launch.environment.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        launch.inheritance.bequeath(&mut command, &words[0]);
        let mut child = tokio::process::Command::from(command).spawn().map_err(|cause| {
            anyhow!(
                "cannot start {}: {cause}; if it is a script, check its #! line",
                program.display()
            )
        })?;
        let leader = Leader::identify(child.id().unwrap_or_default());
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all are piped")
        };

        let stdin = stdio::never_blocking(stdin.into_owned_fd()?)?;

        let (mut pumps, ended) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        let (has_ended, output) = (ended.clone(), inbox.clone());
        pumps.spawn(async move {
            let is_stopped = || to_client.is_shut() && !has_ended.load(Ordering::Relaxed);
            pump(stdout, is_stopped, |bytes| Input::FromServer(link, bytes), &output).await;
            let _ = output.send(Input::ServerEnding(link)).await;
        });
        let output = inbox.clone();
        pumps.spawn(async move {
            pump(stderr, || false, |bytes| Input::FromStderr(link, bytes), &output).await;
        });

        let (end_group, told_to_end) = oneshot::channel();
        let (group, inbox) = (leader.clone(), inbox.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = child.wait() => drop(inbox.send(Input::ServerEnding(link)).await),
                _ = told_to_end => {}
            }
            // The leader is reaped meanwhile: as a zombie it would keep its group alive.
            let (status, _) = tokio::join!(child.wait(), spawn_blocking(move || group.end_group()));
            ended.store(true, Ordering::Relaxed);
            let _ =
                timeout(LAST_OUTPUT, async { while pumps.join_next().await.is_some() {} }).await;
            pumps.shutdown().await;
            let _ = inbox
                .send(Input::ServerEnded(link, status.map_or(Exit::Code(1), Exit::from)))
                .await;
        });

        Ok(Child {
            leader,
            stdout: Splitter::new(launch.settings.max_message),
            stderr: Splitter::new(LONGEST_STDERR_LINE),
            folder: Some(folder),
            stdin: Some(Outbox::spawn(stdin, own_backlog)),
            end_group: Some(end_group),
        })
    }

    pub fn gather(&mut self, line: &str) {
        self.stdin.iter_mut().for_each(|stdin| stdin.gather(line));
    }

    pub fn flush(&mut self) {
        self.stdin.iter_mut().for_each(Outbox::flush);
    }

    pub fn close_input(&mut self) {
        self.flush();
        self.stdin = None;
    }

    pub fn end_group(&mut self) {
        self.end_group = None;
    }
}

async fn pump(
    mut pipe: impl AsyncRead + Unpin,
    is_stopped: impl Fn() -> bool,
    wrap: impl Fn(Vec<u8>) -> Input,
    inbox: &Inbox,
) {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    while let Ok(length @ 1..) = pipe.read_buf(&mut buffer).await {
        let read = match length > READ_SIZE / 2 {
            true => std::mem::replace(&mut buffer, Vec::with_capacity(READ_SIZE)),
            false => buffer.clone(),
        };
        buffer.clear();
        let _ = inbox.send(wrap(read)).await;
        while is_stopped() {
            sleep(RECHECK).await;
        }
    }
}
