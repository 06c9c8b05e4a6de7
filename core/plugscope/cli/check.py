import json as json_text
import os
import pkgutil
import sys
import threading
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from typing import Annotated, Literal

import anyio
from cyclopts import Parameter

from ..extras import require
from ..kernel import Extension
from ..testing import Report, check
from ..testing.kit import KernelKitOptions
from .project import Json
from .signals import waking_on_signals
from .terminal import Failed, complain, show, show_json


def command(
    path: str,
    /,
    *more: Annotated[str, Parameter(show=False)],
    options: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    application: str | None = None,
    extension: str | None = None,
    tolerate: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    backend: Literal["asyncio", "trio"] = "asyncio",
    json: Json = False,
) -> None:
    """Try a plugin or a family, with no test written. This runs each setup many times, on a scratch project and store.

    Parameters
    ----------
    path
        One or more of: a plugin's file or folder, a folder of plugins or with a pyproject.toml, an installed name.
    options
        Every plugin's options, as a JSON object. One plugin's, as ID={...}.
    application
        Run the plugins on the Kernel of the application with this name, and not on a Host.
    extension
        That Kernel's Extension, as module:name.
    tolerate
        A leak whose line contains this text is no fault.
    backend
        The event loop to run it on.
    """
    by_id = dict(map(_options, options))
    kit = KernelKitOptions(tolerate=tolerate)
    if application is not None:
        kit["application"] = application
    if extension is not None:
        kit["extension"] = _extension(extension)
    if backend == "trio":
        require("trio", extra="trio")
    complain("This runs the plugin's setup many times, on a scratch project and store. It is not sandboxed.")

    async def checking() -> Sequence[Report]:
        with waking_on_signals():
            return await check(path, *more, options=by_id.pop("", None), options_for=by_id, **kit)

    try:
        with redirect_stdout(StringIO()):  # each of its many versions would print the same
            reports = anyio.run(checking, backend=backend)
    except LookupError as error:
        raise Failed(str(error)) from None
    for report in () if json else reports:
        _show(report)
    if json:
        show_json(reports)
    if faults := sum(len(report.faults) for report in reports):
        complain(f"{faults} to mend.")
        if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.current_thread()):
            os._exit(1)  # Python would wait for the thread that the plugin left running
        sys.exit(1)


def _options(text: str) -> tuple[str, object]:
    """The id that they are for, or "" for all, and their value."""
    id, _, value = ("", "", text) if text.lstrip().startswith("{") else text.partition("=")
    try:
        return id, json_text.loads(value)
    except ValueError as error:
        raise Failed(f"--options is not JSON: {error}. Write '{{...}}', or 'ID={{...}}' for one plugin.") from None


def _extension(name: str) -> Extension:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Failed(f"--extension {name}: {error}. Give module:name, of a module that Python can import.") from None
    if not isinstance(found, Extension):
        raise Failed(f"--extension {name} is a {type(found).__name__}, not an Extension. Give module:name.")
    return found


def _show(report: Report) -> None:
    show(report.plugin)
    for trial in report.trials:
        if not trial.faults:
            show(
                f"  {'ok' if trial.tried else '-':<4}  {trial.name:<8}  {trial.summary if trial.tried else 'not tried'}"
            )
        for fault in trial.faults:
            lines = "\n".join(filter(None, (fault.what, fault.where and f"at {fault.where}", fault.mend))).splitlines()
            text = f"\n{'':18}".join(lines).replace(f" {os.getcwd()}{os.sep}", " ")
            show(f"  FAIL  {trial.name:<8}  {text}")
