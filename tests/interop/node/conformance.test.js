// The official conformance suite, through lanewatch, against the Python SDK's example server.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { sandboxed } from "./sandbox.js";

/** @import { Sandbox } from "./sandbox.js" */

const { INTEROP_EXAMPLE: EXAMPLE, PATH } = process.env;
const PYTHON = [`PYTHONPATH=${EXAMPLE}`, "python"];
const STDIO = "from mcp_everything_server.server import mcp; mcp.run()";
const SCORED = { "2025-11-25": 30, "2026-07-28": 37 };

/** @type {Record<string, (sandbox: Sandbox) => Promise<URL>>} */
const ROUTES = {
  "serve -- CMD": (sandbox) => sandbox.serve("--", "env", ...PYTHON, "-c", STDIO, sandbox.home),
  "serve --url": async (sandbox) => {
    const args = [...PYTHON, "-m", "mcp_everything_server", "--port", "0"];
    return sandbox.serve("--url", (await sandbox.listen("env", args)).url.href);
  },
};

/** @type {(sandbox: Sandbox, url: URL, era: string) => Promise<{ ok: boolean, report: string }>} */
const runSuite = ({ home }, url, era) =>
  new Promise((resolve) => {
    const args = ["server", "--url", url.href, "--requirements", era];
    const options = { env: { HOME: home, PATH }, cwd: home, timeout: 300_000 };
    execFile("conformance", args, options, (error, stdout) =>
      resolve({ ok: !error, report: stdout + (error ?? "") }),
    );
  });

for (const [route, start] of Object.entries(ROUTES)) {
  for (const [era, scored] of Object.entries(SCORED)) {
    sandboxed(`${route}: passes all ${scored} scored scenarios of ${era}`, async (sandbox) => {
      const { ok, report } = await runSuite(sandbox, await start(sandbox), era);
      assert.ok(ok, report);
      // The exit code alone would also accept scenarios that were skipped or checked nothing.
      const [summary, unscored = ""] = report.split("Not scored for");
      const passed = [...summary.matchAll(/^✓ (\S+): [1-9]\d* passed, 0 failed/gm)];
      const counted = passed.filter(([, name]) => !unscored.includes(` ${name} (`));
      assert.equal(counted.length, scored, report);
    });
  }
}
