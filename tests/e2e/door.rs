//! What `serve` turns away. None of it runs, and the session goes on.

use serde_json::json;

use crate::support::{HttpAgent, Sandbox, assert_contains, run_to_end};

const TOKEN: &str = "hush-hush-token-of-the-door";
const PUBLIC: [&str; 2] = ["--public-url", "https://tunnel.invalid"];

#[track_caller]
fn assert_undisturbed(sandbox: &Sandbox, agent: &mut HttpAgent) {
    assert_eq!(agent.call("write", "welcome").text(), "welcome");
    assert_eq!(sandbox.server.runs(), ["write welcome"]);
}

#[track_caller]
fn assert_header_is_refused(header: (&str, &str), status: u16) {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(None, &[]);
    let mut agent = served.connect(TOKEN);
    assert_eq!(agent.begin_call(&[header], "write", "unwelcome").response().status, status);
    assert_undisturbed(&sandbox, &mut agent);
}

#[test]
fn a_foreign_host_gets_403() {
    assert_header_is_refused(("host", "other.invalid"), 403);
}

#[test]
fn a_foreign_origin_gets_403() {
    assert_header_is_refused(("origin", "https://other.invalid"), 403);
}

#[test]
fn a_wrong_content_type_gets_415() {
    assert_header_is_refused(("content-type", "text/plain"), 415);
}

#[test]
fn an_unknown_session_gets_404() {
    assert_header_is_refused(("mcp-session-id", "never-issued"), 404);
}

#[test]
fn a_deleted_session_gets_404() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(None, &[]);
    let (mut leaving, mut staying) = (served.connect(TOKEN), served.connect(TOKEN));
    assert_eq!(leaving.send("DELETE", &[], "").response().status, 200);
    assert_eq!(leaving.begin_call(&[], "write", "late").response().status, 404);
    assert_undisturbed(&sandbox, &mut staying);
}

#[test]
fn a_malformed_body_gets_400() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(None, &[]);
    let mut agent = served.connect(TOKEN);
    for (body, code) in [(r#"{"jsonrpc":"2.0","id":"#, -32700), (r#"{"hello":1}"#, -32600)] {
        let mut response = agent.send("POST", &[], body).response();
        assert_eq!(response.status, 400, "{body}");
        assert_eq!(response.message()["error"]["code"], code, "{body}");
    }
    assert_undisturbed(&sandbox, &mut agent);
}

#[test]
fn an_oversized_body_gets_413_before_it_is_sent() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(None, &["--set", "max_message=1MiB"]);
    let mut agent = served.connect(TOKEN);
    let response = agent.send("POST", &[("content-length", "1048577")], "").response();
    assert_eq!(response.status, 413);
    assert_contains(&response.text(), "max_message");
    assert_undisturbed(&sandbox, &mut agent);
}

#[test]
fn a_body_that_stops_arriving_disturbs_nobody() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(None, &[]);
    let mut agent = served.connect(TOKEN);
    let _stalled = agent.send("POST", &[("content-length", "100")], r#"{"jsonrpc":"#);
    assert_undisturbed(&sandbox, &mut agent);
}

#[test]
fn newer_era_headers_that_contradict_the_body_get_400() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(None, &[]);
    let mut agent = served.stranger(TOKEN);
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let mut call = |named| {
        let version = ("mcp-protocol-version", "2026-07-28");
        let headers = [version, ("mcp-method", "tools/call"), ("mcp-name", named)];
        let params = json!({"name": "write", "arguments": {"text": named}, "_meta": meta});
        agent.begin(&headers, "tools/call", params).response()
    };
    let mut refused = call("read");
    assert_eq!((refused.status, &refused.message()["error"]["code"]), (400, &json!(-32020)));
    assert_eq!(call("write").message()["result"]["isError"], false);
    assert_eq!(sandbox.server.runs(), ["write write"]);
}

#[test]
fn a_command_is_not_served_at_a_public_url_without_a_good_token() {
    let sandbox = Sandbox::new();
    for token in [None, Some("short")] {
        let mut serve = sandbox.serve_command(None, &PUBLIC);
        serve.envs(token.map(|token| ("LANEWATCH_TOKEN", token)));
        assert_contains(&run_to_end(&mut serve).failed_with(2), "LANEWATCH_TOKEN");
    }
}

#[test]
fn only_the_token_opens_a_public_command_and_it_reaches_neither_server_nor_disk() {
    let sandbox = Sandbox::new();
    let mut serve = sandbox.serve_command(None, &PUBLIC);
    let served = sandbox.start_serving(serve.env("LANEWATCH_TOKEN", TOKEN));
    let refused = served.stranger("not-the-token-of-the-door").handshake(&[]);
    assert_eq!((refused.status, refused.head.header("www-authenticate")), (401, Some("Bearer")));
    assert_eq!(served.fetch("POST /mcp", &[], "").status, 401);
    assert_eq!(sandbox.server.count("started"), 0);

    let mut agent = served.connect(TOKEN);
    assert_contains(&agent.call("env", "LANEWATCH_TOKEN").tool_error(), "not found");
    assert_eq!(agent.call("read", TOKEN).text(), TOKEN);
    sandbox.assert_in_no_file(TOKEN);
}

#[test]
fn the_public_urls_host_and_origin_are_let_in() {
    let sandbox = Sandbox::new();
    let mut serve = sandbox.serve_command(None, &PUBLIC);
    let served = sandbox.start_serving(serve.env("LANEWATCH_TOKEN", TOKEN));
    let status = |host, origin| {
        served.stranger(TOKEN).handshake(&[("host", host), ("origin", origin)]).status
    };
    assert_eq!(status("tunnel.invalid", "https://tunnel.invalid"), 200);
    assert_eq!(status("other.invalid", "https://tunnel.invalid"), 403);
    assert_eq!(status("tunnel.invalid", "http://tunnel.invalid"), 403);
}

#[test]
fn serve_does_not_stand_in_front_of_itself() {
    let arguments = ["serve", "--listen", "1", "--url", "http://localhost:1/mcp"];
    assert_contains(&Sandbox::new().lanewatch(&arguments).failed_with(2), "the server's own port");
}
