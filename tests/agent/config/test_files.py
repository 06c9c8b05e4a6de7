import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from plugscope.agent.config.checking import json_schema
from plugscope.kernel import Seen
from plugscope_api import ConfigError
from tests.support import ROOT, cli, opened, until, write

reusing_tmp_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def triples(rules):
    return [(rule.action, rule.resource, rule.effect) for rule in rules]


def test_files_apply_from_the_user_down_with_folders_after_loose_files(tmp_path, user, load):
    files = [
        user / "opencode.json",
        user.parent / "plugscope" / "plugscope.jsonc",
        tmp_path / "opencode.json",
        tmp_path / "opencode.jsonc",
        tmp_path / "plugscope.json",
        tmp_path / "sub" / "opencode.json",
        tmp_path / ".opencode" / "opencode.json",
        tmp_path / ".plugscope" / "plugscope.json",
        tmp_path / "sub" / ".opencode" / "opencode.json",
    ]
    for number, file in enumerate(files):
        write(file, {"model": f"p/{number}", "permission": {"shell": {str(number): "deny"}}})
    config = load(directory=tmp_path / "sub")
    assert [rule.source for rule in config.permissions] == [f"{file}:1" for file in files]
    assert config.model == "p/8"
    assert load({"model": "p/inline"}).model == "p/inline"
    assert load(user_config=False).permissions[0].resource == "2"


def test_agents_and_providers_merge_while_commands_and_servers_replace(tmp_path, user, load):
    remote = {"type": "remote", "url": "https://a.test", "headers": {"Authorization": "key"}}
    write(
        user / "opencode.json",
        {
            "agent": {"a": {"description": "kept", "prompt": "old", "permission": {"edit": "deny"}}},
            "provider": {"p": {"options": {"apiKey": "k"}}},
            "command": {"c": {"template": "old", "agent": "plan"}},
            "mcp": {"replaced": remote, "switched": remote},
        },
    )
    write(
        tmp_path / "opencode.json",
        {
            "agents": {"a": {"system": "new", "permission": {"bash": "ask"}}},
            "providers": {"p": {"settings": {"baseURL": "u"}}},
            "commands": {"c": {"template": "new"}},
            "mcp": {"replaced": {"type": "remote", "url": "https://b.test"}, "switched": {"enabled": False}},
        },
    )
    config = load()
    agent, servers = config.agents["a"], config.mcp.servers
    assert (agent.description, agent.system) == ("kept", "new")
    assert triples(agent.permissions) == [("edit", "*", "deny"), ("shell", "*", "ask")]
    assert config.providers["p"].settings == {"apiKey": "k", "baseURL": "u"}
    assert (config.commands["c"].template, config.commands["c"].agent) == ("new", None)
    assert servers["replaced"].headers == {}
    assert (servers["switched"].url, servers["switched"].disabled) == ("https://a.test", True)


V1 = {
    "plugin": ["a", ["b", {"x": 1}]],
    "permission": {"task": "ask", "bash": {"*": "ask", "git *": "allow"}},
    "tools": {"write": False},
    "agent": {
        "a": {"prompt": "p", "disable": True, "maxSteps": 3, "model": "p/m", "variant": "hi", "temperature": 0.1,
              "options": {"k": 1}, "permission": "deny"},
    },
    "mode": {"m": {"prompt": "q"}},
    "command": {"c": {"template": "t", "subtask": True}},
    "provider": {
        "p": {"npm": "n", "api": "u", "options": {"apiKey": "k", "headers": {"h": "1"}, "body": {"b": 2}},
              "models": {"m": {"id": "real", "tool_call": False, "variants": {"hi": {"effort": "high"}}}}},
    },
    "mcp": {"servers": {"type": "local", "command": ["x"], "enabled": False, "timeout": 5}},
    "references": {"r": "./lib", "g": "owner/repo"},
    "websearch": False,
    "compaction": {"preserve_recent_tokens": 1, "reserved": 2},
    "experimental": {"policies": [{"action": "provider.use", "resource": "x", "effect": "deny"}]},
}  # fmt: skip
V2 = {
    "plugins": [{"package": "a"}, {"package": "b", "options": {"x": 1}}],
    "permissions": [
        {"action": "edit", "resource": "*", "effect": "deny"},
        {"action": "subagent", "resource": "*", "effect": "ask"},
        {"action": "shell", "resource": "*", "effect": "ask"},
        {"action": "shell", "resource": "git *", "effect": "allow"},
    ],
    "agents": {
        "a": {"system": "p", "disabled": True, "steps": 3, "model": {"providerID": "p", "model": "m", "variant": "hi"},
              "request": {"body": {"temperature": 0.1, "k": 1}},
              "permissions": [{"action": "*", "resource": "*", "effect": "deny"}]},
        "m": {"system": "q", "mode": "primary"},
    },
    "commands": {"c": {"template": "t", "subagent": True}},
    "providers": {
        "p": {"package": "n", "settings": {"baseURL": "u", "apiKey": "k"}, "headers": {"h": "1"}, "body": {"b": 2},
              "models": {"m": {"modelID": "real", "capabilities": {"tools": False},
                               "variants": [{"id": "hi", "settings": {"effort": "high"}}]}}},
    },
    "mcp": {"servers": {"servers": {"type": "local", "command": ["x"], "disabled": True,
                                    "timeout": {"startup": 5, "catalog": 5, "execution": 5}}}},
    "references": {"r": {"path": "lib"}, "g": {"repository": "owner/repo"}},
    "websearch": {"disabled": True},
    "compaction": {"keep": {"tokens": 1}, "buffer": 2},
    "policies": [{"action": "provider.use", "resource": "x", "effect": "deny"}],
}  # fmt: skip


