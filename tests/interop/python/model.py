"""A stand-in for Codex's model on loopback, which follows a script and logs what it was sent."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

Json = dict[str, Any]
DONE = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Done."}],
}


@dataclass
class Model:
    url: str = ""
    requests: list[Json] = field(default_factory=list)
    script: list[Json] = field(default_factory=list)

    def will_call(self, name: str, arguments: Json, namespace: str | None = None) -> None:
        self.script.append(
            {
                "type": "function_call",
                "call_id": f"call-{len(self.requests) + len(self.script)}",
                "namespace": namespace,
                "name": name,
                "arguments": json.dumps(arguments),
            }
        )

    def tool_outputs(self) -> list[str]:
        """What the model has been told of its calls. Every request repeats the whole history."""
        history = self.requests[-1]["input"]
        outputs = [item["output"] for item in history if item["type"] == "function_call_output"]
        return [
            output if isinstance(output, str) else "\n".join(part["text"] for part in output)
            for output in outputs
        ]

    def answer(self, request: Json) -> list[Json]:
        self.requests.append(request)
        response = {"id": f"response-{len(self.requests)}"}
        item = self.script.pop(0) if self.script else DONE
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


@contextmanager
def stand_in() -> Iterator[Model]:
    model = Model()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            events = model.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in events:
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield model
        finally:
            server.shutdown()
