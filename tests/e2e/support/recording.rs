//! The first server's lane and journal, read as `jq` would.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::{Sandbox, json_lines};

impl Sandbox {
    pub fn recorded_file(&self, name: &str) -> PathBuf {
        PathBuf::from(self.server_status()["folder"].as_str().unwrap()).join(name)
    }

    /// The lane's records from `client`, `server`, `stderr` or `lanewatch`.
    pub fn lane(&self, from: &str) -> Vec<Value> {
        self.records("lane.jsonl").filter(|record| record["from"] == from).collect()
    }

    /// The fields of every journal event of one kind.
    pub fn journal(&self, event: &str) -> Vec<Value> {
        self.records("journal.jsonl").filter_map(|entry| entry.get(event).cloned()).collect()
    }

    fn records(&self, file: &str) -> impl Iterator<Item = Value> {
        json_lines(&fs::read_to_string(self.recorded_file(file)).unwrap()).into_iter()
    }
}