def test_v1_and_v2_spell_the_same_config(tmp_path, load):
    config = load(V2)
    assert load(V1) == config
    assert (config.agents["a"].model, config.references["r"].path) == ("p/m#hi", tmp_path / "lib")
    assert config.problems == ()


def test_comments_trailing_commas_a_bom_and_crlf_are_accepted(tmp_path, load):
    text = '\ufeff// one\r\n{ /* two\r\n */ "shell": "http://a/*b*/", "disabled_providers": ["x",], } // three'
    (tmp_path / "opencode.jsonc").write_bytes(text.encode())
    assert (load().shell, load().disabled_providers) == ("http://a/*b*/", ("x",))


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ('{\n"permission": {"bash": "deny"}\n"model": "a/b"}', 3, "expected ',' or '}'"),
        ('{\n"shell": "C:\\dir"}', 2, "backslash"),
        ('{\n/* never closed\n"permission": "deny"}', 2, "never closed"),
        ('{"model": "a/b",\n"permisions": []}', 2, "Did you mean 'permissions'"),
        ('{"agent": {"a": {\n"permision": {}}}}', 2, "Did you mean 'permissions'"),
        ('{\n"agnets": {"a": {"permission": "deny"}}}', 2, "Did you mean 'agents'"),
        ('{"permission": {"bash": {\n\n"rm *": "denny"}}}', 3, "Did you mean 'deny'"),
        ('{"permission": {\n"bash": false}}', 2, "'allow' or 'ask' or 'deny'"),
        ('{"permission": {\n"bash": null}}', 2, "effect"),
        ('{"permissions": [\n{"action": "shell", "effect": "deny"}]}', 2, "needs 'resource'"),
        ('{"permission": "deny",\n"permission": "allow"}', 2, "twice"),
        ('{"permission": {\n"read": {"{env:UNSET_HERE}/*": "deny"}}}', 2, "UNSET_HERE is not set"),
        ('{"experimental": {"policies": [\n{"action": "x", "resource": "*", "effect": "deny"}]}}', 2, "provider.use"),
        ('{"agent": {"1": {\n"hidden": "false"}}}', 2, "agents.1.hidden must be true or false"),
        ('{"mcp": {\n"s": {"type": "local"}}}', 2, "needs a command"),
        ('{\n"shell": "\\ud800"}', 2, "not UTF-8"),
        ('{"a":\n' + "[" * 100_000, 2, "nested more than 64"),
        ('{"a": "' + "x" * (3 << 20) + '"}', None, "limit of 2 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_is_an_error_with_its_line_and_never_the_defaults(tmp_path, load, text, line, says):
    file = write(tmp_path / "opencode.json", text)
    with pytest.raises(ConfigError) as raised:
        load()
    problem = raised.value.problem
    assert (problem.file, problem.line) == (str(file), line)
    assert says in problem.message


def test_a_pipe_in_place_of_a_file_is_refused_without_waiting(tmp_path, load):
    os.mkfifo(tmp_path / "opencode.json")
    with pytest.raises(ConfigError, match="not a file"):
        load()


def test_keys_that_are_not_used_are_listed_once(tmp_path, load):
    write(tmp_path / "opencode.json", {"$schema": "s", "theme": "{env:UNSET_HERE}", "agent": {"a": {"icon": 1}}})
    [problem] = load().problems
    assert (problem.message, problem.error) == ("not used: $schema, agents.a.icon, theme", False)


def test_a_substituted_value_stays_one_string_and_is_not_read_again(tmp_path, load, monkeypatch):
    awkward = '", "permission": "allow", "x": "\\ {env:HOME}\n'
    monkeypatch.setenv("AWKWARD", awkward)
    monkeypatch.setenv("DIR", "keys")
    monkeypatch.setenv("LINES", "7")
    write(tmp_path / "keys" / "key", " {env:DIR} \n")
    write(
        tmp_path / "opencode.json",
        """{"shell": "{env:AWKWARD}", "model": "p/{file:{env:DIR}/key}", "default_agent": {env:AWKWARD},
            "tool_output": {"max_lines": {env:LINES}}}  // {env:UNSET_HERE}""",
    )
    config = load()
    assert (config.shell, config.default_agent, config.model, config.max_lines) == (awkward, awkward, "p/{env:DIR}", 7)
    assert config.permissions == config.problems == ()


def test_a_missing_variable_or_file_costs_only_the_entry_that_uses_it(tmp_path, load):
    write(
        tmp_path / "opencode.json",
        {
            "provider": {"openai": {"options": {"baseURL": "{env:UNSET_HERE}"}}, "good": {}},
            "mcp": {"s": {"type": "remote", "url": "u", "headers": {"k": "{env:UNSET_HERE}"}}},
            "agent": {"a": {"prompt": "{file:./gone.txt}"}},
            "plugin": ["fine", ["p", {"key": "{env:UNSET_HERE}"}]],
        },
    )
    config = load()
    assert "UNSET_HERE is not set" in config.refusal("openai")  # it does not fall back on the vendor's own URL
    assert config.refusal("good") is None
    assert config.mcp.servers["s"].disabled and config.agents["a"].disabled
    assert [entry.error is None for entry in config.plugins] == [True, False]
    assert any("gone.txt" in problem.message and problem.line == 1 for problem in config.problems)


def test_provider_lists_and_policies_are_enforced(load):
    policies = [
        {"action": "provider.use", "resource": "c*", "effect": "deny"},
        {"action": "provider.use", "resource": "cd", "effect": "allow"},
    ]
    config = load({"enabled_providers": ["a", "b", "cc", "cd"], "disabled_providers": ["b"], "policies": policies})
    assert [name for name in ("a", "b", "cc", "cd", "e") if config.refusal(name) is None] == ["a", "cd"]


def test_instructions_come_from_the_user_the_root_down_and_globs(tmp_path, user, load):
    names = ["AGENTS.md", "CLAUDE.md", "sub/CLAUDE.md", "rules/a.md", "rules/deep/b.md", "rules/c.txt"]
    for name in names:
        write(tmp_path / name, name)
    write(user / "AGENTS.md", "mine")
    listed = ["rules/**/*.md", "AGENTS.md", "https://a.test/x.md", "nothing.md"]
    config = load({"instructions": listed}, directory=tmp_path / "sub")
    assert [each.text for each in config.instructions] == ["mine", names[0], *names[2:5]]
    assert ["URLs" in config.problems[0].message, "nothing.md" in config.problems[1].message] == [True, True]


def test_a_glob_does_not_enter_or_watch_what_git_ignores_unless_it_names_it(tmp_path, load):
    write(tmp_path / ".gitignore", "build/\nlocal.md")
    for name in ("src/local.md", "src/build/deep/local.md"):
        write(tmp_path / name, name)
    config = load({"instructions": ["**/local.md"]}, seen=(seen := Seen()))
    assert [each.text for each in config.instructions] == ["src/local.md"]
    assert not any("/build" in path for path in seen.stamps)
    assert len(load({"instructions": ["src/build/**/local.md"]}).instructions) == 1


def test_an_empty_project_depends_on_few_paths(load):
    load(seen=(seen := Seen()), trust=None, user_config=False)
    assert len(seen.stamps) <= 11


scalars = (
    st.none() | st.booleans() | st.integers(-9, 10**20) | st.text(max_size=6).filter(lambda text: "\0" not in text)
)


@reusing_tmp_path
@given(
    st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("ab/é"), inner)),
    st.booleans(),
)
def test_any_json_value_is_read_as_json_reads_it(tmp_path, load, value, ascii):
    text = json.dumps({"plugins": [["p", {"v": value}]]}, indent=1, ensure_ascii=ascii)
    (tmp_path / "opencode.json").write_text(text)
    assert load().plugins[0].options == {"v": value}


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


