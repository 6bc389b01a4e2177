use serde_json::json;

use super::Sim;

const CANCELLED: &str = "notifications/cancelled";

#[test]
fn on_cancel_decides_which_cancellations_reach_the_server() {
    for (setting, timeout_forwarded, stop_forwarded) in
        [("on_cancel=auto", 0, 1), ("on_cancel=forward", 1, 1), ("on_cancel=finish", 0, 0)]
    {
        let forwarded = |reason| {
            let mut sim = Sim::new();
            let agent = sim.connect(&[setting]);
            let id = sim.call(agent, "write", "a");
            sim.cancel(agent, id, reason);
            sim.count(CANCELLED)
        };
        assert_eq!(
            (forwarded("timed out after 3s"), forwarded("Stop")),
            (timeout_forwarded, stop_forwarded),
            "{setting}"
        );
    }
}

#[test]
fn a_stop_reaches_the_server_under_its_id_and_leaves_doubt_that_needs_nobody() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    let id = sim.call(agent, "write", "a");
    let upstream = sim.last_received()["id"].clone();
    sim.cancel(agent, id, "Stop");
    assert_eq!(sim.last_received()["params"], json!({"requestId": upstream, "reason": "Stop"}));
    assert_eq!((sim.states(), sim.needing_person()), (vec!["in-doubt"], 0));
    sim.finish("done anyway");
    assert_eq!((sim.states(), sim.needing_person(), sim.is_silent(agent)), (vec!["lost"], 0, true));
}

#[test]
fn an_error_that_acknowledges_a_stop_is_no_receipt() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    let id = sim.call(agent, "write", "a");
    sim.cancel(agent, id, "Stop");
    sim.finish_with("error", json!({"code": 0, "message": "Request cancelled"}));
    assert_eq!(sim.states(), ["in-doubt"]);
}

#[test]
fn a_stopped_read_stays_cancelled_even_if_it_is_answered() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    let id = sim.call(agent, "read", "a");
    sim.cancel(agent, id, "Stop");
    sim.finish("late");
    assert_eq!((sim.states(), sim.is_silent(agent)), (vec!["cancelled"], true));
}

#[test]
fn stopping_a_retry_stops_the_call_that_it_joined() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    sim.abandon(agent, "write", "a");
    let retry = sim.call(agent, "write", "a");
    sim.cancel(agent, retry, "Stop");
    assert_eq!(
        (sim.states(), sim.count(CANCELLED), sim.needing_person()),
        (vec!["in-doubt", "cancelled"], 1, 0)
    );
}

#[test]
fn one_reason_for_everything_is_a_timeout_only_at_client_timeout() {
    for (waited, forwarded) in [("200s", 1), ("299s", 0), ("301s", 0), ("310s", 1)] {
        let mut sim = Sim::new();
        let agent = sim.connect(&["client_timeout=300s"]);
        let id = sim.call(agent, "write", "a");
        sim.wait(waited);
        sim.cancel(agent, id, "MCP request cancelled by caller");
        assert_eq!(sim.count(CANCELLED), forwarded, "after {waited}");
    }
}

#[test]
fn a_silent_timeout_is_inferred_and_the_response_is_still_sent() {
    let mut sim = Sim::new();
    let agent = sim.connect(&["client_timeout=1s"]);
    let first = sim.call(agent, "write", "a");
    sim.wait("3s");
    sim.finish("late");
    assert_eq!((&sim.next(agent)["id"], sim.states()), (&json!(first), vec!["lost"]));
    sim.call(agent, "write", "a");
    sim.assert_told(agent, "not run again");
}

#[test]
fn a_cancellation_that_crosses_the_answer_makes_it_lost() {
    for (gap, reason, state) in
        [("5ms", "Stop", "lost"), ("1m", "timed out", "lost"), ("1m", "Stop", "delivered")]
    {
        let mut sim = Sim::new();
        let agent = sim.connect(&[]);
        let id = sim.call(agent, "write", "a");
        sim.finish("done");
        sim.wait(gap);
        sim.checkpoint();
        sim.cancel(agent, id, reason);
        assert_eq!((sim.states(), sim.count(CANCELLED)), (vec![state], 0), "{reason} after {gap}");
    }
}

#[test]
fn an_answer_or_a_replay_that_the_shim_could_not_write_is_lost() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    sim.complete(agent, "write", "a");
    sim.complete(agent, "write", "b");
    sim.agent(agent).lines -= 1;
    sim.disconnect(agent);
    assert_eq!(sim.states(), ["delivered", "lost"]);

    let successor = sim.connect(&[]);
    sim.call(successor, "write", "b");
    sim.agent(successor).lines -= 1;
    sim.disconnect(successor);
    assert_eq!((sim.states(), sim.needing_person()), (vec!["delivered", "lost", "replayed"], 1));
}

#[test]
fn a_vanished_clients_write_is_left_to_finish_and_its_read_is_not() {
    let mut sim = Sim::new();
    let agent = sim.connect(&[]);
    sim.call(agent, "read", "a");
    sim.call(agent, "write", "a");
    sim.disconnect(agent);
    assert_eq!((sim.states(), sim.link_state()), (vec!["cancelled", "in-flight"], "lingering"));
    sim.finish("late");
    assert_eq!((sim.states(), sim.link_state()), (vec!["cancelled", "lost"], "stopped"));
    assert!(sim.engine.is_idle() && sim.engine.next_deadline().is_none());
}

#[test]
fn a_call_left_to_finish_is_in_doubt_after_linger_unless_a_retry_waits_for_it() {
    let mut sim = Sim::new();
    let agent = sim.connect(&["linger=10m"]);
    sim.abandon(agent, "write", "a");
    sim.abandon(agent, "write", "b");
    sim.call(agent, "write", "b");
    sim.wait("11m");
    assert_eq!(
        (sim.states(), sim.count(CANCELLED)),
        (vec!["in-doubt", "in-flight", "in-flight"], 0)
    );
}
