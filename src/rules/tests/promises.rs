use std::fs;

use super::Sim;
use crate::sys::mishap;

#[test]
fn a_full_disk_refuses_requests_and_lets_the_rest_through_loudly() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    let stopped = sim.call(agent, "write", "a");
    sim.call(agent, "write", "b");
    mishap::fill_disk();
    sim.finish("done");
    sim.assert_told(agent, "done");
    sim.cancel(agent, stopped, "Stop");
    sim.call(agent, "write", "c");
    sim.assert_told(agent, "no storage space");
    assert_eq!(
        (sim.runs(), sim.count("notifications/cancelled"), sim.agent(agent).stderr.len()),
        (2, 1, 1)
    );

    mishap::clear();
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
