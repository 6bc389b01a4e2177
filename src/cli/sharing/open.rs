//! `lanewatch open`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use tempfile::TempDir;

use crate::cli::{Invocation, Usage, progress};
use crate::import::{self, Imported, Source};
use crate::report::status;
use crate::state::Survey;
use crate::sys::clock::Time;
use crate::sys::files;
use crate::sys::home::Home;
use crate::{inspector, text};

#[derive(Debug, Args)]
pub struct Arguments {
    /// The recording
    #[arg(value_name = "FILE|DIR")]
    path: PathBuf,
    /// Only make it a home in this new folder, for any command's --home
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, invocation: &Invocation) -> Result<()> {
    let source = Source::at(&arguments.path)?;
    match (&arguments.into, source) {
        (Some(folder), source) => keep(&source, folder),
        (None, Source::Home(home)) => show(home, Imported::default(), invocation),
        (None, source) => {
            let (_removed_on_drop, home, imported) = stage(&source, &std::env::temp_dir())?;
            show(home, imported, invocation)
        }
    }
}

/// Imports into a temporary folder within `parent`.
fn stage(source: &Source, parent: &Path) -> Result<(TempDir, Home, Imported)> {
    let stopped = super::stop_flag()?;
    let folder = tempfile::Builder::new().prefix("lanewatch-open-").tempdir_in(parent);
    let folder = folder.with_context(|| format!("cannot write to {}", parent.display()))?;
    let home = Home::locate(Some(folder.path().into()))?;
    let bar = progress::bar(source.size(), "Opening");
    let imported = import::import(source, &home, &|bytes| {
        bar.inc(bytes);
        ensure!(!stopped.load(Ordering::Relaxed), "interrupted");
        Ok(())
    })?;
    Ok((folder, home, imported))
}

/// The folder ends up whole, or as it was.
fn keep(source: &Source, folder: &Path) -> Result<()> {
    let is_new = !folder.exists();
    if !is_new && !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()) {
        let problem = anyhow!("{} is in use; --into takes a new or empty folder", folder.display());
        return Err(Usage(problem).into());
    }
    files::create_folder(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let fill = || {
        let (_removed_on_drop, staged, imported) = stage(source, folder)?;
        fs::rename(staged.servers_folder(), Home::locate(Some(folder.into()))?.servers_folder())?;
        anyhow::Ok(imported)
    };
    let imported = fill().inspect_err(|_| _ = is_new.then(|| fs::remove_dir(folder)))?;
    imported.caveat.inspect(|caveat| eprintln!("lanewatch: {caveat}"));
    let folder = text::printable(&folder.to_string_lossy()).into_owned();
    eprintln!("lanewatch: {folder} is now a home; give it to any command with --home");
    Ok(())
}

fn show(home: Home, imported: Imported, invocation: &Invocation) -> Result<()> {
    let Imported { ended, caveat } = imported;
    if invocation.has_terminal {
        let options = inspector::Options {
            read_only: true,
            is_recording: true,
            stopped_clock: ended,
            hint: caveat,
            ..invocation.inspector_options()
        };
        return inspector::run(Survey::new(home, invocation.here.clone()), options);
    }
    let survey = Survey::load(home, invocation.here.clone())?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    let when = ended.map(|at| at.local(", as it was on %F at %T")).unwrap_or_default();
    writeln!(out, "A recording{when}.")?;
    caveat.into_iter().try_for_each(|caveat| writeln!(out, "{caveat}"))?;
    status::write(&mut out, &survey, ended.unwrap_or_else(Time::now))?;
    Ok(out.flush()?)
}
