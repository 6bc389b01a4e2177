// The TypeScript SDK's client, with fixed answers to a server's questions and a record of both.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as mcp from "@modelcontextprotocol/sdk/types.js";

/**
 * @import { StdioServerParameters } from "@modelcontextprotocol/sdk/client/stdio.js"
 * @import { Sandbox } from "./sandbox.js"
 */

/** @param {unknown} result */
export function textOf(result) {
  const { content } = mcp.CallToolResultSchema.parse(result);
  return content.flatMap((block) => (block.type === "text" ? block.text : [])).join("\n");
}

export class Agent extends Client {
  /** @type {Record<string, unknown>} */
  asked = {};
  /** @type {mcp.JSONRPCMessage[]} */
  received = [];

  /** @type {(sandbox: Sandbox, server: StdioServerParameters | URL) => Promise<Agent>} */
  static async start(sandbox, server) {
    const agent = new Agent(sandbox.project);
    sandbox.clients.push(agent);
    const transport =
      server instanceof URL
        ? new StreamableHTTPClientTransport(server)
        : new StdioClientTransport({ ...server, stderr: "ignore" });
    // Tapped here because the SDK drops progress that it reads together with the response.
    // oxlint-disable-next-line unicorn/prefer-add-event-listener -- a transport has no such method
    transport.onmessage = (message) => agent.received.push(message);
    await agent.connect(transport);
    return agent;
  }

  /** @param {string} root */
  constructor(root) {
    const capabilities = { sampling: {}, elicitation: {}, roots: {} };
    super({ name: "interop", version: "1" }, { capabilities });
    this.setRequestHandler(mcp.CreateMessageRequestSchema, ({ params }) => {
      this.asked.sampling = params;
      return {
        role: "assistant",
        model: "fixed",
        content: { type: "text", text: "a sampled reply" },
      };
    });
    this.setRequestHandler(mcp.ElicitRequestSchema, ({ params }) => {
      this.asked.elicitation = params;
      return { action: "accept", content: { name: "Ada", interpretation: "historical" } };
    });
    this.setRequestHandler(mcp.ListRootsRequestSchema, () => {
      this.asked.roots = {};
      return { roots: [{ uri: pathToFileURL(root).href, name: "project" }] };
    });
  }

  /** Ends the shim as a crash of the agent would: at once, with nothing cancelled. */
  crash() {
    assert.ok(this.transport instanceof StdioClientTransport && this.transport.pid);
    process.kill(this.transport.pid, "SIGKILL");
  }

  /** @param {string} kind The part of the method after `notifications/`. */
  notified(kind) {
    const notifications = this.received.filter(mcp.isJSONRPCNotification);
    return notifications
      .filter(({ method }) => method === `notifications/${kind}`)
      .map(({ params }) => params ?? {});
  }
}
