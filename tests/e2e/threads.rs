//! The Codex launcher and `resume`, on the demo's app-server. tests/interop has the real one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Agent, LANEWATCH, Sandbox, assert_contains, run_to_end};

/// A `codex` on PATH that prints its arguments, unless it is to be an app-server.
fn launcher(sandbox: &Sandbox) -> Command {
    let folder = sandbox.root.join("it's bin");
    let (codex, serve) = (folder.join("codex"), format!("exec '{LANEWATCH}' demo-server codex"));
    fs::create_dir_all(&folder).unwrap();
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *app-server) {serve};; esac\nprintf '<%s>' \"$@\"\nexit 7\n"
    );
    // Written by another process, so that no child of this one inherits it open for writing.
    run_to_end(
        sandbox.command("sh").args(["-c", r#"printf %s "$1" >"$0""#]).arg(&codex).arg(script),
    )
    .succeeded();
    fs::set_permissions(&codex, PermissionsExt::from_mode(0o700)).unwrap();
    let mut wrap = sandbox.command(LANEWATCH);
    let path =
        run_to_end(wrap.args(["wrap", "--launcher", "codex"]).env("PATH", folder)).succeeded();
    sandbox.command(path.trim_end())
}

fn host_with_waiting_thread(sandbox: &Sandbox) -> (Agent, Value) {
    let mut command = launcher(sandbox);
    command.args(["-c", "model=a", "app-server"]);
    let mut host = Agent::spawn(command);
    host.request(
        "initialize",
        json!({"clientInfo": {"name": "host"}, "capabilities": {"experimentalApi": true}}),
    );
    let mut started = host.request("thread/start", json!({"sandbox": "workspace-write"})).0;
    let thread = json!({"threadId": started["result"]["thread"]["id"].take()});
    host.request("thread/goal/set", thread.clone());
    host.request("thread/unsubscribe", thread.clone());
    assert_eq!(host.read()["method"], "thread/closed");
    let failure = host.request("mcpServer/tool/call", thread.clone()).0;
    assert_contains(failure["error"]["message"].as_str().unwrap(), "thread not found");
    (host, thread)
}

#[test]
fn the_launcher_runs_every_other_subcommand_untouched() {
    let sandbox = Sandbox::new();
    let exited = run_to_end(launcher(&sandbox).args(["exec", "--home", "a b", "", "--", "-h"]));
    assert_eq!((exited.code, &*exited.stdout), (Some(7), "<exec><--home><a b><><--><-h>"));
    assert_eq!(sandbox.status()["servers"], json!([]));
}

#[test]
fn without_a_codex_there_is_no_launcher() {
    let sandbox = Sandbox::new();
    let mut wrap = sandbox.command(LANEWATCH);
    wrap.args(["wrap", "--launcher", "codex"]).env("PATH", &sandbox.project);
    assert_contains(&run_to_end(&mut wrap).failed_with(1), "no codex on PATH");
}

#[test]
fn a_thread_with_a_goal_waits_until_a_person_has_seen_what_would_change() {
    let sandbox = Sandbox::new();
    let (mut host, thread) = host_with_waiting_thread(&sandbox);
    let short = &thread["threadId"].as_str().unwrap()[24..];
    assert_contains(
        &sandbox.lanewatch(&["status"]).succeeded(),
        &format!("Needs you (1)\n  {short}  unloaded"),
    );
    assert_contains(&sandbox.lanewatch(&["resume", short]).failed_with(2), "starts a turn at once");
    assert_eq!(sandbox.status()["threads"][0]["state"], "unloaded");

    assert_contains(
        &sandbox.lanewatch(&["resume", short, "--yes"]).succeeded(),
        "loaded: workspace-write",
    );
    assert_eq!(
        host.request("mcpServer/tool/call", thread.clone()).0["result"]["content"][0]["text"],
        "Saved."
    );
    assert_eq!(
        host.request("thread/resume", thread).0["result"]["sandbox"]["type"],
        "workspaceWrite"
    );
    host.close_input();
    sandbox.wait_until_nothing_runs();
}

#[test]
fn a_waiting_thread_can_be_dismissed_and_cannot_be_resumed_without_its_host() {
    let sandbox = Sandbox::new();
    let (mut host, thread) = host_with_waiting_thread(&sandbox);
    let id = thread["threadId"].as_str().unwrap();
    sandbox.lanewatch(&["dismiss", id]).succeeded();
    assert_eq!(sandbox.status()["threads"][0]["needs_you"], false);
    host.close_input();
    sandbox.wait_until_nothing_runs();
    assert_contains(
        &sandbox.lanewatch(&["resume", id, "--yes"]).failed_with(1),
        "host is not running",
    );
    assert_contains(
        &sandbox.lanewatch(&["resume", "nothing"]).failed_with(1),
        "there is no thread",
    );
}
