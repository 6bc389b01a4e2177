use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::Sim;
use crate::journal::{ClientId, OpNumber};
use crate::rules::{Fate, Order};
use crate::state::Server;
use crate::wire::http::Rejection;

#[test]
fn a_full_disk_refuses_requests_and_lets_the_rest_through_loudly() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    let stopped = sim.call(agent, "write", "a");
    sim.call(agent, "write", "b");
    sim.disk_full.set(true);
    sim.finish("done");
    sim.assert_told(agent, "done");
    sim.cancel(agent, stopped, "Stop");
    sim.call(agent, "write", "c");
    sim.assert_told(agent, "no storage space");
    assert_eq!(
        (sim.runs(), sim.count("notifications/cancelled"), sim.agent(agent).stderr.len()),
        (2, 1, 1)
    );

    sim.disk_full.set(false);
    sim.complete(agent, "write", "c");
    sim.replace_keeper();
    assert_eq!(sim.states(), ["in-doubt", "delivered", "refused", "delivered"]);
}

#[test]
fn a_response_that_reached_only_the_lane_is_a_receipt_for_the_next_keeper() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    sim.call(agent, "write", "a");
    let before = fs::read(sim.folder.journal()).unwrap();
    sim.finish("first result");
    fs::write(sim.folder.journal(), [&before[..], br#"{"at":17,"deliv"#].concat()).unwrap();
    sim.replace_keeper();
    let successor = sim.connect(&[]);
    sim.call(successor, "write", "a");
    sim.assert_told(successor, "first result");
}

#[test]
fn a_lane_that_lost_its_end_never_yields_another_calls_result() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    sim.abandon(agent, "write", "a");
    let before = fs::read(sim.folder.lane()).unwrap();
    sim.finish("first result");
    let lane = fs::read_to_string(sim.folder.lane()).unwrap();
    let other = lane[before.len()..].replace(r#""op":3"#, r#""op":9"#);
    fs::write(sim.folder.lane(), [before, other.into()].concat()).unwrap();
    sim.call(agent, "write", "a");
    assert_eq!(sim.next(agent)["result"]["isError"], true);
}

#[test]
fn the_keeper_forgets_what_is_settled() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    (0..50).for_each(|_| _ = sim.complete(agent, "write", "a"));
    sim.lose(agent, "write", "b");
    sim.disconnect(agent);
    sim.checkpoint();
    assert_eq!(sim.states(), ["lost"]);
    sim.wait("31m");
    sim.engine.tick(sim.now);
    sim.checkpoint();
    assert!(sim.states().is_empty() && sim.engine.state().clients.is_empty());
}

const SETUPS: [&[&str]; 9] = [
    &[],
    &["USER=other"],
    &["client_timeout=2s", "linger=5s"],
    &["on_cancel=finish", "hold=500ms"],
    &["on_cancel=forward"],
    &["mode=observe", "client_timeout=2s"],
    &["reconnect.attempts=1", "reconnect.exhaustion=unregister", "keepalive=1s"],
    &["BEARER=ann"],
    &["BEARER=bob", "linger=5s"],
];

/// What a server at a URL may do with a request.
const FATES: [fn(&serde_json::Value) -> Option<Fate>; 4] = [
    |_| Some(Fate::Broken("the connection broke".into())),
    |_| Some(Fate::Unreached("connection refused".into())),
    |_| Some(Fate::Rejected(Rejection::with_status(401))),
    |_| Some(Fate::SessionGone { rejection: Rejection::with_status(404), is_current: true }),
];

