"""Modules whose names start with `_`, which the plugins beside them share."""

import sys

import pytest

from plugscope_api import Denied, Replaced
from tests.support import opened, status, until, write

PLUGIN = """
from plugscope_api import Plugin, Tool
{top}

async def tool(input, call):
    {late}
    call.caller.append(Db)
    return Db.text

@Plugin.define("{id}")
async def plugin(ctx):
    await ctx.tool.transform(lambda tools: tools.add(Tool(name=ctx.id, execute=tool)))
"""


def save(folder, file, top="", late="pass"):
    return write(folder / file, PLUGIN.format(id=file[0], top=top, late=late))


def contract(text):
    return f"class Db:\n    text = {text!r}\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / ".plugscope/plugins"


async def classes(here, ids):
    found = []
    for id in ids:
        await here.tool.call(id, caller=found)
    return {*found}


async def replaced(here):
    outcomes = await here.plugin.refresh()
    return "".join(sorted(id for id, outcome in outcomes.items() if isinstance(outcome.value_or(None), Replaced)))


async def test_importers_share_one_module_and_an_edit_replaces_them_and_no_others(tmp_path, folder):
    write(folder / "_contracts.py", contract("v1"))
    write(folder / "_more/__init__.py", "from .inner import Db")
    write(folder / "_more/inner.py", "from .._contracts import Db")
    write(folder / "_other.py", contract("other"))
    save(folder, "a.py", "from ._contracts import Db")
    save(folder, "b/__init__.py", "from .._contracts import Db")
    save(folder, "c.py", "from . import _other", late="from ._more.inner import Db")
    save(folder, "d.py", "from ._other import Db  # from ._contracts import Db")
    async with opened(tmp_path) as (_, here):
        [first] = await classes(here, "abc")
        save(folder, "a.py", "from . import _contracts; Db = _contracts.Db")
        assert (await replaced(here), await classes(here, "abc")) == ("a", {first})
        write(folder / "_other.py", contract("edited"))
        assert (await replaced(here), await classes(here, "abc")) == ("cd", {first})
        write(folder / "_contracts.py", contract("v2"))
        assert await replaced(here) == "abc"
        [second] = await classes(here, "abc")
        assert (second.text, second.__module__ in sys.modules, first.__module__ in sys.modules) == ("v2", True, False)
    assert not [name for name in sys.modules if name.startswith("plugscope_files.")]
    assert not [*tmp_path.rglob("__pycache__")]


async def test_shared_modules_may_import_each_other(tmp_path, folder):
    write(folder / "_x.py", "from . import _y\n" + contract("x"))
    write(folder / "_y.py", "from . import _x\ndef db(): return _x.Db")
    save(folder, "a.py", "from ._x import Db")
    save(folder, "b.py", "from ._y import db; Db = db()")
    async with opened(tmp_path) as (_, here):
        assert len(await classes(here, "ab")) == 1


async def test_a_shared_module_is_watched_from_before_it_exists_and_its_failure_has_its_line(tmp_path, folder):
    async def failure():
        return (await status(here, "a")).failure

    async def mended():
        return await failure() is None

    save(folder, "a.py", "from ._contracts import Db")
    async with opened(tmp_path, watch=True) as (_, here):
        assert "a.py cannot import '_contracts'" in str(await failure())
        for broken in ("#\n#\nbroken(", "#\n#\n1 / 0"):
            path = write(folder / "_contracts.py", contract("v1"))
            await until(mended)
            write(path, broken)
            await until(failure)
            await here.plugin.refresh()
            assert ((await failure()).file, (await failure()).line) == (str(path), 3)
            assert (await here.tool.call("a", caller=[])).content == "v1"


@pytest.mark.parametrize("top", ["from .helper import Db", "from . import helper", "import helper"])
async def test_importing_any_other_neighbour_says_what_to_rename(tmp_path, top):
    write(tmp_path / "tools/helper.py", contract("v1"))
    save(tmp_path / "tools", "a.py", top)
    async with opened(tmp_path, config={"plugins": ["./tools/a.py"]}) as (_, here):
        assert "starts with `_`" in str((await status(here, "a")).failure)


async def test_a_tool_cannot_write_a_named_plugins_shared_module_unasked(tmp_path):
    write(tmp_path / "tools/_contracts.py", contract("v1"))
    save(tmp_path / "tools", "a.py", "from ._contracts import Db")
    config = {"plugins": ["./tools/a.py"], "permission": {"edit": "allow"}}
    async with opened(tmp_path, config=config) as (_, here):
        await here.tool.call("write", {"path": "tools/_notes.py", "content": ""})
        with pytest.raises(Denied):
            await here.tool.call("write", {"path": "tools/_contracts.py", "content": ""})
