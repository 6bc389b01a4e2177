//! Whether the home can record, and what the person has put into it.

use std::collections::BTreeSet;
use std::fs;

use super::{Diagnosis, shell_word};
use crate::config::Settings;
use crate::config::profile::Profile;
use crate::setup::{abbreviated, launcher};
use crate::state::checkpoint;
use crate::sys::foreign;
use crate::sys::home::Home;
use crate::{VERSION, text};

/// With less, one large answer would fill the disk.
const LEAST_ROOM: u64 = 16 << 20;

const ANOTHER_HOME: &str = "choose another home with --home or LANEWATCH_HOME";

impl Diagnosis {
    pub(super) fn check_folder(&mut self, home: &Home) {
        let (root, subject) = (home.root(), subject(home));
        let Some(nearest) = root.ancestors().find(|folder| folder.exists()) else { return };
        let word = shell_word(&root.to_string_lossy());
        if !nearest.is_dir() {
            let trouble = format!("{} is not a folder", abbreviated(nearest));
            return self.found(&subject, trouble, format!("Move it away, or {ANOTHER_HOME}."));
        }
        let servers = home.servers_folder();
        let written = [nearest, &servers].into_iter().filter(|folder| folder.exists());
        if let Some(folder) = written.into_iter().find(|folder| !foreign::is_writable(folder)) {
            let trouble =
                format!("{} is not writable, so no server can start", abbreviated(folder));
            self.found(&subject, trouble, format!("Make it writable, or {ANOTHER_HOME}."));
        }
        if foreign::is_open_to_others(root) {
            self.found(&subject, "other users can read it", format!("Run `chmod 700 {word}`."));
        }
        if let Some(room) = foreign::free_space(nearest).filter(|room| *room < LEAST_ROOM) {
            let trouble = format!(
                "its disk is full, with {} left; a call that cannot be recorded is refused",
                text::size(room)
            );
            self.found(
                &subject,
                trouble,
                format!("Make room, as with `lanewatch prune`, or {ANOTHER_HOME}."),
            );
        }
    }

    /// Returns the names of the servers that have run.
    pub(super) fn check_servers(&mut self, home: &Home) -> BTreeSet<String> {
        let (mut names, mut running) = (BTreeSet::new(), 0);
        let folders = home.servers().unwrap_or_else(|cause| {
            if home.root().is_dir() {
                self.found(&subject(home), format!("{cause:#}"), "Make it readable.");
            }
            Vec::new()
        });
        for folder in folders {
            // A keeper that is just starting has no journal yet.
            let Ok(state) = checkpoint::restore(&folder) else { continue };
            let (name, version) = (state.definition.name, state.keeper_version);
            if state.keeper.is_some() && folder.has_keeper() {
                running += 1;
                let word = shell_word(&name);
                if version != VERSION {
                    self.found(
                        &name,
                        format!("its keeper is lanewatch {version}, and this is {VERSION}"),
                        format!("Run `lanewatch stop {word}`, and restart its agent."),
                    );
                }
                for fault in
                    state.profile_faults.iter().filter(|fault| fault.contains(" is left out: "))
                {
                    self.found(
                        &name,
                        fault,
                        format!("Correct the profile, and run `lanewatch restart {word}`."),
                    );
                }
            }
            names.extend((!name.is_empty()).then_some(name));
        }
        let summary = format!("{} recorded, {running} running", text::count(names.len(), "server"));
        self.checked.push((subject(home), summary));
        names
    }

    pub(super) fn check_launcher(&mut self, home: &Home) {
        let path = launcher::path(home);
        let Ok(script) = fs::read(&path) else { return };
        self.known_names.insert("codex".into());
        let is_gone = |program: &str| which::which(program).is_err();
        let trouble = match launcher::programs(&String::from_utf8_lossy(&script)) {
            _ if which::which(&path).is_err() => "it is not executable".into(),
            Some([_, codex]) if is_gone(&codex) => format!("Codex is no longer at {codex}"),
            Some([own, _]) if is_gone(&own) => {
                format!("lanewatch is no longer at {own}, so Codex runs without it")
            }
            Some([_, codex]) => {
                return self.checked.push(("The Codex launcher".into(), format!("runs {codex}")));
            }
            None => "it is not the script that lanewatch wrote".into(),
        };
        self.found("The Codex launcher", trouble, "Run `lanewatch wrap --launcher codex`.");
    }

    /// After the servers' names are known.
    pub(super) fn check_settings(&mut self, home: &Home) {
        let (path, subject) = (home.config(), abbreviated(&home.config()));
        if let Err(cause) = Settings::default().load(&path, "", &[]) {
            let cause = format!("{cause:#}");
            let cause = cause.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&cause);
            return self.found(&subject, cause, "Correct it; until then no wrapped server starts.");
        }
        let table =
            fs::read_to_string(&path).ok().and_then(|text| text.parse::<toml::Table>().ok());
        let servers = table.as_ref().and_then(|table| table.get("servers")?.as_table());
        for name in servers.into_iter().flat_map(toml::Table::keys) {
            let known = self.known_names.iter().map(String::as_str);
            if let Some(nearest) =
                text::nearest(name, known).filter(|_| !self.known_names.contains(name))
            {
                let fix = format!("Did you mean {nearest:?}? Rename the table, or remove it.");
                self.found(&subject, format!("[servers.{name}] matches no known server"), fix);
            }
        }
    }

    pub(super) fn check_profiles(&mut self, home: &Home) {
        if !home.profiles_folder().exists() {
            return;
        }
        for fault in Profile::load_all(&home.profiles_folder()).1 {
            self.found("A profile", fault, "Correct it or remove it; until then it is left out.");
        }
    }
}

fn subject(home: &Home) -> String {
    format!("The home, {}", abbreviated(home.root()))
}
