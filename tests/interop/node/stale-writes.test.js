// A write on server-filesystem whose response is lost beyond lanewatch, and then retried.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { isJSONRPCResultResponse } from "@modelcontextprotocol/sdk/types.js";
import { Agent, textOf } from "./agent.js";
import { eventually, sandboxed } from "./sandbox.js";

/** @typedef {Parameters<Agent["callTool"]>[0]} Call */

/** @param {Awaited<ReturnType<Agent["callTool"]>>} result */
const structuredText = (result) => String(Object(result.structuredContent).content);

/**
 * Drops the response on its way into the SDK, which then cancels the call as timed out.
 * @type {(agent: Agent, call: Call) => Promise<void>}
 */
const loseResponse = async (agent, call) => {
  const { transport } = agent;
  assert.ok(transport);
  const { onmessage } = transport;
  const timeout = new AbortController();
  /** @type {typeof onmessage} */
  const drop = (message) => {
    if (!isJSONRPCResultResponse(message)) return onmessage?.(message);
    Object.assign(transport, { onmessage });
    return timeout.abort("Request timed out");
  };
  Object.assign(transport, { onmessage: drop });
  await assert.rejects(agent.callTool(call, undefined, { signal: timeout.signal }), /timed out/);
};

sandboxed("no retry of a lost write undoes a newer one", async (sandbox) => {
  const { command, args } = sandbox.direct("filesystem");
  const shim = sandbox.shim(["--set", "operation_ids=ask", "--", command, ...args]);
  const agent = await Agent.start(sandbox, shim);
  // From here on the client checks every result against the listed schema, replays included.
  const tool = (await agent.listTools()).tools.find(({ name }) => name === "write_file");
  assert.equal(tool?.outputSchema?.additionalProperties, false);
  assert.ok(tool.inputSchema.required?.includes("operationId"));

  const path = join(sandbox.project, "plan.txt");
  const readHash = async () => {
    const result = await agent.callTool({ name: "read_text_file", arguments: { path } });
    return structuredText(result).match(/sha256:\w{64}/)?.[0];
  };
  /** @type {(operationId: string, expectedBeforeHash?: string) => Call} */
  const write = (operationId, expectedBeforeHash) => ({
    name: "write_file",
    arguments: { path, content: "the agent's", operationId, expectedBeforeHash },
  });
  fs.writeFileSync(path, "first");
  const oldHash = await readHash();
  await loseResponse(agent, write("one", oldHash));
  await eventually(() => sandbox.states("write_file"), ["lost"]);
  assert.equal(fs.readFileSync(path, "utf8"), "the agent's");
  fs.writeFileSync(path, "newer");

  const receipt = await agent.callTool(write("one", oldHash));
  assert.ok(!receipt.isError);
  assert.match(structuredText(receipt), /^Successfully wrote.*was not run again/s);
  assert.equal(fs.readFileSync(path, "utf8"), "newer");

  const refusal = await agent.callTool(write("two", oldHash));
  assert.equal(refusal.isError, true);
  assert.match(textOf(refusal), /has changed/);
  assert.equal(fs.readFileSync(path, "utf8"), "newer");

  await agent.callTool(write("three", await readHash()));
  assert.equal(fs.readFileSync(path, "utf8"), "the agent's");
});
