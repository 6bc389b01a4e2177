//! A temporary home, and the programs that run in it.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use crate::measure;
use crate::terminal::Terminal;

pub const LANEWATCH: &str = env!("CARGO_BIN_EXE_lanewatch");

pub struct Home(tempfile::TempDir);

/// The command of the server in this program.
pub fn own_server(manner: &str) -> Vec<OsString> {
    vec![std::env::current_exe().unwrap().into(), "server".into(), manner.into()]
}

impl Home {
    pub fn new() -> Home {
        Home(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// With five secrets, so that every message is searched for them.
    fn environment(&self) -> Vec<(&'static str, OsString)> {
        let names = ["API_KEY", "GITHUB_TOKEN", "DB_PASSWORD", "CLIENT_SECRET", "SIGNING_KEY"];
        let secret =
            |(index, name)| (name, format!("{index}f3Qz8Lm2Vx7Rt5Yb9Nc4Kd6Hs1Wp0{index}").into());
        names.into_iter().enumerate().map(secret).chain([("HOME", self.0.path().into())]).collect()
    }

    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(self.environment()).current_dir(&self.0);
        command
    }

    pub fn relay(&self, server: &[OsString]) -> Command {
        let mut command = self.command(std::env::current_exe().unwrap(), &["relay", "floor.log"]);
        command.args(server);
        command
    }

    pub fn shim(&self, server: &[OsString]) -> Command {
        let mut command = self.command(LANEWATCH, &["run", "--name", "bench", "--"]);
        command.args(server);
        command
    }

    /// The same command for any server, so that they all have one history.
    pub fn scripted(&self, server: &[OsString]) -> Vec<OsString> {
        let words: Vec<_> = server.iter().map(|word| format!("'{}'", word.display())).collect();
        std::fs::write(self.path("server.sh"), format!("exec {}", words.join(" "))).unwrap();
        vec!["/bin/sh".into(), "server.sh".into()]
    }

    pub fn lanewatch(&self, arguments: &[&str]) -> Vec<u8> {
        measure::run(&mut self.command(LANEWATCH, arguments))
    }

    pub fn inspector(&self) -> Terminal {
        Terminal::run(&[LANEWATCH], &self.environment())
    }

    /// The keeper's pid and folder.
    pub fn keeper(&self) -> (u32, PathBuf) {
        let status = self.lanewatch(&["status", "--json"]);
        let server = &serde_json::from_slice::<serde_json::Value>(&status).unwrap()["servers"][0];
        (server["keeper"].as_u64().unwrap() as u32, server["folder"].as_str().unwrap().into())
    }

    pub fn stop(&self) {
        self.lanewatch(&["stop", "--all", "--wait", "--yes"]);
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.stop();
    }
}
