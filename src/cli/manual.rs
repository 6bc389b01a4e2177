//! The commands that describe the command line: completions and the man page.

use anyhow::Result;
use clap::Subcommand;

use super::Invocation;

#[derive(Debug, Subcommand)]
pub enum Command {}

pub fn run(command: Command, _: &Invocation) -> Result<u8> {
    match command {}
}
