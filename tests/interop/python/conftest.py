from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

pytest.register_assert_rewrite("codex", "sandbox")

from codex import Codex  # noqa: E402
from model import stand_in  # noqa: E402
from sandbox import Sandbox, eventually  # noqa: E402


@pytest.fixture
async def sandbox() -> AsyncIterator[Sandbox]:
    """Fails the test unless its processes end with the last client, before `stop` is tried."""
    with TemporaryDirectory() as home:
        sandbox = Sandbox(Path(home).resolve())
        sandbox.project.mkdir()
        yield sandbox
        try:
            sandbox.listeners.close()
            await eventually(sandbox.processes, [])
        finally:
            sandbox.lanewatch("stop", "--all", "--wait", "--yes")


@pytest.fixture
def codex(sandbox: Sandbox) -> Iterator[Codex]:
    with stand_in() as model:
        codex = Codex(sandbox, model)
        codex.configure(sandbox.direct("witness"))
        yield codex
