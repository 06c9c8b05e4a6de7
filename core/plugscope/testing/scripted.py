"""A model and an approver that do as a test tells them, and record what they were asked."""

import json
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from attrs import evolve

from plugscope.kernel import to_data
from plugscope_api import (
    Answer,
    Answers,
    Context,
    Editor,
    Model,
    ModelEditor,
    ModelError,
    ModelReply,
    ModelRequest,
    Plugin,
    Question,
    Reject,
    WireProtocol,
)

MODEL = "script/kit"


def calls(tool: str, input: object = None) -> Mapping[str, Any]:
    """A step in which the model calls a tool. `input` is JSON data, a record, or raw text that may be broken."""
    return {"tool_calls": [{"tool": tool, "input": {} if input is None else to_data(input)}]}


def answers(output: object) -> Mapping[str, Any]:
    """A step in which the model gives a typed answer, for a prompt with `output=`. It is JSON data or a record."""
    return {"output": to_data(output)}


class ScriptedModel:
    """A Kit's model, `kit.model`, which replays a script and records what it was asked.

    ```python
    kit.model.script(calls("greet", {"name": "Ann"}), "It said: {results}")
    reply = await kit.prompt("Greet Ann")
    ```
    """

    def __init__(self, folder: Path) -> None:
        self.requests: list[ModelRequest] = []
        """Every attempt, as it stood after the hooks."""
        self.plugin: Plugin = Plugin.define("plugscope.testing.model")(self._setup)
        """The plugin that makes it the default model. The Kit runs it."""
        self._folder = folder
        self._written = 0
        self._scripts: dict[str | None, Path] = {}
        self._errors: deque[ModelError] = deque()

    def script(self, *steps: str | Mapping[str, Any], agent: str | None = None) -> None:
        """Answer each prompt from now on with these steps: text, `calls`, `answers` or a script file's steps.

        `{results}` in a text stands for the tools' results. With `agent`, the script is for that agent alone.
        """
        self._written += 1
        file = self._scripts[agent] = self._folder / f"script-{self._written}.json"
        file.write_text(json.dumps([{"text": step} if isinstance(step, str) else step for step in steps]))

    def fail(self, *errors: ModelError) -> None:
        """Answer the next requests with these errors, one each, and then go on with the script."""
        self._errors += errors

    async def _setup(self, ctx: Context) -> None:
        def record(protocols: Editor[WireProtocol]) -> None:
            if script := protocols.get("script"):
                protocols.update("script", complete=partial(self._complete, script.complete))

        def choose(models: ModelEditor) -> None:
            models.add(Model(MODEL, name="The test's script", replay=True))
            models.set_default(MODEL)

        await ctx.protocol.transform(record)
        await ctx.model.transform(choose)

    async def _complete(
        self, replay: Callable[[ModelRequest], Awaitable[ModelReply]], request: ModelRequest
    ) -> ModelReply:
        self.requests.append(evolve(request, system=[*request.system], messages=[*request.messages]))
        if self._errors:
            raise self._errors.popleft()
        if request.model.id != MODEL:
            return await replay(request)
        file = self._scripts.get(request.origin.agent) or self._scripts.get(None)
        if file is None:
            raise ModelError('The model has no script. Give it one first: `kit.model.script("Hello")`.')
        return await replay(evolve(request, model=Model(f"script/{file}")))


class Approver:
    """A Kit's `ask=` callback, `kit.approver`. It gives its answers in order, and rejects once it has none."""

    def __init__(self) -> None:
        self.questions: list[Question] = []
        """Every Question that it was asked, in order."""
        self._answers: deque[Answer | Answers | Reject] = deque()

    def answer(self, *answers: Answer | Answers | Reject) -> None:
        """Add answers for the questions to come: "once", "always", "reject", a `Reject` or a form's `Answers`."""
        self._answers += answers

    def __call__(self, question: Question) -> Answer | Answers | Reject:
        self.questions.append(question)
        if not self._answers:
            return Reject('The test gave no answer. To allow this, first call `kit.approver.answer("once")`.')
        return self._answers.popleft()
