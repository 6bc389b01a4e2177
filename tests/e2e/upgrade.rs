//! A new shim or command beside a keeper of another release, and a binary that is replaced.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::thread;

use rustix::process::Signal;

use crate::support::{Agent, LANEWATCH, Sandbox, assert_contains, run_to_end, signal};

/// Holds the folder as a keeper does, says hello, and hangs up on whatever is asked.
fn keeper_of_another_release(sandbox: &Sandbox, protocol: u32) -> File {
    sandbox.agent().quit();
    sandbox.wait_until_nothing_runs();
    let lock = File::open(sandbox.recorded_file("lock")).unwrap();
    let listener = UnixListener::bind(sandbox.recorded_file("socket")).unwrap();
    lock.lock().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines();
            lines.next();
            let _ =
                writeln!(&stream, r#"{{"protocol":{protocol},"release":"9.9.9","pid":4194999}}"#);
            lines.next();
        }
    });
    lock
}

#[test]
fn a_shim_that_cannot_speak_to_the_keeper_says_what_to_do() {
    let sandbox = Sandbox::new();
    let _lock = keeper_of_another_release(&sandbox, 99);
    let message = sandbox.shim().spawn().wait().failed_with(1);
    assert_contains(&message, "is lanewatch 9.9.9");
    assert_contains(&message, "close the agents that use it");
}

#[test]
fn a_request_that_the_keeper_does_not_know_says_what_to_do_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let _lock = keeper_of_another_release(&sandbox, 1);
    assert_contains(&sandbox.lanewatch(&["prune", "--all"]).failed_with(1), "is lanewatch 9.9.9");
    assert_eq!(sandbox.ops(&[]).len(), 2);
}

#[test]
fn a_shim_whose_binary_was_replaced_starts_the_new_keeper() {
    let sandbox = Sandbox::new();
    let installed = sandbox.root.join("lanewatch");
    let install = || {
        let _ = fs::remove_file(&installed);
        run_to_end(sandbox.command("cp").arg(LANEWATCH).arg(&installed)).succeeded();
    };
    install();
    let mut command = sandbox.command(&installed);
    command.args(sandbox.shim().command().get_args());
    let mut agent = Agent::spawn(command);
    agent.connect();
    install();
    let old = sandbox.keeper_pid();
    signal(old, Signal::KILL);
    assert_contains(&agent.read_stderr_line(), "the keeper died");
    assert_eq!(agent.call("write", "after").text(), "after");
}
