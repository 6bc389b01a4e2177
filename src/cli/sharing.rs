//! The commands that carry a recording elsewhere: `export` and `open`.

use anyhow::Result;
use clap::Subcommand;

use super::Invocation;

#[derive(Debug, Subcommand)]
pub enum Command {}

pub fn run(command: Command, _: &Invocation) -> Result<u8> {
    match command {}
}
