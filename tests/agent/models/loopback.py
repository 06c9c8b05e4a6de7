"""A model server on the loopback interface that speaks all three protocols, for any test that needs a real wire.

    with Loopback(says("Looking", calls=[("read", {"path": "a"})]), says("Done")) as server:
        async with opened(tmp_path, config=server.config("anthropic")) as (host, here): ...
        assert server.requests[0].body["model"] == "m"

Replies are served in order, and the last one again and again. A function is called with the Request, to give one.
"""

import json
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROTOCOLS = ("openai-compatible", "openai", "anthropic")


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    port: int
    """The client's, which tells one connection from another."""

    @property
    def history(self):
        return self.body.get("input") or self.body["messages"]


@dataclass
class Raw:
    """These `events` (JSON data, text or raw bytes), or else this `body`. `then` is "end", "cut" or "stall"."""

    events: list | None = None
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)
    then: str = "end"


def says(text="", *, calls=(), reasoning="", usage=(10, 5), cached=0, keep=None, then="end"):
    """A reply in whichever protocol is asked for. `calls` are (name, JSON data or raw text); `keep` cuts it short."""
    calls = [(name, input if isinstance(input, str) else json.dumps(input)) for name, input in calls]

    def reply(request):
        ending = request.path.partition("?")[0].rpartition("/")[2]
        events = {"messages": anthropic_events, "responses": responses_events}.get(ending, openai_events)
        numbered = [(f"call_{len(request.history)}_{n}", *call) for n, call in enumerate(calls)]
        return Raw([*events(text, numbered, reasoning, usage, cached)][:keep], then=then)

    return reply


def refuses(status, message="No.", kind="api_error", **headers):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return Raw(status=status, body=body, headers={name.replace("_", "-"): value for name, value in headers.items()})


def chunk(finish=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": choices}


def _halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))


def openai_events(text, calls, reasoning, usage, cached):
    yield chunk(role="assistant", content="")
    yield from (chunk(reasoning_content=half) for half in _halves(reasoning))
    yield from (chunk(content=half) for half in _halves(text))
    for index, (id, name, input) in enumerate(calls):
        yield chunk(
            tool_calls=[{"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}]
        )
        yield from (chunk(tool_calls=[{"index": index, "function": {"arguments": half}}]) for half in _halves(input))
    yield chunk("tool_calls" if calls else "stop")
    counts = {"prompt_tokens": usage[0] + cached, "completion_tokens": usage[1], "total_tokens": sum(usage) + cached}
    yield chunk() | {"choices": [], "usage": counts | {"prompt_tokens_details": {"cached_tokens": cached}}}
    yield "[DONE]"


def responses_events(text, calls, reasoning, usage, cached):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 0, **fields}

    def response(status, **fields):
        fixed = {"id": "r", "object": "response", "created_at": 0, "model": "m", "tools": [], "tool_choice": "auto"}
        return fixed | {"parallel_tool_calls": True, "status": status, "output": [*items], **fields}

    items, at = [], {"item_id": "i", "output_index": 0}
    yield event("created", response=response("in_progress"))
    if reasoning:
        yield from (event("reasoning_summary_text.delta", delta=h, summary_index=0, **at) for h in _halves(reasoning))
        summary = [{"type": "summary_text", "text": reasoning}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "signed"})
    if text:
        yield from (event("output_text.delta", delta=h, content_index=0, logprobs=[], **at) for h in _halves(text))
        said = {"role": "assistant", "content": [{"type": "output_text", "text": text, "annotations": []}]}
        phase = "commentary" if calls else "final_answer"
        items.append({"type": "message", "id": "msg_1", "status": "completed", "phase": phase, **said})
    for id, name, input in calls:
        items.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": input})
    yield from (event("output_item.done", item=item, output_index=index) for index, item in enumerate(items))
    counts = {"input_tokens": usage[0] + cached, "output_tokens": usage[1], "total_tokens": sum(usage) + cached}
    counts["input_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": 0}
    yield event(
        "completed", response=response("completed", usage=counts | {"output_tokens_details": {"reasoning_tokens": 0}})
    )


def anthropic_events(text, calls, reasoning, usage, cached):
    counts = {"input_tokens": usage[0], "output_tokens": 1, "cache_read_input_tokens": cached}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": counts}
    yield {"type": "message_start", "message": message}
    blocks = []
    if reasoning:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(reasoning)]
        deltas.append({"type": "signature_delta", "signature": "signed"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": half} for half in _halves(text)]))
    for id, name, input in calls:
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(input)]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": usage[1]}}
    yield {"type": "message_stop"}


EVENTS = {"openai-compatible": openai_events, "openai": responses_events, "anthropic": anthropic_events}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.answer(Request(self.path, headers, body, self.client_address[1]))
        try:
            self._send(reply)
        finally:  # a client that leaves with data unread resets the connection
            self.server.hang_ups += reply.then == "stall"

    def _send(self, reply):
        self.send_response(reply.status)
        kind = "application/json" if reply.events is None else "text/event-stream"
        for name, value in {"content-type": kind, "transfer-encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, [_bytes(reply.body)] if reply.events is None else map(_event, reply.events)):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if reply.then == "end":
            self.wfile.write(b"0\r\n\r\n")
            return
        if reply.then == "stall":
            self.connection.recv(1)
        self.close_connection = True

    def log_message(self, *args):
        pass


def _bytes(data):
    return data if isinstance(data, bytes) else (data if isinstance(data, str) else json.dumps(data)).encode()


def _event(data):
    name = f"event: {data['type']}\n" if isinstance(data, dict) and "type" in data else ""
    return data if isinstance(data, bytes) else b"%bdata: %b\n\n" % (name.encode(), _bytes(data))


class Loopback(ThreadingHTTPServer):
    """`requests` is what it was sent. `hang_ups` counts the stalled replies that their clients gave up on."""

    request_queue_size = 128

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.socket.bind(self.server_address)  # without the name lookup that server_bind makes
        self.server_activate()
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/v1"
        self.replies = [*replies] or [says("Hello")]
        self.requests = []
        self.hang_ups = 0
        self._lock = threading.Lock()

    def config(self, protocol="openai-compatible", **provider):
        """Config whose default model, `local/m`, is on this server."""
        settings = {"baseURL": self.url, **provider.pop("settings", {})}
        local = {"package": f"@ai-sdk/{protocol}", "settings": settings, **provider}
        return {"model": "local/m", "providers": {"local": local}}

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        while callable(reply):
            reply = reply(request)
        return reply

    def _accept(self, stopped):
        with stopped:
            while stopped not in select.select([self, stopped], [], [])[0]:
                self.handle_request()

    def __enter__(self):
        self._stop, stopped = socket.socketpair()
        self._thread = threading.Thread(target=self._accept, args=(stopped,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.close()
        self._thread.join()
        self.server_close()
