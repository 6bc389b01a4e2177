//! Carriers through `serve --url`, on a stand-in that binds a pairing to a login and a session.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::{Remote, Sandbox, Served, assert_contains, reply, wait_until};

const ALICE: &str = "hush-hush-token-of-alice";
const CREDENTIAL: &str = "hush-hush-carrier-credential";
const ID: &str = "carrier_5d0e6b2a-9c41f100";
const UNPAIRED: &str = "A current paired carrier is required";
const TOOLS: [&str; 4] = [
    "coordination_pair",
    "coordination_resume",
    "coordination_carrier_status",
    "work_resume_prepare",
];

fn stand_in(sandbox: &Sandbox) -> Remote {
    let (remote, proved) = (Remote::start(sandbox), Mutex::new(BTreeSet::new()));
    remote.intercept(move |request| {
        let (message, mut proved) = (request.message(), proved.lock().unwrap());
        let session = (request.head.header("authorization")?.to_owned(), request.session()?);
        let text = |text: &str, is_error| json!({"content": [{"type": "text", "text": text}], "isError": is_error});
        let contract = json!({"operations": ["worktree_write"], "scope": ["/shop"]});
        let carrier = json!({"id": ID, "version": 1, "contract": contract, "validity": {"expiresAt": "2999-01-01T00:00:00.000Z"}});
        let result = match (&*request.method(), message["params"]["name"].as_str()) {
            ("DELETE", _) => return proved.remove(&session).then(|| reply(200, &[], "")),
            ("tools/list", _) => json!({"tools": TOOLS.map(|name| json!({"name": name, "inputSchema": {"type": "object"}}))}),
            (_, None) => return None,
            (_, Some("coordination_pair")) => text(&json!({"pendingId": "pair_1", "credential": CREDENTIAL}).to_string(), false),
            (_, Some("coordination_resume")) if message["params"]["arguments"]["credential"] == CREDENTIAL => {
                proved.insert(session);
                text(&carrier.to_string(), false)
            }
            (_, Some("coordination_resume")) => text(UNPAIRED, true),
            _ if proved.contains(&session) => text(&carrier.to_string(), false),
            _ => text(UNPAIRED, true),
        };
        Some(reply(200, &[], &json!({"jsonrpc": "2.0", "id": message["id"], "result": result}).to_string()))
    });
    remote
}

/// On a session of its own, as some hosts do. Returns the result's text blocks.
fn call(
    served: &Served,
    (token, chat): (&str, Value),
    tool: &str,
    arguments: Value,
) -> Vec<String> {
    let mut agent = served.connect(token);
    let params = json!({"name": tool, "arguments": arguments, "_meta": {"openai/session": chat}});
    let blocks = agent.request("tools/call", params).0["result"]["content"].take();
    assert_eq!(agent.send("DELETE", &[], "").response().status, 200);
    blocks.as_array().unwrap().iter().map(|block| block["text"].as_str().unwrap().into()).collect()
}

fn alice() -> (&'static str, Value) {
    (ALICE, "chat".into())
}

fn pair_and_resume(served: &Served) -> Vec<String> {
    assert_contains(&call(served, alice(), TOOLS[0], json!({}))[0], CREDENTIAL);
    call(served, alice(), TOOLS[1], json!({"credential": CREDENTIAL}))
}

#[test]
fn an_unpinned_pairing_is_shown_broken_and_its_next_one_can_be_pinned() {
    let sandbox = Sandbox::new();
    let remote = stand_in(&sandbox);
    let served = sandbox.serve(Some(&remote), &[]);
    assert_contains(&pair_and_resume(&served)[1], "will not carry over");
    let (refusal, both) =
        (call(&served, alice(), TOOLS[3], json!({})), "paired on session 2, called on session 3");
    assert_eq!(refusal[0], UNPAIRED);
    assert_contains(&refusal[1], both);
    let carrier = sandbox.status()["carriers"][0].take();
    assert_eq!([&carrier["id"], &carrier["state"], &carrier["reason"]], [ID, "broken", both]);

    sandbox.lanewatch(&["pin", "9c41f100"]).failed_with(2);
    sandbox.lanewatch(&["pin", "9c41f100", "--yes"]).succeeded();
    let resumed = pair_and_resume(&served);
    assert_eq!(call(&served, alice(), TOOLS[3], json!({})), resumed);
}

#[test]
fn a_pinned_carrier_is_the_same_on_every_session_of_its_conversation_and_of_no_other() {
    let sandbox = Sandbox::new();
    let remote = stand_in(&sandbox);
    let served = sandbox.serve(Some(&remote), &["--set", "carriers.pin=true"]);
    let resumed = pair_and_resume(&served);
    for tool in &TOOLS[2..] {
        assert_eq!(call(&served, alice(), tool, json!({})), resumed);
    }
    for stranger in
        [(ALICE, "other".into()), (ALICE, Value::Null), ("hush-hush-token-of-bob", "chat".into())]
    {
        assert_eq!(call(&served, stranger, TOOLS[3], json!({})), [UNPAIRED]);
    }
    let wrong = json!({"carrierCredential": "hush-hush-wrong"});
    assert_eq!(call(&served, alice(), TOOLS[3], wrong), [UNPAIRED]);

    let is_ended = || remote.received("DELETE").iter().any(|request| request.session() == Some(2));
    assert!(!is_ended());
    sandbox.lanewatch(&["unpin", ID]).succeeded();
    wait_until("the pinned session ends", is_ended);
    assert_eq!(call(&served, alice(), TOOLS[3], json!({}))[0], UNPAIRED);
    sandbox.assert_in_no_file("hush-hush");
}
