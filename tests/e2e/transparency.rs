//! What passes through a healthy link arrives as it was sent.

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, assert_contains};

#[test]
fn big_numbers_key_order_and_unknown_fields_survive_both_ways() {
    const ODD: &str =
        r#"{"z":9007199254740993,"a": 1.10,"huge":123456789012345678901234567890,"é":"\u00e9"}"#;
    let sandbox = Sandbox::new();
    let mut agent = sandbox.agent();
    let response = |id| format!(r#"{{"result":{ODD},"id":{id},"jsonrpc":"2.0"}}"#);
    let text = json!(response("$ID"));
    let params = format!(r#"{{"odd":{ODD},"name":"raw","arguments":{{"text":{text}}}}}"#);
    agent.send(format!(
        r#"{{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call","params":{params}}}"#
    ));

    assert_eq!(agent.read_line(), response("9007199254740993"));
    assert_contains(&sandbox.server.received().pop().unwrap(), &params);
    assert_contains(&fs::read_to_string(sandbox.recorded_file("lane.jsonl")).unwrap(), &params);
}

#[test]
fn the_ids_zero_one_and_quoted_one_stay_distinct() {
    let sandbox = Sandbox::new();
    let mut agent = sandbox.agent();
    let calls = [(json!(0), "zero"), (json!(1), "number"), (json!("1"), "string")];
    for (id, text) in &calls {
        let params = json!({"name": "write", "arguments": {"text": text, "gate": text}});
        let call = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params});
        agent.send(call.to_string());
    }
    sandbox.server.wait_for("ran", calls.len());

    for (id, text) in calls.into_iter().rev() {
        sandbox.open_gate(text);
        let answer = agent.read();
        assert_eq!((&answer["id"], &answer["result"]["content"][0]["text"]), (&id, &json!(text)));
    }
}

#[test]
fn a_line_of_20_mib_is_forwarded_whole_both_ways() {
    let sandbox = Sandbox::new();
    let text = "0123456789abcdef".repeat((20 << 20) / 16);
    assert!(sandbox.agent().call("write", &text).text() == text);
    assert!(sandbox.lanewatch(&["ops"]).succeeded().len() < 1_000);
}

#[test]
fn a_servers_question_is_answered_under_its_own_id() {
    let sandbox = Sandbox::new();
    let mut agent = sandbox.agent();
    let call = agent.begin_call("ask", "");
    let question = agent.read();
    assert_eq!(question["method"], "roots/list");
    agent.answer(call);
    agent.send(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"roots":[]}}}}"#, question["id"]));
    agent.ping();

    let answer = r#"{"jsonrpc":"2.0","id":"question","result":{"roots":[]}}"#;
    assert_contains(&sandbox.server.received().join("\n"), answer);
}

#[test]
fn an_input_schema_that_is_not_an_object_passes_unchanged_and_is_named() {
    let sandbox = Sandbox::new();
    let mut agent = sandbox.shim().server_arguments(&["--bad-schema"]).connect();
    let list = agent.request("tools/list", json!({})).0;
    let last = list["result"]["tools"].as_array().unwrap().last().unwrap();
    assert_eq!(*last, json!({"name": "broken", "inputSchema": true}));

    let noted = sandbox.journal("tools").remove(0);
    let mut faulty = noted["tools"].as_array().unwrap().clone();
    faulty.retain(|tool| tool["fault"].is_string());
    assert_eq!((faulty.len(), &faulty[0]["name"]), (1, &json!("broken")));
    assert_contains(&faulty[0]["fault"].to_string(), "not an object");
}