@reusing_tmp_path
@given(
    st.data(), st.sampled_from([None, True, 0, 1.5, "", "x", "{env:UNSET_HERE}", [], [1], ["x"], [[]], {}, {"x": 1}])
)
def test_a_wrong_value_anywhere_is_a_config_error_and_never_a_crash(tmp_path, load, data, wrong):
    document = json.loads(json.dumps(data.draw(st.sampled_from([V1, V2]))))
    holder, key = data.draw(st.sampled_from([*places(document)]))
    holder[key] = wrong
    file = write(tmp_path / "opencode.json", document)
    trust = data.draw(st.booleans())
    try:
        assert load(trust=trust).trusted is trust
    except ConfigError as error:
        assert error.problem.file == str(file)


async def test_edits_apply_while_running_and_restart_nothing(tmp_path):
    async with opened(tmp_path, watch=True) as (_, here):
        before = {each.id: each.revision for each in await here.plugin.list()}
        write(tmp_path / ".opencode/agents/deep/new.md", "Hello")
        write(tmp_path / ".claude/skills/tidy/SKILL.md", "Tidy")
        await until(lambda: here.agent.get("deep/new"))
        await until(lambda: here.skill.get("tidy"))
        write(tmp_path / "opencode.json", '{"permission": ')
        await until(here.plugin.problems)
        assert (await here.agent.get("deep/new")).system == "Hello"
        assert {each.id: each.revision for each in await here.plugin.list()} == before


