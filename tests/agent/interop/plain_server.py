"""An MCP server from before 2026, without the SDK, so that it starts at once and can misbehave on request."""

import json
import os
import sys
import time
from base64 import b64encode
from pathlib import Path

OBJECT = {"type": "object"}
NUMBERS = {**OBJECT, "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
SUM = {**OBJECT, "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
PDF = b"%PDF-1.4 %%EOF"
ODD = {
    "broken": {"inputSchema": {**OBJECT, "properties": {"x": {"$ref": "#/nowhere"}}}},
    "null": {"inputSchema": None, "description": None},
    "untyped": {"inputSchema": {"required": None}},
    "numbered": {"description": 7},
    "dashed": {"inputSchema": {**OBJECT, "properties": {"x": {"pattern": r"^[\w-.]+$"}, "y": {"pattern": "(?"}}}},
    "older": {"inputSchema": {**OBJECT, "properties": {"x": {"minimum": 0, "exclusiveMinimum": True}}}},
    "looks": {"annotations": {"readOnlyHint": True}},
}


class Server:
    def __init__(self, send, names=()):
        self.send = send
        self.cancelled = []
        self.tools = [{"name": "add", "description": "Adds", "inputSchema": NUMBERS, "outputSchema": SUM}]
        for name in ("pid", "env", "fail", "die", "hang", "cancelled", "grow", "picture", *names):
            self.tools.append({"name": name, "inputSchema": OBJECT, **ODD.get(name, {})})
        self.names = names

    def handle(self, message):
        method, params = message["method"], message.get("params") or {}
        if method == "notifications/cancelled":
            self.cancelled.append(params["requestId"])
        if method == "server/discover" and "fragile" in self.names:
            sys.exit("unknown method")
        if "id" not in message:
            return
        handler = getattr(self, method.replace("/", "_"), None)
        if handler is None:
            self.send({"id": message["id"], "error": {"code": -32601, "message": "Method not found"}})
        elif (result := handler(params)) is not None:
            self.send({"id": message["id"], "result": result})

    def initialize(self, params):
        capabilities = {"tools": {"listChanged": True}, "prompts": {}}
        capabilities |= {"resources": {}} if "library" in self.names else {}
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

    def resources_list(self, params):
        return {"resources": [{"uri": "lib://a%20b.pdf", "name": "Paper", "mimeType": "application/pdf"}, {"uri": 1}]}

    def resources_templates_list(self, params):
        return {"resourceTemplates": [{"uriTemplate": "lib://notes/{id}", "name": "Note"}]}

    def resources_read(self, params):
        content = {"mimeType": "application/pdf", "blob": b64encode(PDF).decode()}
        return {"contents": [params | (content if params["uri"].endswith(".pdf") else {"text": f"On {params['uri']}"})]}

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
            case "mirror", result:
                return result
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
