//! What the scripted agent does. It knows only what its tools' results tell it, so a scene moves
//! on only when the cure has really reached it.

use serde_json::json;

use super::agent::{Agent, Scene};
use super::server::Role;

pub const ALL: [(Role, Scene); 3] =
    [(Role::Deploy, lost_deploy), (Role::Db, crashed_migration), (Role::Files, retried_tests)];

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
