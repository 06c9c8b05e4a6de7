"""An exception that refuses assignment leaves each of the front ends' blocks as it is."""

from dataclasses import dataclass

import pytest

from plugscope.agent.processes import start_process
from plugscope.cli.project import Project
from plugscope.server import Server
from plugscope_runtime import Scope
from tests.support import opened


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


async def test_it_leaves_a_server(tmp_path):
    async with opened(tmp_path) as (host, _):
        server = Server(None)
        for _ in range(2):
            with pytest.raises(Frozen):
                async with server.serving(host):
                    raise Frozen(1)


async def test_it_leaves_a_scope_that_has_a_process():
    with pytest.raises(Frozen):
        async with Scope() as scope:
            process = await start_process(scope, ["sleep", "60"])
            raise Frozen(1)
    assert process.returncode is not None


async def test_it_leaves_a_commands_project(tmp_path):
    with pytest.raises(Frozen):
        async with Project(directory=tmp_path).open(store=":memory:"):
            raise Frozen(1)
