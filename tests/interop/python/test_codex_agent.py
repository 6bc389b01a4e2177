"""Codex as the agent, in a whole turn, with lanewatch in front of its MCP server."""

import asyncio
import json

from codex import Codex
from sandbox import BINARY, Sandbox, eventually

TOOL_TIMEOUT = 3


async def test_model_that_retries_after_a_timeout_gets_the_only_run(
    sandbox: Sandbox, codex: Codex
) -> None:
    witness = sandbox.direct("witness")
    # Codex words a timeout like a Stop, so only the moment of its cancellation tells them apart.
    shim = ["run", "--set", f"client_timeout={TOOL_TIMEOUT}s", "--", witness.command, *witness.args]
    codex.configure(witness.model_copy(update={"command": BINARY, "args": shim}), TOOL_TIMEOUT)
    for _ in range(2):
        codex.model.will_call("deploy", {}, namespace="mcp__witness")

    # Unless a server is required, Codex begins the turn without waiting for its tools.
    flags = ["--json", "--skip-git-repo-check", "-c", "mcp_servers.witness.required=true"]
    turn = asyncio.create_task(codex.run("codex", "exec", *flags, "Go on."))
    try:
        await eventually(lambda: len(sandbox.states("deploy")), 2)
    finally:
        sandbox.open_gate()
        events = (await turn).splitlines()

    assert json.loads(events[-1])["type"] == "turn.completed"
    assert sandbox.witnessed() == ["started", "finished"]
    assert sandbox.states("deploy") == ["recovered", "replayed"]
    timeout, retry = codex.model.tool_outputs()
    assert "timed out" in timeout
    assert '"run":1' in "".join(retry.split())
    assert "[lanewatch]" in retry
