//! The profiles that a user puts into the home.

use std::fs;

use crate::support::{REPL, Sandbox, assert_contains};

#[test]
fn a_mistake_is_reported_with_its_file_and_line_and_the_other_profiles_still_work() {
    let sandbox = Sandbox::new();
    let folder = sandbox.home.join("profiles");
    fs::create_dir_all(&folder).unwrap();
    let profile = "format = 1\nname = \"mine\"\nnotice_feild = \"text\"\n\n[match]\nread = []\n";
    fs::write(folder.join("mine.toml"), profile).unwrap();

    let mut workspace = sandbox.workspace();
    workspace.start(REPL);
    sandbox.wait_for_process("attached");
    assert_eq!(sandbox.server_status()["profile"], "devspace");
    for report in [sandbox.lanewatch(&["status"]).succeeded(), workspace.agent.quit().stderr] {
        assert_contains(&report, "mine.toml: line 3");
        assert_contains(&report, "notice_feild");
    }
}
