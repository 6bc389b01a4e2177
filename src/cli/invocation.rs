//! What the global flags and the terminal say, resolved once.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::args::Cli;
use super::{Usage, progress};
use crate::inspector;
use crate::state::{Server, Survey};
use crate::sys::home::Home;

pub struct Invocation {
    chosen_home: Option<PathBuf>,
    /// The directory that `--here` confines the view to.
    pub here: Option<PathBuf>,
    pub read_only: bool,
    pub has_terminal: bool,
}

impl Invocation {
    pub fn new(cli: &Cli) -> Result<Invocation> {
        Ok(Invocation {
            chosen_home: cli.home.clone().filter(|home| !home.is_empty()).map(Into::into),
            here: cli.here.then(std::env::current_dir).transpose()?,
            read_only: cli.read_only,
            has_terminal: io::stdin().is_terminal() && io::stdout().is_terminal(),
        })
    }

    pub fn home(&self) -> Result<Home> {
        Home::locate(self.chosen_home.clone())
    }

    pub fn survey(&self) -> Result<Survey> {
        let mut survey = Survey::new(self.home()?, self.here.clone());
        survey.discover()?;
        let bar = progress::bar(survey.servers.iter().map(Server::recorded_bytes).sum(), "Reading");
        for server in &mut survey.servers {
            let before = bar.position();
            while server.advance() {
                bar.set_position(before + server.folded_bytes());
            }
        }
        Ok(survey)
    }

    pub fn inspector_options(&self) -> inspector::Options {
        inspector::Options { read_only: self.read_only, ..Default::default() }
    }

    pub fn may_act(&self) -> Result<()> {
        match self.read_only {
            true => Err(Usage(anyhow!("--read-only disables every action")).into()),
            false => Ok(()),
        }
    }
}
