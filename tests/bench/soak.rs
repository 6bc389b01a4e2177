//! A million calls, with clients coming and going, one that has stopped reading, and the inspector
//! open. It fails unless memory, descriptors and the home's size level off.

use std::fs;
use std::thread;
use std::time::Duration;

use crate::home::{Home, own_server};
use crate::measure::{descriptors, memory_mib, timed};
use crate::peers::{BATCHING, Client};

const RETAINED_MIB: u64 = 64;
const TENTHS: usize = 10;
const CLIENTS_A_TENTH: usize = 20;
const BATCHES: usize = 100;
const COLUMNS: [&str; 5] =
    ["keeper MiB", "descriptors", "inspector MiB", "descriptors", "home MiB"];

pub fn run() {
    let (home, server) = (Home::new(), own_server(BATCHING));
    fs::create_dir(home.path(".lanewatch")).unwrap();
    let settings = format!("retain.size = '{RETAINED_MIB}MiB'");
    fs::write(home.path(".lanewatch/config.toml"), settings).unwrap();
    let mut stuck = Client::connect(home.shim(&server));
    stuck.begin(200, 100_000, "0");
    let (keeper, folder) = home.keeper();
    let mut terminal = home.inspector();
    let inspector = terminal.child.process_id().unwrap();

    println!("\n{:>9}{:>9}{}", "calls", "took", COLUMNS.map(|name| format!("{name:>15}")).concat());
    let mut peaks = [[0.0_f64; COLUMNS.len()]; TENTHS];
    for (tenth, peak) in peaks.iter_mut().enumerate() {
        let took = timed(|| {
            for number in tenth * CLIENTS_A_TENTH..(tenth + 1) * CLIENTS_A_TENTH {
                visit(Client::connect(home.shim(&server)), number);
                let files = fs::read_dir(&folder).unwrap().flatten();
                let size: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
                let [own, other] = [keeper, inspector].map(|pid| descriptors(pid) as f64);
                let [kept, shown] = [keeper, inspector].map(|pid| memory_mib(pid, "Rss:"));
                let now = [kept, own, shown, other, size as f64 / f64::from(1 << 20)];
                peak.iter_mut().zip(now).for_each(|(peak, now)| *peak = peak.max(now));
            }
        });
        let (calls, row) = ((tenth + 1) * 100_000, peak.map(|value| format!("{value:>15.1}")));
        println!("{calls:>9}{took:>9.1?}{}", row.concat());
    }
    Client::connect(home.shim(&server)).call(1, 8, r#""the-last-one""#);
    terminal.see(&["the-last-one"]);
    stuck.read_answers(200);

    for (column, name) in COLUMNS.iter().enumerate() {
        let most = |rows: &[[f64; 5]]| rows.iter().map(|row| row[column]).fold(0.0, f64::max);
        let (first_half, second_half) = peaks.split_at(TENTHS / 2);
        assert!(most(second_half) <= most(first_half) * 1.2 + 4.0, "{name} keeps growing");
    }
    assert!(peaks.iter().all(|row| row[4] <= RETAINED_MIB as f64), "the home outgrew its size");
}

/// Every fourth client is killed with an answer on its way.
fn visit(mut client: Client, number: usize) {
    (0..BATCHES).for_each(|_| _ = client.call(50, 8, r#""src/app.ts""#));
    if number.is_multiple_of(4) {
        client.begin(1, 100_000, &number.to_string());
        thread::sleep(Duration::from_micros(number as u64 * 10));
    } else {
        client.quit();
    }
}
