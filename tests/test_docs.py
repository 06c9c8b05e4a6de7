"""The manual's examples run, each page in an empty folder, and its links lead somewhere.

A page with ```console blocks is a walkthrough, which is followed step by step. A block that comes after "Save this as
`name`:" is saved as that file. Each `$` command is run, and must print the lines under it, in which `...` is any text.
On any other page, the ```python blocks run in order as one script.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

RUNNER = """
import ast, asyncio, inspect, sys
code = compile(open(sys.argv[1]).read(), sys.argv[1], "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(result := eval(code, globals())):
    asyncio.run(result)
"""

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """Each block's file name, if it has one, its language and its text."""
    pattern = r"(?:Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$"
    return re.findall(pattern, page.read_text(), flags=re.DOTALL | re.MULTILINE)


def script(page):
    return "\n".join(text for _, language, text in blocks(page) if language == "python")


WALKTHROUGHS = [page for page in PAGES if "```console" in page.read_text()]
SCRIPTS = [page for page in PAGES if script(page) and page not in WALKTHROUGHS]


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=lambda page: page.name)
def test_a_reader_can_follow(page, tmp_path):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for name, language, text in blocks(page):
        if language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *lines = step.splitlines()
                done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
                printed = done.stdout + done.stderr
                for line in lines:
                    pattern = ".*".join(map(re.escape, line.split("...")))
                    assert re.search(f"^{pattern}$", printed, flags=re.MULTILINE), f"$ {command}\n{printed}"
        elif name:
            file = tmp_path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)


@pytest.mark.parametrize("page", SCRIPTS, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(script(page))
    (tmp_path / "work").mkdir()
    command = [sys.executable, "-c", RUNNER, tmp_path / "page.py"]
    done = subprocess.run(command, cwd=tmp_path / "work", capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr


def test_every_link_leads_somewhere():
    def anchors(page):
        return {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"#+ (.*)", page.read_text())
        }

    broken = [
        f"{page.name}: {target}{anchor}"
        for page in [*PAGES, *ROOT.glob("examples/*/README.md")]
        for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(#[\w-]+)?\)", page.read_text())
        if not (linked := page.parent / (target or page.name)).exists()
        or (anchor and anchor[1:] not in anchors(linked))
    ]
    assert not broken
