"""One test's home: the commands that start servers in it, and what can be seen from outside."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
from mcp import StdioServerParameters

BINARY = os.environ["INTEROP_BINARY"]
SOURCES = os.environ["INTEROP_SOURCES"]
SERVERS: dict[str, Any] = json.loads(Path(SOURCES, "servers.json").read_text())
PATIENCE = 20


async def eventually(probe: Callable[[], object], expected: object) -> None:
    with anyio.move_on_after(PATIENCE):
        while probe() != expected:
            await anyio.sleep(0.02)
        return
    assert probe() == expected


@dataclass
class Sandbox:
    home: Path

    @property
    def project(self) -> Path:
        return self.home / "project"

    def direct(self, server: str) -> StdioServerParameters:
        program, *args = (word.format(sources=SOURCES) for word in SERVERS[server]["command"])
        # Every server gets the home as its last argument, which is how `processes` finds it.
        return StdioServerParameters(
            command=program, args=[*args, str(self.home)], env=self._env(), cwd=self.home
        )

    def proxied(self, server: str, **env: str) -> StdioServerParameters:
        direct = self.direct(server)
        args = ["run", "--", direct.command, *direct.args]
        return StdioServerParameters(
            command=BINARY, args=args, env=self._env() | env, cwd=self.home
        )

    def lanewatch(self, *args: str) -> str:
        return subprocess.check_output(
            [BINARY, *args], env=self._env(), text=True, timeout=PATIENCE
        )

    def operations(self, tool: str) -> list[dict[str, Any]]:
        rows = map(json.loads, self.lanewatch("ops", "--json").splitlines())
        return [row for row in rows if row["tool"] == tool]

    def states(self, tool: str) -> list[str]:
        return [operation["state"] for operation in self.operations(tool)]

    def witnessed(self) -> list[str]:
        log = self.home / "witness.log"
        return log.read_text().splitlines() if log.exists() else []

    def open_gate(self) -> None:
        (self.home / "gate").touch()

    def processes(self) -> list[str]:
        """Shims, keepers and servers. A zombie has ended, however late it is reaped."""
        table = subprocess.check_output(["ps", "-Aww", "-o", "stat=,pid=,args="], text=True)
        return [row for row in table.splitlines() if str(self.home) in row and row[0] != "Z"]

    def _env(self) -> dict[str, str]:
        return {"HOME": str(self.home), "PATH": os.environ["PATH"]}
