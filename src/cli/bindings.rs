//! The commands that act on a thread or a carrier.

use std::io::{self, IsTerminal};
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Usage;
use super::act::{POLL, confirm, say};
use crate::control;
use crate::journal::Action;
use crate::report::{action, binding};
use crate::state::{Server, Survey};
use crate::sys::clock::Time;

pub fn act(survey: &Survey, action: Action, typed: &str, yes: bool) -> Result<()> {
    let noun = match action {
        Action::Resume => "thread",
        Action::Dismiss => "operation, thread or carrier",
        _ => "carrier",
    };
    let ((server, found), now) = (binding::resolve(survey, typed, noun)?, Time::now());
    let cannot = format!("cannot {} {}", action.word(), binding::name(found));
    if let Some(obstacle) = server.state.binding_obstacle(action, found, now) {
        bail!("{cannot}: {obstacle}");
    }
    if matches!(action, Action::Resume | Action::Pin) {
        // Both can hand out authority, so even a script has to say that it means to.
        let question = binding::question(server, found, now);
        ensure!(
            yes || io::stdin().is_terminal(),
            Usage(anyhow!("{} Confirm with --yes.", question.consequence))
        );
        confirm(&question, yes)?;
    }
    control::order(&server.folder, binding::order(action, found)).context(cannot)?;
    if action != Action::Resume {
        return say(&action::outcome(action, &binding::target(action, found, now)));
    }
    let mut server = Server::new(server.folder.clone());
    loop {
        server.catch_up();
        ensure!(server.fault.is_none() && server.is_running(), "its keeper has ended");
        match binding::resumption(&server, found.id()) {
            Some(outcome) => return say(&outcome.map_err(|trouble| anyhow!(trouble))?),
            None => thread::sleep(POLL),
        }
    }
}
