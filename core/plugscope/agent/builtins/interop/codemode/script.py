"""Runs one script in a Monty worker: a process of its own, which reaches nothing but the functions that we give it."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Coroutine
from typing import Any

import anyio
from pydantic_monty import (
    AsyncMonty,
    CollectString,
    ExternalModule,
    MontyClassProxy,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
)

from plugscope.kernel import MAX_BYTES, Mismatch, encode, strip_secrets, to_data
from plugscope_api import File, Image, ToolCall, ToolError, ToolResult
from plugscope_runtime import Scope, Succeeded

from .catalog import Catalog, Function
from .limits import Limits

AT_ONCE = 16
MAX_MEDIA = 8
"""The most images, and again the most files, that a script passes on."""


class Script:
    def __init__(self, call: ToolCall, catalog: Catalog, limits: Limits) -> None:
        self._call = call
        self._catalog = catalog
        self._limits = limits
        self._calls = Scope("script")
        """Monty runs our functions in tasks that it never cancels, so each call is a task of this scope instead."""
        self._stop = anyio.move_on_after(limits.seconds)
        self._why = f"The script did not end in {limits.seconds:g} s"
        self._turns = anyio.Semaphore(AT_ONCE)
        self._made = self._ended = 0
        self._images: list[Image] = []
        self._files: list[File] = []
        self._given: Counter[str] = Counter()

    async def run(self, code: str) -> ToolResult[Any]:
        printed = CollectString(int(self._limits.output_bytes))
        value = failure = None
        async with self._calls:
            try:
                with self._stop:
                    value = _data(await self._interpret(code, printed), self._limits.output_bytes)
            except (MontyRuntimeError, MontySyntaxError) as error:
                failure = error.display()
            except MontyError as error:
                failure = f"The script was stopped: {error}"
            except Mismatch as mismatch:
                failure = f"The script ran, but its value cannot be returned: {mismatch}"
            if self._stop.cancel_called:
                failure = self._why
            running = self._made - self._ended
        notes = [f"Calls still running when the script ended, and cancelled: {running}"] if running else []
        notes += (
            f"Only the first {MAX_MEDIA} of {n} {kind} are shown." for kind, n in self._given.items() if n > MAX_MEDIA
        )
        if failure is not None:  # first, where cutting cannot reach it
            notes += [f"It printed:\n{printed.output}"] if printed.output else []
            raise ToolError("\n".join([failure, *notes]))
        shown = "" if value is None else value if isinstance(value, str) else encode(value).decode()
        content = "\n".join(part for part in (printed.output.rstrip("\n"), shown, *notes) if part)
        content = content or "The script printed and returned nothing."
        return ToolResult(content, value, images=tuple(self._images), files=tuple(self._files))

    async def _interpret(self, code: str, printed: CollectString) -> object:
        limits = self._limits
        tools = ExternalModule({function.name: self._bind(function) for function in self._catalog.functions})
        async with (
            AsyncMonty(max_processes=1, execution_clock="cpu", request_timeout=limits.seconds + 1) as pool,
            pool.checkout(
                limits={
                    "max_feed_duration_secs": limits.cpu_seconds,
                    "max_memory": int(limits.memory_bytes),
                    "max_suspensions": 1000 + 4 * int(limits.calls),
                },
                external_modules={"tools": tools},
            ) as session,
        ):
            await session.feed_run("import asyncio, json, tools")  # apart, so that the script keeps its line numbers
            return await session.feed_run(code, external_lookup={"search": self._search}, print_callback=printed)

    async def _search(self, query: object) -> str:
        return self._catalog.search(query[:500]) if isinstance(query, str) else "search takes a string"

    def _bind(self, function: Function) -> Callable[..., Coroutine[Any, Any, Any]]:
        async def bound(*given: Any, **named: Any) -> Any:
            if len(given) > 1 or not all(isinstance(each, dict) for each in given):
                raise TypeError(f"tools.{function.name} takes its arguments by name, or in one dict")
            input = _data((given[0] if given else {}) | named, MAX_BYTES)
            if self._made >= self._limits.calls:
                self._why = f"The script was stopped at its limit of {self._limits.calls:g} calls"
                self._stop.cancel()
            if self._stop.cancel_called or self._calls.closing:
                raise RuntimeError("the script is ending")
            self._made += 1
            exit = await self._calls.spawn(self._invoke, function, input).outcome()
            if not isinstance(exit, Succeeded):  # a tool's defect fails the scope, and so the script's own call
                raise RuntimeError("the script is ending")
            if isinstance(exit.value, ToolError):
                raise RuntimeError(f"tools.{function.name} {exit.value.status}: {exit.value}")
            return exit.value

        return bound

    async def _invoke(self, function: Function, input: object) -> object:
        try:
            async with self._turns:
                result = await self._call.tool(function.spec.id, input)
        except ToolError as error:
            return error
        finally:
            self._ended += 1
        self._given.update(images=len(result.images), files=len(result.files))
        self._images += result.images[: MAX_MEDIA - len(self._images)]
        self._files += result.files[: MAX_MEDIA - len(self._files)]
        only_text = not function.output and result.output is None
        return result.content if only_text else to_data(strip_secrets(result.output))


def _data(value: object, limit: float) -> Any:
    """JSON data, measured as it is built: a list that holds another twice, and so on down, is small only until then."""
    left = limit

    def build(value: Any) -> Any:
        nonlocal left
        left -= 2 + (len(value) if isinstance(value, str | bytes) else 0)
        if left < 0:
            raise Mismatch(f"it is over the limit of {int(limit):,} bytes")
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if isinstance(value, dict):
            return {build(key): build(item) for key, item in value.items()}
        return [*map(build, value)] if isinstance(value, list | tuple | set | frozenset | deque) else value

    try:
        return to_data(build(value))
    except RecursionError:
        raise Mismatch("it is nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise Mismatch(str(error)) from None
