//! What lanewatch costs, as ratios within one run: `cargo bench [stdio | turn | serve | history]`.
//!
//! The floor is a relay that appends the bytes to a file and then forwards them. Rounds through
//! it and through lanewatch alternate, so that both meet the same machine. This program is also
//! that relay, and the server behind both.

mod http;
mod peers;
#[allow(dead_code)]
#[path = "../e2e/support/terminal.rs"]
mod terminal;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use peers::{Client, DELTAS, SOURCE};
use terminal::Terminal;

const LANEWATCH: &str = env!("CARGO_BIN_EXE_lanewatch");
const ROUNDS: usize = 15;
const HISTORY: usize = 200_000;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["server"] => peers::serve(),
        ["relay", log] => peers::relay(log),
        ["http", work] => http::serve(Duration::from_micros(work.parse().unwrap())),
        ref wanted => {
            let parts: [(_, fn()); 4] = [
                ("stdio", round_trips),
                ("turn", turn),
                ("serve", http::round_trips),
                ("history", history),
            ];
            let is_all = parts.iter().all(|(name, _)| !wanted.contains(name));
            parts
                .iter()
                .filter(|part| is_all || wanted.contains(&part.0))
                .for_each(|part| part.1());
        }
    }
}

/// With five secrets, so that every message is searched for them.
fn environment(home: &Path) -> Vec<(&'static str, OsString)> {
    let names = ["API_KEY", "GITHUB_TOKEN", "DB_PASSWORD", "CLIENT_SECRET", "SIGNING_KEY"];
    let secret =
        |(index, name)| (name, format!("{index}f3Qz8Lm2Vx7Rt5Yb9Nc4Kd6Hs1Wp0{index}").into());
    names.into_iter().enumerate().map(secret).chain([("HOME", home.into())]).collect()
}

fn command(program: impl AsRef<std::ffi::OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(environment(home));
    command
}

fn through_lanewatch(home: &Path) -> Client {
    let me = std::env::current_exe().unwrap();
    Client::connect(
        command(LANEWATCH, home).args(["run", "--name", "bench", "--"]).arg(me).arg("server"),
    )
}

fn stop(home: &Path) {
    assert!(
        command(LANEWATCH, home)
            .args(["stop", "--all", "--wait", "--yes"])
            .output()
            .unwrap()
            .status
            .success()
    );
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn round_trips() {
    let home = tempfile::tempdir().unwrap();
    let mut relay = command(std::env::current_exe().unwrap(), home.path());
    let floor = Client::connect(relay.arg("relay").arg(home.path().join("floor.log")));
    let mut clients = [floor, through_lanewatch(home.path())];
    println!("{:24}{:>12}{:>12}{:>8}", "median round trip", "floor", "lanewatch", "ratio");
    for (name, request, result, at_once, calls) in [
        ("8 B result", 0, 8, 1, 1_000),
        ("64 KiB result", 0, 64 << 10, 1, 100),
        ("1 MiB result", 0, 1 << 20, 1, 10),
        ("64 KiB request", 64 << 10, 8, 1, 100),
        ("64 pipelined calls", 0, 8, 64, 100),
    ] {
        let payload =
            serde_json::to_string(&SOURCE.chars().cycle().take(request).collect::<String>())
                .unwrap();
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (client, times) in clients.iter_mut().zip(&mut times) {
                times.extend((0..calls).map(|_| client.call(at_once, result, &payload)));
            }
        }
        let [floor, ours] = times.map(median);
        println!("{name:24}{floor:>12.1?}{ours:>12.1?}{:>7.2}×", ours.div_duration_f64(floor));
    }
    stop(home.path());
}

fn turn() {
    let (home, me) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let mut relay = command(&me, home.path());
    let floor = Client::host(relay.arg("relay").arg(home.path().join("floor.log")));
    let ours =
        Client::host(command(LANEWATCH, home.path()).args(["run", "--"]).arg(me).arg("server"));
    let (mut hosts, mut times) = ([floor, ours], [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        hosts.iter_mut().zip(&mut times).for_each(|(host, times)| times.push(host.turn()));
    }
    let [floor, ours] = times.map(median);
    let name = format!("a turn of {DELTAS} deltas");
    println!("{name:24}{floor:>12.1?}{ours:>12.1?}{:>7.2}×", ours.div_duration_f64(floor));
    stop(home.path());
}

fn history() {
    println!("\n{:24}{:>12}{:>12}{:>8}", "operations in the home", 100, HISTORY, "ratio");
    let [small, large] = [100, HISTORY].map(measure_home);
    for ((name, small), (_, large)) in small.times.into_iter().zip(large.times) {
        println!("{name:24}{small:>12.1?}{large:>12.1?}{:>7.2}×", large.div_duration_f64(small));
    }
    for ((name, small), (_, large)) in small.memory.into_iter().zip(large.memory) {
        println!("{name:24}{small:>8.1} MiB{large:>8.1} MiB{:>7.2}×", large / small);
    }
}

#[derive(Default)]
struct Measures {
    times: Vec<(&'static str, Duration)>,
    memory: Vec<(&'static str, f64)>,
}

fn measure_home(operations: usize) -> Measures {
    let (folder, mut measures) = (tempfile::tempdir().unwrap(), Measures::default());
    let home = folder.path();
    let mut client = through_lanewatch(home);
    (0..operations / 50).for_each(|_| _ = client.call(50, 200, r#""src/app.ts""#));
    let status = command(LANEWATCH, home).args(["status", "--json"]).output().unwrap().stdout;
    let keeper =
        serde_json::from_slice::<serde_json::Value>(&status).unwrap()["servers"][0]["keeper"]
            .take();
    measures.memory.push(("keeper", resident_mib(&keeper.to_string())));
    stop(home);

    let start = |_| {
        let time = timed(|| client = through_lanewatch(home));
        stop(home);
        time
    };
    measures.times.push(("start to first answer", median((0..ROUNDS).map(start).collect())));
    let mut list = command(LANEWATCH, home);
    list.args(["ops", "--json"]).stdout(Stdio::null());
    measures.times.push(("ops --json", timed(|| assert!(list.status().unwrap().success()))));

    let began = Instant::now();
    let mut inspector = Terminal::run(&[LANEWATCH], &environment(home));
    inspector.see(&["Overview"]);
    measures.times.push(("first frame", began.elapsed()));
    inspector.see(&["● live"]);
    measures.times.push(("history loaded", began.elapsed()));
    let mut answer = |keys: &str, shown: &str| {
        timed(|| {
            inspector.press(keys);
            inspector.see(&[shown]);
        })
    };
    answer("2", "following");
    let keys = (0..ROUNDS).flat_map(|_| [answer("g", "G to follow"), answer("G", "following")]);
    measures.times.push(("key to screen", median(keys.collect())));
    measures.times.push(("search of all payloads", answer("/absent\r", "Nothing matches")));
    answer("6", "Wire (");
    answer("", "following");
    measures.memory.push((
        "inspector, after all",
        resident_mib(&inspector.child.process_id().unwrap().to_string()),
    ));
    measures
}

fn resident_mib(pid: &str) -> f64 {
    let output = Command::new("ps").args(["-o", "rss=", "-p", pid]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().parse::<f64>().unwrap() / 1024.0
}
