//! The commands that put lanewatch in place, and take it out again.

use anyhow::Result;
use clap::Subcommand;

use super::Invocation;
use crate::setup::launcher;
use crate::sys::home::Home;
use crate::text;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write an executable for a host that takes only the path of a Codex binary
    #[command(after_help = "\
It prints the path to give the host. Through that, `codex app-server` on stdio runs behind lanewatch,
and every other subcommand runs as it is.

Example:\n  lanewatch wrap --launcher codex")]
    Wrap {
        /// The program to stand in for
        #[arg(long, value_name = "PROGRAM", value_parser = ["codex"])]
        launcher: String,
    },
}

pub fn run(command: Command, invocation: &Invocation) -> Result<u8> {
    match command {
        Command::Wrap { .. } => {
            invocation.may_act()?;
            write_launcher(&invocation.home()?)?;
        }
    }
    Ok(0)
}

/// The path stands alone on stdout, for a script.
fn write_launcher(home: &Home) -> Result<()> {
    let (launcher, codex) = launcher::write(home)?;
    let codex = codex.to_string_lossy();
    eprintln!("Give your host this path as its Codex binary. It runs {}.", text::printable(&codex));
    super::act::say(&launcher.to_string_lossy())
}
