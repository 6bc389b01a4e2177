"""The Python SDK's client, with fixed answers to a server's questions and a record of both."""

from pathlib import Path
from typing import Any

import mcp_types as types
from mcp import Client, StdioServerParameters
from pydantic import BaseModel

from sandbox import PATIENCE


def plain(model: BaseModel) -> dict[str, Any]:
    """Only what the peer sent, so that a default cannot stand in for a dropped field."""
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


def text_of(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if block.type == "text")


class Agent:
    def __init__(self, server: StdioServerParameters | str, root: Path) -> None:
        self.root = root
        self.asked: dict[str, object] = {}
        self.progress: list[float] = []
        self.updated: set[str] = set()
        self.logged: list[object] = []
        self.client = Client(
            server,
            read_timeout_seconds=PATIENCE,
            sampling_callback=self._sample,
            elicitation_callback=self._elicit,
            list_roots_callback=self._list_roots,
            message_handler=self._hear,
        )

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.progress.append(progress)

    async def _sample(
        self, context: object, params: types.CreateMessageRequestParams
    ) -> types.CreateMessageResult:
        self.asked["sampling"] = plain(params)
        reply = types.TextContent(text="a sampled reply")
        return types.CreateMessageResult(role="assistant", content=reply, model="fixed")

    async def _elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        self.asked["elicitation"] = plain(params)
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async def _list_roots(self, context: object) -> types.ListRootsResult:
        self.asked["roots"] = {}
        root = types.Root.model_validate({"uri": self.root.as_uri(), "name": self.root.name})
        return types.ListRootsResult(roots=[root])

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ResourceUpdatedNotification):
            self.updated.add(message.params.uri)
        elif isinstance(message, types.LoggingMessageNotification):
            self.logged.append(message.params.data)
