"""The command `plugscope new`."""

import keyword
import re
import shlex
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Literal

from plugscope import __version__

from .terminal import Failed, show

_NAME = r"[a-z][a-z0-9]*([-_.][a-z0-9]+)*"


def command(directory: Path, /, *, style: Literal["async", "effect"] = "async", name: str | None = None) -> None:
    """Write a plugin package, with its entry point and a passing test.

    Parameters
    ----------
    directory
        A folder that is new or empty.
    style
        Whether setup is an async function or a generator of effects.
    name
        The package's name, which is also the plugin's id and entry point. By default, the folder's.
    """
    name = directory.resolve().name.lower() if name is None else name
    module = _module_for(name)
    major, minor = __version__.split(".")[:2]
    values = {"name": name, "module": module, "host": f">={major}.{minor},<{int(major) + 1}"}
    layout = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"src/{module}/__init__.py": style,
        "tests/test_plugin.py": "test",
    }
    try:
        if directory.exists() and any(entry.name != ".git" for entry in directory.iterdir()):
            raise Failed(f"{directory} is not empty, so nothing was written. Name a new folder.")
        for path, template in layout.items():
            text = (files(__package__) / "templates" / f"{template}.txt").read_text("utf-8")
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(Template(text).substitute(values), "utf-8")
    except OSError as error:
        raise Failed(f"{directory} cannot be written: {error}") from None

    # With this very interpreter, which has plugscope: the package does not ask a registry for it.
    python = shlex.quote(sys.executable)
    install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    show(
        f"Wrote the plugin {name}, in {directory / 'src' / module / '__init__.py'}. Install it, test it and check it:\n"
    )
    show(f"  cd {shlex.quote(str(directory.absolute()))}")
    show(f"  {install} -e '.[test]'\n  {python} -m pytest\n  {python} -m plugscope check .\n")
    show(f'To load it in a project, put this in plugscope.json: {{"plugins": ["{name}"]}}')


def _module_for(name: str) -> str:
    module = re.sub(r"[-.]", "_", name)
    if not re.fullmatch(_NAME, name):
        why = "use lower-case letters and digits, joined by '-', '_' or '.', and begin with a letter"
    elif keyword.iskeyword(module) or module in (*sys.stdlib_module_names, "tests", "pytest"):
        why = f"Python already uses the name {module}"
    elif name.startswith("plugscope."):
        why = "ids that begin with 'plugscope.' are the built-in plugins'"
    elif (spec := find_spec(module)) and spec.origin:
        why = f"it would replace the installed module {module}"
    else:
        return module
    raise Failed(f"{name!r} cannot name a plugin package: {why}. Choose another with --name.")