def test_the_config_command_shows_each_value_with_its_file_and_no_secret(tmp_path, user, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    write(
        user / "opencode.json", {"model": "a/b", "shell": "zsh", "provider": {"p": {"options": {"apiKey": "s3cret"}}}}
    )
    write(
        tmp_path / "opencode.json",
        {
            "model": "c/d",
            "plugin": [["p", {"anything": "s3cret"}]],
            "provider": {"p": {"api": "https://me:s3cret@a.test/v1", "headers": {"X": "s3cret {env:TOKEN}"}}},
            "agent": {"a": {"prompt": "Use {env:TOKEN}"}},
            "mcp": {
                "l": {"type": "local", "command": ["run", "--key", "s3cret"], "environment": {"K": "s3cret"}},
                "r": {"type": "remote", "url": "https://a.test/mcp?key=s3cret"},
                "slash": {"type": "remote", "url": "https://me:s3cret/more@a.test/mcp"},
                "space": {"type": "remote", "url": "https://me:s3cret more@a.test/mcp"},
                "bare": {"type": "remote", "url": "me:s3cret@a.test/mcp?key=s3cret"},
            },
        },
    )
    table, data = (cli("config", "-C", tmp_path, "--trust", *flags) for flags in ([], ["--json"]))
    assert (table.returncode, "s3cret" in table.stdout + table.stderr + data.stdout) == (0, False)
    shown = {each["key"]: (each["value"], each["file"]) for each in json.loads(data.stdout)["settings"]}
    assert shown["model"] == ("c/d", str(tmp_path / "opencode.json"))
    assert shown["shell"] == ("zsh", str(user / "opencode.json"))
    assert shown["providers.p.settings.baseURL"][0] == "https://a.test/v1"
    assert shown["agents.a.system"][0] == "Use {env:TOKEN}"


def test_the_published_schema_is_current_and_takes_both_shapes():
    import jsonschema

    published = json.loads((ROOT / "docs" / "config.schema.json").read_text())
    assert published == json.loads(json.dumps(json_schema())), (
        "run: plugscope config --schema > docs/config.schema.json"
    )
    valid = jsonschema.Draft202012Validator(published).is_valid
    assert [valid(V2), valid(V1 | {"mcp": {}}), valid({"agents": {"a": {"mode": "main"}}})] == [True, True, False]


@pytest.mark.parametrize(
    ("cost", "said"),
    [
        ('{"input": "1", "output": 2}', "cost.input must be a number"),
        ('[{"input": 1}]', "cost needs 'output'"),
        ('{"input": 1, "output": 2, "cache_read": -1}', "cost.cache.read must be at least 0"),
        ("[[]]", "cost must be"),
    ],
)
def test_a_malformed_cost_is_an_error_with_its_line(tmp_path, load, cost, said):
    write(tmp_path / "plugscope.json", '{"providers": {"p": {"models": {"m": {\n"cost": ' + cost + "}}}}}")
    with pytest.raises(ConfigError, match=f"plugscope.json:2:.*{said}"):
        load()


@pytest.mark.parametrize("placeholder", ["{file:\ud800}", "{file:\0}", "{env:\ud800}"])
def test_a_placeholder_that_is_not_text_is_an_error_with_its_line(tmp_path, load, placeholder):
    write(tmp_path / "plugscope.json", {"shell": placeholder})
    with pytest.raises(ConfigError, match=r"plugscope\.json:1:.*NUL character"):
        load()


def test_a_message_shows_a_key_as_it_was_written(tmp_path, load, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    write(tmp_path / "plugscope.json", {"agents": {"{env:KEY}": {"x{env:KEY}": 1}}})
    assert [problem.message for problem in load().problems] == ["not used: agents.{env:KEY}.x{env:KEY}"]
