"""The `shell` tool. `syntax` and `words` read a script, and `accesses` says what it must be allowed.

`likeness` finds the rules that a command might fall under, and `operands` the files that it seems to name.
"""

from __future__ import annotations

import os
import shutil
from math import inf
from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope.kernel import Registry, real
from plugscope_api import Access, BeforeShell, Context, Plugin, Tool, ToolCall, ToolError, ToolResult
from plugscope_api.agent.shell import CREATE

from ....config import Config, config_in
from ....models import key_variables
from ....processes import run_process
from ....tools import ToolPath
from ..files import NO_NUL, PathText, locate

MAX_COMMAND_CHARACTERS = 100_000
MAX_COMMANDS = 32
"""How many run at once in a Location."""
MAX_OUTPUT_BYTES = 8 * 1024 * 1024


@frozen
class Shell:
    command: Annotated[str, Meta(min_length=1, max_length=MAX_COMMAND_CHARACTERS, pattern=NO_NUL)]
    workdir: PathText = "."
    timeout: Annotated[float, Meta(description="In seconds", gt=0, le=3600)] = 120


@frozen
class ShellOutput:
    """`text` is the output and the errors, as they were interleaved. `code` is negative after a signal."""

    text: str
    code: int


@Plugin.define("plugscope.tool.shell")
async def plugin(ctx: Context) -> None:
    """Adds the `shell` tool."""
    if not ctx.location.has_directory:
        return

    def config() -> Config:
        return config_in(ctx.service(Registry).current)

    def program() -> str:
        return config().shell or shutil.which("bash") or "sh"

    def resources(input: Shell) -> list[Access]:
        from .accesses import accesses

        return accesses(input.command, locate(ctx.location, input.workdir), program(), ctx.location.directory)

    async def shell(input: Shell, call: ToolCall) -> ToolResult[ShellOutput]:
        cwd = real(locate(ctx.location, input.workdir))
        # With CDPATH, `cd` could lead to another folder than the one that was judged.
        withheld = {"CDPATH", *key_variables(ctx.service(Registry).current)}
        env = {name: value for name, value in os.environ.items() if name not in withheld} | {"PWD": str(cwd)}
        start = await ctx.fire(CREATE, BeforeShell(input.command, cwd, program(), input.timeout, env, call.origin))
        try:
            done = await run_process(
                [start.shell, "-c", "--", start.command],
                timeout=start.timeout,
                cwd=start.cwd,
                env=start.env,
                merge=True,
                limit=MAX_OUTPUT_BYTES,
            )
        except OSError as error:
            raise ToolError(f"Cannot start {start.shell} in {start.cwd}: {error}") from error
        text = done.stdout.decode(errors="replace")
        shown = await both_ends(text, call)
        if done.code is None:
            raise ToolError(
                f"The command was stopped after {start.timeout:g} s. Raise `timeout` if it needs longer.\n{shown}"
            )
        if done.code:
            ending = f"Exit code {done.code}" if done.code > 0 else f"Ended by signal {-done.code}"
            shown = f"{shown.rstrip()}\n[{ending}]".lstrip("\n")
        return ToolResult(shown or "[No output]", ShellOutput(text, done.code))

    async def both_ends(text: str, call: ToolCall) -> str:
        """The call path would keep only the start, and a build or a test run gives its verdict at the end."""
        limits = config()
        lines, size = max(1, limits.max_lines // 4), max(1, limits.max_bytes // 4)
        whole = text.encode()
        if len(whole) <= 3 * size and text.count("\n") <= 3 * lines:
            return text
        end = b"".join(whole[-2 * size :].splitlines(keepends=True)[-2 * lines :]).decode(errors="ignore")
        start = await ctx.service(ToolPath).kept.cut(text, call.session_id, lines=lines, size=size)
        return f"{start}\n{end}"

    tool = Tool(
        name="shell",
        description="Run a shell command, with no input and no terminal, and get its output and exit code. Each call "
        "starts afresh in `workdir`, and whatever it leaves running in the background is stopped. To read, find or "
        "change files, prefer the tools for that.",
        input=Shell,
        output=ShellOutput,
        execute=shell,
        resources=resources,
        codemode=False,
        mutates=True,
        timeout=inf,  # each command has its own
        concurrency=MAX_COMMANDS,
    )
    await ctx.tool.transform(lambda tools: tools.add(tool))