/// One step of a random schedule. `ids` says for each request whether an answer is due.
pub fn step(
    sim: &mut Sim,
    ids: &mut BTreeMap<u64, (ClientId, bool)>,
    (kind, pick): (u8, usize),
) -> Option<()> {
    let attached: Vec<_> =
        sim.agents.iter().filter(|(_, a)| a.released.is_none()).map(|(id, _)| *id).collect();
    let client = attached.get(pick % attached.len().max(1)).copied();
    let op = OpNumber(sim.engine.state().last_op.0.saturating_sub(pick as u64 % 4));
    match kind {
        0 => _ = sim.connect(SETUPS[pick % SETUPS.len()]),
        1 => _ = sim.attach(SETUPS[pick % SETUPS.len()]),
        2..=8 => {
            _ = ids.insert(
                sim.call(client?, ["write", "write", "read"][pick % 3], ["a", "b"][pick / 3 % 2]),
                (client?, true),
            )
        }
        9..=12 => {
            let (&id, (owner, due)) = ids.iter_mut().rev().nth(pick % 3)?;
            *due &= sim.agents[owner].inbox.iter().any(|answer| answer["id"] == id);
            sim.cancel(*owner, id, ["timed out", "timed out", "Stop"][pick / 3 % 3]);
        }
        13..=15 => {
            let last = sim.running.len().checked_sub(1)?;
            sim.running.swap(pick % (last + 1), last);
            sim.finish("done");
        }
        16 | 17 => sim.wait(["10ms", "1s", "3s", "40m"][pick % 4]),
        18 => sim.disconnect(client?),
        19 => sim.close_input(client?),
        20 if sim.is_remote => {
            sim.running.last()?;
            sim.meet_fate(FATES[pick % 4](&json!({}))?);
        }
        20 => sim.live.last().is_some().then(|| sim.crash())?,
        21 => {
            let orders = [
                Order::Replay(op),
                Order::Rerun(op, None),
                Order::Cancel(op),
                Order::Dismiss(vec![op]),
                Order::Stop,
                Order::Restart,
                Order::Reconnect,
            ];
            sim.act(orders[pick / 4 % orders.len()].clone()).ok()?;
        }
        22 => sim.checkpoint(),
        23 => sim.disk_full.set(pick % 3 == 0),
        24 => {
            sim.ignores = [vec![], vec!["initialize", "server/discover"], vec!["tools/list"]]
                [pick % 3]
                .clone()
        }
        25 => sim.ignores_eof = pick % 2 == 0,
        26 => _ = sim.request(client?, "server/discover", json!({})),
        27 if sim.is_remote => sim.fate = FATES.get(pick % 8).copied().unwrap_or(|_| None),
        27 => sim.is_broken = pick % 3 == 0,
        28 => sim.sleep(std::time::Duration::from_hours(1)),
        // Client ids that never reached the disk would be given out again.
        _ => (pick % 4 == 0 && !sim.engine.has_unwritten()).then(|| sim.replace_keeper())?,
    }
    Some(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn under_any_schedule_each_call_gets_one_answer_and_nothing_is_left(
        schedule in prop::collection::vec((0..30_u8, 0..63_usize), 1..80),
        is_remote: bool,
    ) {
        let (mut sim, mut ids) = (Sim::new(), BTreeMap::new());
        sim.is_remote = is_remote;
        sim.connect(&[]);
        for each in schedule {
            step(&mut sim, &mut ids, each);
        }
        sim.disk_full.set(false);
        sim.settle();
        let attached: Vec<_> = sim.agents.iter().filter(|(_, a)| a.released.is_none()).map(|(id, _)| *id).collect();
        attached.iter().for_each(|client| sim.close_input(*client));
        sim.wait("2h");

        for (id, (client, due)) in ids {
            let answers = sim.agents[&client].inbox.iter().filter(|answer| answer["id"] == id).count();
            let expected = if attached.contains(&client) { usize::from(due)..=usize::from(due) } else { 0..=usize::from(due) };
            prop_assert!(expected.contains(&answers), "request {id} got {answers} answers");
        }
        prop_assert!(sim.engine.is_idle() && (is_remote || sim.live.is_empty()));
        prop_assert!(sim.engine.calls.is_empty() && sim.engine.next_deadline().is_none());
        let mut reader = Server::new(sim.folder.clone());
        reader.catch_up();
        prop_assert_eq!(reader.state.open().count(), 0);
    }
}
