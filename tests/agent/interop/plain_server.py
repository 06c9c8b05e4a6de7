"""An MCP server from before 2026, without the SDK, so that it starts at once and can misbehave on request."""

import json
import os
import sys
import time
from pathlib import Path

OBJECT = {"type": "object"}
NUMBERS = {**OBJECT, "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
SUM = {**OBJECT, "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}


class Server:
    def __init__(self, send, names=()):
        self.send = send
        self.cancelled = []
        self.tools = [{"name": "add", "description": "Adds", "inputSchema": NUMBERS, "outputSchema": SUM}]
        for name in ("pid", "env", "fail", "die", "hang", "cancelled", "grow", "picture", *names):
            schema = {**OBJECT, "properties": {"x": {"$ref": "#/nowhere"}}} if name == "broken" else OBJECT
            self.tools.append({"name": name, "inputSchema": schema})

    def handle(self, message):
        method, params = message["method"], message.get("params") or {}
        if method == "notifications/cancelled":
            self.cancelled.append(params["requestId"])
        if "id" not in message:
            return
        handler = getattr(self, method.replace("/", "_"), None)
        if handler is None:
            self.send({"id": message["id"], "error": {"code": -32601, "message": "Method not found"}})
        elif (result := handler(params)) is not None:
            self.send({"id": message["id"], "result": result})

    def initialize(self, params):
        capabilities = {"tools": {"listChanged": True}, "prompts": {}}
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": capabilities,
            "serverInfo": {"name": "s", "version": ""},
        }

    def tools_list(self, params):
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 5)} if start + 5 < len(self.tools) else {}
        return {"tools": self.tools[start : start + 5], **more}

    def prompts_list(self, params):
        return {"prompts": [{"name": "review", "arguments": [{"name": "file", "required": True}, {"name": "focus"}]}]}

    def prompts_get(self, params):
        return {"messages": [{"role": "user", "content": {"type": "text", "text": json.dumps(params["arguments"])}}]}

    def tools_call(self, params):
        match params["name"], params.get("arguments"):
            case "add", {"a": a, "b": b}:
                return {"content": [], "structuredContent": {"sum": a + b}}
            case "pid", _:
                return text(str(os.getpid()))
            case "env", _:
                return text(json.dumps({**os.environ, "cwd": os.getcwd()}))
            case "fail", _:
                return text(f"the token {os.environ.get('TOKEN')} is refused", isError=True)
            case "die", _:
                print("out of cheese", file=sys.stderr)
                sys.exit(7)
            case "hang", _:
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "message": "begun"}
                self.send({"method": "notifications/progress", "params": progress})
            case "cancelled", _:
                return text(str(len(self.cancelled)))
            case "grow", _:
                self.tools.append({"name": "grown", "inputSchema": OBJECT})
                self.send({"method": "notifications/tools/list_changed"})
                return text("done")
            case "picture", _:
                kinds = [("image", "image/png"), ("audio", "audio/wav")]
                return {"content": [{"type": kind, "mimeType": mime, "data": "UE5H"} for kind, mime in kinds]}
            case name, _:
                return text(f"the server's {name}")


def text(text, **rest):
    return {"content": [{"type": "text", "text": text}], **rest}


if __name__ == "__main__":
    print("A banner that is no part of the protocol", flush=True)
    while "GATE" in os.environ and not Path(os.environ["GATE"]).exists():
        time.sleep(0.01)
    server = Server(lambda message: print(json.dumps({"jsonrpc": "2.0", **message}), flush=True), sys.argv[1:])
    for line in sys.stdin:
        server.handle(json.loads(line))
