//! Running, finding and signalling processes, with nothing that only Linux has.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use super::PATIENCE;

#[derive(Debug)]
pub struct Exited {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Exited {
    /// Returns its stdout.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Returns its stderr.
    #[track_caller]
    pub fn failed_with(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self.stderr
    }
}

/// Runs a command without a terminal or any input.
#[track_caller]
pub fn run_to_end(command: &mut Command) -> Exited {
    run_with_input(command, Stdio::null())
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl Into<Stdio>) -> Exited {
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (child, (done, output)) = (command.spawn().unwrap(), mpsc::channel());
    thread::spawn(move || done.send(child.wait_with_output().unwrap()));
    let Ok(output) = output.recv_timeout(PATIENCE) else { panic!("{command:?} does not end") };
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Exited { code: output.status.code(), stdout, stderr }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    !command_lines(&["-p", &pid.to_string()]).is_empty()
}

/// With their pids, of the processes that `ps` selects. A zombie has ended, however slowly it is
/// reaped.
pub(super) fn command_lines(selection: &[&str]) -> Vec<(i32, String)> {
    let mut ps = Command::new("ps");
    ps.args(selection).args(["-ww", "-o", "pid=", "-o", "stat=", "-o", "args="]);
    let living = |row: &str| {
        let (pid, rest) = row.trim_start().split_once(' ')?;
        let (state, line) = rest.trim_start().split_once(' ')?;
        (!state.starts_with('Z')).then(|| (pid.parse().unwrap(), line.trim().to_owned()))
    };
    String::from_utf8_lossy(&ps.output().unwrap().stdout).lines().filter_map(living).collect()
}
