"""A file that something is still writing never loosens anything."""

import pytest

from plugscope_api import ConfigError, Denied
from tests.support import opened, write

JSON = '\ufeff// généré\r\n{"agent": {"build": {"permission": {"read": "deny"}}}}'
AGENT = "\ufeff\n---\r\ndescription: Lit, sans écrire\npermission:\n  read: deny\nname: build\n---\nBe careful."
FILES = pytest.mark.parametrize(("name", "text"), [("opencode.jsonc", JSON), (".opencode/agents/careful.md", AGENT)])


@FILES
def test_no_beginning_of_a_file_loads_without_its_rules(tmp_path, load, name, text):
    file, loaded = write(tmp_path / name, ""), 0
    for end in range(len(text.encode()) + 1):
        file.write_bytes(text.encode()[:end])
        try:
            build = load().agents["build"]
        except ConfigError as error:
            assert error.problem.file == str(file)
        else:
            assert [rule.effect for rule in build.permissions] == ["deny"]
            loaded += 1
    assert loaded


@FILES
async def test_an_emptied_file_loosens_no_running_evicted_or_new_location(tmp_path, name, text):
    file = write(tmp_path / name, "")
    file.write_bytes(text.encode())

    async def read():
        await here.tool.call("read", {"path": name}, agent="build")

    async with opened(tmp_path) as (host, here):
        file.write_bytes(b"")
        with pytest.raises(ConfigError, match="half written"):
            await here.plugin.refresh()
        await host.evict(here)
        with pytest.raises(Denied):
            await read()
        file.write_bytes(text.encode())
        await here.plugin.refresh()
        assert await host.evict(here)
        file.write_bytes(b"")
        with pytest.raises((ConfigError, Denied)):
            await read()
        file.write_bytes(text.encode())
        with pytest.raises(Denied):
            await read()
    file.write_bytes(b"")
    with pytest.raises(ConfigError, match="half written"):
        async with opened(tmp_path):
            pass


def test_a_broken_file_takes_out_the_agent_that_it_names(tmp_path, load):
    write(tmp_path / ".opencode/agents/careful.md", "---\nname: 'build'\n  permission: deny\n---\nname: plan")
    config = load()
    assert (config.agents["build"].disabled, "plan" in config.agents) == (True, False)
    assert "build is left out" in config.problems[0].message


def test_an_empty_file_cannot_stand_in_a_rule_or_for_a_command(tmp_path, load):
    write(tmp_path / "empty", "")
    write(tmp_path / ".opencode/commands/review.md", "")
    write(tmp_path / "opencode.json", {"agent": {"a": {"prompt": "{file:empty}"}}})
    assert (load().agents["a"].system, load().commands) == ("", {})
    write(tmp_path / "opencode.json", {"permission": {"read": {"{file:empty}": "deny"}}})
    with pytest.raises(ConfigError, match="half written"):
        load()
