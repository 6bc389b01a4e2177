//! What the scripted agent does. It knows only what its tools' results tell it, so a scene moves
//! on only when the cure has really reached it.

use serde_json::json;

use super::agent::{Agent, Scene};
use super::server::Role;

pub const ALL: [(Role, Scene); 5] = [
    (Role::Deploy, lost_deploy),
    (Role::Db, crashed_migration),
    (Role::Files, retried_tests),
    (Role::Shell, orphaned_dev_server),
    (Role::Tickets, outage),
];

/// The server goes down for a while, and its tools stay. It comes back by itself.
fn outage(agent: &mut Agent<'_>) -> Option<()> {
    loop {
        agent.call("list_tickets", json!({ "query": "is:open" }), 15.0)?;
        agent.think(60.0)?;
    }
}

/// A deploy outlasts the timeout, and the agent never learns its id. The cure is a replay.
fn lost_deploy(agent: &mut Agent<'_>) -> Option<()> {
    for release in 1.. {
        let version = format!("2.{release}.0");
        agent.call("deploy", json!({ "name": "checkout", "version": version }), 1.5)?;
        while !agent.call("health", json!({ "name": "checkout" }), 5.0)?.contains("deployment id") {
            agent.think(2.0)?;
        }
        agent.think(25.0)?;
    }
    Some(())
}

/// A dev server starts, and the agent never learns its session. The cure is a hand-back.
fn orphaned_dev_server(agent: &mut Agent<'_>) -> Option<()> {
    loop {
        agent.call("exec_command", json!({ "cmd": "npm run dev", "yieldTimeMs": 700 }), 0.3)?;
        let session = loop {
            agent.think(3.0)?;
            let result = agent.call("read", json!({ "path": "package.json" }), 5.0)?;
            let told =
                result.split_once("has sessionId ").and_then(|(_, rest)| rest.split(',').next());
            if let Some(session) = told.and_then(|number| number.parse::<u64>().ok()) {
                break session;
            }
        };
        let poll = json!({ "sessionId": session, "yieldTimeMs": 100 });
        while agent.call("write_stdin", poll.clone(), 5.0)?.contains("Process running") {
            agent.think(8.0)?;
        }
        agent.think(15.0)?;
    }
}

/// The server crashes in the middle of a migration. The cure is a rerun.
fn crashed_migration(agent: &mut Agent<'_>) -> Option<()> {
    for column in ["currency", "coupon", "gift_note", "carrier"].iter().cycle() {
        let name = format!("add_orders_{column}");
        agent.call("migrate", json!({ "name": name }), 10.0)?;
        while !agent
            .call("query", json!({ "query": "select name from migrations" }), 5.0)?
            .ends_with(&name)
        {
            agent.think(3.0)?;
        }
        agent.think(35.0)?;
    }
    Some(())
}

/// Ordinary work, with a test run that times out and is retried. That one needs nobody.
fn retried_tests(agent: &mut Agent<'_>) -> Option<()> {
    for rate in 1.. {
        let content = format!(
            "export function total(items: Item[]) {{\n  return sum(items) * 1.{rate:02};\n}}\n"
        );
        agent.call("write_file", json!({ "path": "cart.ts", "content": content }), 5.0)?;
        agent.call("read_file", json!({ "path": "cart.ts" }), 5.0)?;
        agent.call("read_file", json!({ "path": "cart.test.ts" }), 5.0)?;
        agent.call("run_tests", json!({ "command": "npm test" }), 3.0)?;
        agent.think(2.5)?;
        agent.call("run_tests", json!({ "command": "npm test" }), 3.0)?;
        agent.think(1.0)?;
        agent.call("search", json!({ "pattern": "total" }), 60.0)?;
        agent.think(4.0)?;
    }
    Some(())
}
