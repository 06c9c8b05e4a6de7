"""Typed answers: how each kind of model is asked for one, and what becomes of one that does not fit."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from attrs import evolve

from plugscope.kernel import Mismatch, Schema, decode, encode, to_data
from plugscope_api import Message, ModelReply, OutputError, Text, ToolSpec, ToolUse

MAX_MISFITS = 3
"""How many answers in a row may fail to fit."""

_TOOL = "final_answer"
_DEFINITIONS = ("$defs", "definitions")
_BY_TOOL = "When you are ready to answer, call the tool `{}`, even on your last step. Give the answer in no other way."
_BY_TEXT = "Give your final answer as JSON alone, with no other text and no code fence. It must match this schema: {}"
_UNANSWERED = {
    "refusal": "The model refused to answer. Reword the prompt, or choose another model.",
    "rejected": "A call was rejected, which ended the turn before the model gave its answer.",
    "steps": "The turn reached its agent's step limit before the model gave its answer.",
}
_REPAIR = "That answer cannot be used: {}. Give the whole answer again, mended."


class Output:
    """The shape that an answer must have.

    However a model is asked, its answer ends up as JSON in the last Text of its reply. So the history is the same for
    every model, and holds no call of a tool that a later turn lacks.
    """

    def __init__(self, schema: Schema, misfits: int = 0) -> None:
        self._check = schema
        self._boxed = schema.json.get("type") != "object"
        self.schema = _in_object(schema.json) if self._boxed else schema.json
        """What a model is shown. Providers take nothing but an object at the root."""
        self.misfits = misfits
        self.data: Any = None
        """The last answer that fitted, as JSON data."""

    def tool(self, others: Sequence[ToolSpec]) -> ToolSpec:
        """The tool by which a model without structured output answers."""
        name, taken = _TOOL, {each.id for each in others}
        while name in taken:
            name += "_"
        return ToolSpec(name, "Give your final answer. This ends your work, so call it by itself.", self.schema)

    def instruction(self, tool: ToolSpec | None) -> str:
        """What to tell a model without structured output, which has this tool or takes none."""
        return _BY_TOOL.format(tool.id) if tool else _BY_TEXT.format(encode(self.schema).decode())

    async def obtain(self, ask: Callable[[Sequence[Message]], Awaitable[ModelReply]]) -> ModelReply:
        """A reply that calls tools, is a refusal, or has an answer that fits. Raises OutputError.

        `ask` is given the answers that did not fit, each with what was wrong, to show after the conversation.
        """
        exchange: list[Message] = []
        while True:
            reply = await ask(exchange)
            if reply.finish == "refusal" or any(isinstance(part, ToolUse) for part in reply.parts):
                return reply
            try:
                self.data, self.misfits = self._read(reply), 0
                return reply
            except Mismatch as mismatch:
                why = "it was cut off at the model's output limit" if reply.finish == "length" else str(mismatch)
            self.misfits += 1
            if self.misfits >= MAX_MISFITS:
                advice = "Describe its fields, simplify it, or choose another model."
                raise OutputError(f"{MAX_MISFITS} answers did not fit `output`. In the last, {why}. {advice}")
            repair = Message("user", (Text(_REPAIR.format(why)),), synthetic=True, metadata={"source": "repair"})
            exchange += [Message("assistant", reply.parts), repair]

    def require(self, finish: str) -> None:
        """Raise OutputError if a turn that finished so has no answer."""
        if finish in _UNANSWERED:
            raise OutputError(_UNANSWERED[finish])

    def _read(self, reply: ModelReply) -> Any:
        texts = [part.text for part in reply.parts if isinstance(part, Text) and part.text.strip()]
        try:
            data = decode(texts[-1] if texts else "")
        except Mismatch as mismatch:
            raise Mismatch(f"it is not JSON ({mismatch})") from None
        if self._boxed and isinstance(data, dict) and [*data] == ["value"]:
            data = data["value"]
        self._check.load(to_data(data))  # a class's own validators count too, and may change what they are given
        return data


def as_text(reply: ModelReply, tool: ToolSpec, on_delta: Callable[[Text], None]) -> ModelReply:
    """The reply with its calls of the answering tool turned into one Text, which its reader is told of."""
    answers = [part for part in reply.parts if isinstance(part, ToolUse) and part.tool == tool.id]
    if not answers:
        return reply
    on_delta(answer := Text(answers[-1].input))
    return evolve(reply, parts=(*(part for part in reply.parts if part not in answers), answer))


def _in_object(schema: Mapping[str, Any]) -> dict[str, Any]:
    value = {key: each for key, each in schema.items() if key not in _DEFINITIONS}
    box = {"type": "object", "properties": {"value": value}, "required": ["value"], "additionalProperties": False}
    return box | {key: schema[key] for key in _DEFINITIONS if key in schema}
