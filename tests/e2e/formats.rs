//! A home of each format version, kept in `tests/formats/`, which every release must open whole.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Sandbox, assert_contains, run_to_end};

#[test]
fn every_format_opens_whole_and_a_keeper_can_go_on_writing_it() {
    let versions =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")).unwrap();
    let versions: Vec<_> = versions.map(|version| version.unwrap().path()).collect();
    assert!(!versions.is_empty());
    for version in versions {
        let sandbox = Sandbox::new();
        run_to_end(sandbox.command("cp").arg("-R").arg(version.join("home")).arg(&sandbox.home))
            .succeeded();
        let expected = fs::read_to_string(version.join("ops.jsonl")).unwrap();
        let assert_whole = || {
            let operations = sandbox.ops(&[]);
            assert_eq!(operations.len(), expected.lines().count());
            for (operation, line) in operations.iter().zip(expected.lines()) {
                let fields: Value = line.parse().unwrap();
                fields
                    .as_object()
                    .unwrap()
                    .iter()
                    .for_each(|(key, value)| assert_eq!(&operation[key], value));
            }
            assert_eq!(sandbox.server_status()["unreadable_lines"], 0);
        };

        assert_whole();
        assert_contains(&sandbox.lanewatch(&["show", "a3"]).succeeded(), "first result");
        sandbox.lanewatch(&["replay", "a3"]).succeeded();
        assert_whole();
    }
}
