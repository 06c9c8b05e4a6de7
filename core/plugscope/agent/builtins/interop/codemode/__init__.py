"""Code Mode: the model writes a script that calls many tools, and only the script's result comes back to it.

mode         the `execute` tool, and the hook that shows it in place of the catalog's tools
catalog      what one set of offered tools looks like to the model
signatures   a tool's schemas as a Python signature
script       runs one script in the sandbox
"""

from __future__ import annotations

from plugscope.kernel import installed
from plugscope_api import Context, Plugin

from .limits import Limits
from .mode import CodeMode


@Plugin.define("plugscope.codemode")
async def plugin(ctx: Context) -> None:
    """Does nothing until config says `"codemode": true`."""
    limits = Limits.of(ctx.options)
    if installed("pydantic_monty"):
        mode = CodeMode(ctx, limits)
        await ctx.tool.transform(mode.add_execute)
        await ctx.session.hook("context", mode.swap)
