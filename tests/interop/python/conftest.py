from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

pytest.register_assert_rewrite("sandbox")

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
