//! Whether the servers in agents' configs can start, and have.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Diagnosis, shell_word};
use crate::config::{self, Settings};
use crate::journal::secrets_in_command;
use crate::setup::entry::{Entry, Kind, MISWRAPPED, Shim, entries};
use crate::setup::file::{ConfigFile, Scope};
use crate::setup::local;
use crate::setup::program::{Installation, Lookup, has_placeholder, interpreter, look_up};
use crate::sys::files;
use crate::sys::home::Home;
use crate::text;

pub struct Surroundings<'a> {
    pub home: &'a Home,
    pub installation: Installation,
    /// The names of the servers that have run with this home.
    pub recorded: BTreeSet<String>,
}

/// What is wrong, and the fix.
type Fault = (String, String);

impl Diagnosis {
    pub(super) fn check_config(&mut self, file: &ConfigFile, surroundings: &Surroundings<'_>) {
        let checked = file.read().and_then(|document| {
            let entries = entries(file.agent, &document)?;
            let wrapped =
                entries.iter().filter(|entry| self.check_entry(file, entry, surroundings)).count();
            Ok(format!("{} of {} wrapped", wrapped, text::count(entries.len(), "server")))
        });
        let subject = format!("{}, {}", file.agent.name, file.shown());
        match checked {
            Ok(summary) => self.checked.push((subject, summary)),
            Err(cause) => self.found(&subject, format!("{cause:#}"), "Correct the file."),
        }
    }

    /// Returns whether it is wrapped.
    fn check_entry(
        &mut self,
        file: &ConfigFile,
        entry: &Entry<'_>,
        surroundings: &Surroundings<'_>,
    ) -> bool {
        self.known_names.insert(entry.server_name());
        let kind = entry.kind();
        let fault = match &kind {
            Ok(Kind::Wrapped(shim)) => {
                self.known_names.extend(recorded_name(shim));
                check_shim(file, entry, shim, surroundings).err()
            }
            // Some agents split such a command themselves.
            Ok(Kind::Command(line)) if !line.program().contains(' ') => {
                check_program(line.program(), entry).err()
            }
            Ok(Kind::Miswrapped) => {
                Some((MISWRAPPED.into(), format!("Correct it in {}.", file.shown())))
            }
            _ => None,
        };
        if let Some((trouble, fix)) =
            fault.filter(|_| !entry.is_disabled() && !entry.runs_elsewhere())
        {
            self.found(&format!("{}, {}", file.agent.name, entry.label()), trouble, fix);
        }
        matches!(kind, Ok(Kind::Wrapped(_) | Kind::WrappedWithin))
    }
}

/// Only the first fault, because it would explain the others.
fn check_shim(
    file: &ConfigFile,
    entry: &Entry<'_>,
    shim: &Shim<'_>,
    surroundings: &Surroundings<'_>,
) -> Result<(), Fault> {
    let (agent, own) = (file.agent, shim.line.program());
    let home = shim.option("--home").map(|home| home.value).or(entry.variable("LANEWATCH_HOME"));
    let wrap_again = format!(
        "Run `lanewatch wrap {}{}{}`, and restart {}.",
        agent.id,
        if file.scope == Scope::Project { " --project" } else { "" },
        home.map(|home| format!(" --home {}", shell_word(home))).unwrap_or_default(),
        agent.name
    );
    match look_up(own, entry) {
        Lookup::Missing if own.starts_with('/') => {
            return Err((format!("lanewatch is no longer at {own}"), wrap_again));
        }
        Lookup::Missing | Lookup::OnlyInShell(_) => {
            return Err((format!("{own} is not on the PATH that {} has", agent.name), wrap_again));
        }
        Lookup::Found | Lookup::Unknown => {}
    }
    if let Some(program) = shim.server().first().and_then(|program| program.text()) {
        check_program(program, entry)?;
    }
    let mut settings = shim.values("--set");
    settings.retain(|setting| !setting.contains('$') && !setting.contains("{env:"));
    Settings::default()
        .with(&settings)
        .map_err(|cause| (format!("{cause:#}"), format!("Correct it in {}.", file.shown())))?;
    if entry.timeout().is_some() && local::has_stale_timeout(entry, shim) {
        return Err((
            format!("its client_timeout is not the time that {} waits", agent.name),
            wrap_again,
        ));
    }

    let records_here = match home {
        Some(home) => files::resolve(Path::new(home)) == files::resolve(surroundings.home.root()),
        None => surroundings.installation.home.is_none(),
    };
    // Another project's server starts only once the agent is opened there.
    let applies_here = entry
        .project
        .is_none_or(|folder| std::env::current_dir().is_ok_and(|here| here == Path::new(folder)));
    match recorded_name(shim) {
        Some(name) if records_here && applies_here && !surroundings.recorded.contains(&name) => {
            Err((
                "it is wrapped, but has never run through lanewatch".into(),
                format!("Restart {}, which reads its config when it starts.", agent.name),
            ))
        }
        _ => Ok(()),
    }
}

fn check_program(program: &str, entry: &Entry<'_>) -> Result<(), Fault> {
    let unreachable = |what: &str, path: &Path| {
        let (agent, folder) = (entry.agent, path.parent().unwrap_or(path).display());
        (
            format!(
                "{what} is on your shell's PATH, but not on the one that {} gives it",
                agent.name
            ),
            format!(
                "In the entry's {}, set PATH to {folder}:/usr/local/bin:/usr/bin:/bin",
                agent.env_key
            ),
        )
    };
    match look_up(program, entry) {
        Lookup::Found if program.starts_with('/') => {
            let Some(name) = interpreter(Path::new(program)) else { return Ok(()) };
            match look_up(&name, entry) {
                Lookup::OnlyInShell(path) => {
                    Err(unreachable(&format!("{name}, which runs {program},"), &path))
                }
                _ => Ok(()),
            }
        }
        Lookup::Found | Lookup::Unknown => Ok(()),
        Lookup::OnlyInShell(path) => {
            let (trouble, fix) = unreachable(program, &path);
            Err((trouble, format!("{fix}, or write {} as the command.", path.display())))
        }
        Lookup::Missing if program.starts_with('/') && Path::new(program).is_file() => Err((
            format!("{program} is not executable"),
            format!("Run `chmod +x {}`.", shell_word(program)),
        )),
        Lookup::Missing => Err((
            format!("cannot find its command, {program}"),
            "Install it, or write its full path in the entry.".into(),
        )),
    }
}

/// The name that `lanewatch run` records it under, unless a placeholder decides that.
fn recorded_name(shim: &Shim<'_>) -> Option<String> {
    let given = shim.option("--name").or(shim.option("--url"));
    let words: Vec<_> = match given {
        Some(option) => vec![option.value.to_owned()],
        None => shim.server().iter().filter_map(|word| word.text()).map(str::to_owned).collect(),
    };
    let name = match given.map(|option| option.flag) {
        Some("--name") => words[0].clone(),
        Some(_) => config::name_for_url(&words[0]),
        None => config::name_for(&secrets_in_command(&words).0),
    };
    (!words.iter().any(|word| has_placeholder(word))).then_some(name)
}
