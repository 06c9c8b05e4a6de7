"""A model server on the loopback interface, for a process of its own. It speaks all three protocols.

A model's name, such as `10x50x20`, gives the steps of a turn, the deltas of each, and the milliseconds between events.
Every step but the last also calls `lookup`. The step is known from how many whole results the request holds, so a
client that loses or cuts one never gets to the end. Each event is one HTTP chunk, with the fields that vendors send.
"""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import cache

WORD = "word "
RESULT = "\n".join(f'{number:>4} print("A line of a file, such as an agent would read.")' for number in range(71))
"""What `lookup` returns: 4 KB."""
ENCODED_RESULT = json.dumps(RESULT).encode()
_ARGUMENTS = ('{"key":', ' "a"}')
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chat(deltas, call):
    def chunk(finish=None, **delta):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        fixed = {"id": "chatcmpl-0123456789", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return fixed | {"service_tier": "default", "system_fingerprint": "fp_0123456789", "choices": [choice]}

    yield chunk(role="assistant", content="")
    yield from [chunk(content=WORD)] * deltas
    if call:
        function = {"name": "lookup", "arguments": ""}
        yield chunk(tool_calls=[{"index": 0, "id": call, "type": "function", "function": function}])
        yield from (chunk(tool_calls=[{"index": 0, "function": {"arguments": piece}}]) for piece in _ARGUMENTS)
    yield chunk("tool_calls" if call else "stop")
    yield chunk() | {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}


def responses(deltas, call):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 0, **fields}

    def response(status, output, **fields):
        fixed = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "tool_choice": "auto"}
        return fixed | {"tools": [], "parallel_tool_calls": True, "status": status, "output": output, **fields}

    part = {"type": "output_text", "text": WORD * deltas, "annotations": [], "logprobs": []}
    items = [{"type": "message", "id": f"msg_{call}", "status": "completed", "role": "assistant", "content": [part]}]
    at = {"item_id": items[0]["id"], "output_index": 0, "content_index": 0}
    yield event("created", response=response("in_progress", []))
    yield event("output_item.added", output_index=0, item=items[0] | {"status": "in_progress", "content": []})
    yield event("content_part.added", part=part | {"text": ""}, **at)
    yield from [event("output_text.delta", delta=WORD, logprobs=[], **at)] * deltas
    yield event("output_text.done", text=part["text"], logprobs=[], **at)
    yield event("content_part.done", part=part, **at)
    yield event("output_item.done", output_index=0, item=items[0])
    if call:
        item = {"type": "function_call", "id": f"fc_{call}", "call_id": call, "name": "lookup", "arguments": ""}
        items.append(item | {"status": "completed", "arguments": "".join(_ARGUMENTS)})
        at = {"item_id": item["id"], "output_index": 1}
        yield event("output_item.added", output_index=1, item=item)
        yield from (event("function_call_arguments.delta", delta=piece, **at) for piece in _ARGUMENTS)
        yield event("output_item.done", output_index=1, item=items[1])
    usage = {"input_tokens": 10, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage |= {"output_tokens": 5, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": 15}
    yield event("completed", response=response("completed", items, usage=usage))


def messages(deltas, call):
    usage = {"input_tokens": 10, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": WORD}] * deltas)]
    if call:
        pieces = [{"type": "input_json_delta", "partial_json": piece} for piece in _ARGUMENTS]
        blocks.append(({"type": "tool_use", "id": call, "name": "lookup", "input": {}}, pieces))
    for index, (block, pieces) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": piece} for piece in pieces)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": "tool_use" if call else "end_turn"}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


@cache
def reply(events, deltas, call):
    frames = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events(deltas, call)
    ]
    frames += ["data: [DONE]\n\n", ""] if events is chat else [""]
    return [_HEAD, *(b"%x\r\n%b\r\n" % (len(frame), frame.encode()) for frame in frames)]


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            events = chat if b"/chat/" in head else responses if b"/responses" in head else messages
            steps, deltas, pause = map(int, re.search(rb'"model": ?"(\d+)x(\d+)x(\d+)"', body).groups())
            step = body.count(ENCODED_RESULT) + 1
            chunks = reply(events, deltas, f"call_{step}" if step < steps else None)
            for chunk in chunks if pause else [b"".join(chunks)]:
                await asyncio.sleep(pause / 1000)
                writer.write(chunk)
    writer.close()


async def serve():
    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)  # until its parent has gone


@contextmanager
def running():
    """The address of a new server."""
    with subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


if __name__ == "__main__":
    asyncio.run(serve())
