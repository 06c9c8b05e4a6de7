import os
import re
from pathlib import Path

import anyio
import pytest

from plugscope_api import Denied, Integration, Plugin, ToolError
from tests.support import opened, until, write


@pytest.fixture
def needs(tools):
    """What a command is asked for when nothing is allowed. It is then refused, so it never runs."""

    async def needs(*commands, rules=()):
        asked = []

        def ask(question):
            asked[-1] += [f"{need.action} {need.resource}" for need in question.needs]
            return "reject"

        async with tools(*rules, ask=ask) as tool:
            for command in commands:
                asked.append([])
                with pytest.raises(Denied):
                    await tool.call("shell", {"command": command})
        return [sorted(each) for each in asked]

    return needs


async def test_a_command_gives_its_output_errors_and_exit_code(project, tools):
    (project / "sub").mkdir()
    async with tools("allow shell *") as tool:
        result = await tool.call("shell", {"command": "pwd; echo oops >&2; cat; exit 3", "workdir": "sub"})
    assert result.content == f"{project}/sub\noops\n[Exit code 3]"
    assert (result.output.text, result.output.code) == (f"{project}/sub\noops\n", 3)


async def test_long_output_shows_both_ends_and_is_kept_whole(tools):
    async with tools("allow shell *") as tool:
        result = await tool.call("shell", {"command": "seq 100000; false"})
    assert result.content.startswith("1\n2\n")
    assert result.content.endswith("99999\n100000\n[Exit code 1]")
    assert Path(re.search(r"All of it is in (.*)\]", result.content)[1]).read_text() == result.output.text


async def test_a_command_that_runs_too_long_is_stopped(tools):
    async with tools("allow shell *") as tool:
        with pytest.raises(ToolError, match="stopped after 0.05 s"):
            await tool.call("shell", {"command": "sleep 600", "timeout": 0.05})


async def test_cancelling_a_call_ends_what_its_command_started(project, tools):
    os.mkfifo(project / "alive")
    alive = os.open(project / "alive", os.O_RDONLY | os.O_NONBLOCK)
    async with tools("allow * *") as tool, anyio.create_task_group() as group:

        async def run():
            await tool.call("shell", {"command": "(touch started; sleep 600) > alive & wait"})

        group.start_soon(run)
        await until((project / "started").exists)
        group.cancel_scope.cancel()
    assert os.read(alive, 1) == b""  # it would raise if anything still held the other end
    os.close(alive)


async def test_the_edits_of_a_hook_reach_the_process(project, tools):
    @Plugin.define("test.shell")
    async def plugin(ctx):
        def adjust(event):
            event.env["WHO"] = event.origin.caller
            event.command += '; echo "$0 $PWD"'
            event.cwd, event.shell = project.parent, "sh"
            assert os.environ["PATH"] not in repr(event)

        await ctx.shell.hook("create.before", adjust)

    async with tools("allow shell *", plugins=[plugin]) as tool:
        result = await tool.call("shell", {"command": "echo $WHO"}, caller="u1")
    assert result.content == f"u1\nsh {project.parent}\n"


async def test_a_shell_that_cannot_start_is_named(tools):
    async with tools("allow shell *", config={"shell": "/nowhere/bash"}) as tool:
        with pytest.raises(ToolError, match="Cannot start /nowhere/bash"):
            await tool.call("shell", {"command": "true"})


async def test_every_simple_command_is_judged(needs):
    commands = [
        "git add x && git push",
        "git add x\ngit push",
        'git add "$(git push)"',
        "git add <(git push) | git add",
        "if git add x; then (git push & git add y); fi",
        "for f in a b; do git add $f; git push; done",
        "git add <<E || git push\ntext\nE",
        "git 2>/dev/null push",
    ]
    assert await needs(*commands, rules=["allow shell git add *"]) == [["shell git push"]] * len(commands)


async def test_everyday_commands_run_unasked_under_the_rules_that_name_them(project, tools):
    write(project / "sub/a b.txt", "text\n")
    names = ("echo", "cat", "cd", "grep", "ls", "[", "printf", "timeout", "export", "find")
    async with tools(*(f"allow shell {name} *" for name in names)) as tool:
        for command in [
            "cd sub && cat 'a b.txt' 2>&1 | grep -E \"^te.t$\" # a comment",
            "echo \"$(cat <<'EOF'\nText with `ticks`, $(this) and (that)\nEOF\n)\" >/dev/null; cat sub/*.txt",
            'for f in sub/*; do if [ -f "$f" ]; then cat "$f"; fi; done',
            "export X=text; timeout 20 printf '%s\\n' \\\n  ${X:-none}",
            "echo {\U00031840 >/dev/null; cat sub/*",
            "find . -name '*.txt' >/dev/null && cat < sub/a\\ b.txt",
        ]:
            assert (await tool.call("shell", {"command": command})).content == "text\n"


async def test_redirections_are_judged_as_edits_and_reads_wherever_cd_may_have_led(project, tmp_path, needs):
    (project / "out").symlink_to(tmp_path)
    rules = ["allow shell echo *", "allow shell cd *"]
    assert await needs(
        "echo > a 2>> 'b c'",
        "echo < .env",
        "cd sub; echo > a",
        "cd sub && echo > a && cd ..",
        "echo > a; cd sub",
        rules=rules,
    ) == [
        ["edit a", "edit b c"],
        ["read .env"],
        ["edit a", "edit sub/a"],
        ["edit sub/a"],
        ["edit a"],
    ]
    for asked in await needs("echo > out/a", "cd ..; echo", "cd out", rules=[*rules, "allow edit *"]):
        assert any(each.startswith(f"external_directory {tmp_path}") for each in asked)


async def test_an_assignment_does_not_pass_for_the_command_after_it(needs):
    asked = await needs("PAGER=x git log", "PATH=.; git log", "env git push", rules=["allow shell git log *"])
    assert asked == [["shell PAGER=x git log"], ["shell PATH=."], ["shell env git push", "shell git push"]]


async def test_no_spelling_hides_a_denied_command(needs):
    commands = [
        "'stub' \"push\"", "st\\ub   pu''sh x", "A=1 stub push", "/nowhere/stub push", "env A=1 timeout 5 stub push",
        "echo `stub push`", "cat <<E\n$(stub push)\nE", "f() { stub push; }", "stub >/dev/null push",
    ]  # fmt: skip
    assert await needs(*commands, rules=["allow shell *", "deny shell stub push *"]) == [[]] * len(commands)


async def test_what_cannot_be_vouched_for_asks_though_its_commands_are_allowed(needs):
    commands = [
        "echo 'unclosed", "echo <<E\n`stub`\nE", "echo ${x:-`stub`}", "echo $((x))", "echo ${!x}", "echo ${x[y]}",
        "echo\n\\stub", "ec\\\nho", "echo $'\\x41'", "echo {a,b}", "echo > $x", "echo > *", "cd $x; echo", "cd -",
        "for i in 1 2; do cd sub; done", "for PATH in .; do echo; done", "printf -v PATH .", "test -v 'a[$(stub)]'",
        "eval echo", "bash -c echo", "find . -exec stub {} +", "env -i echo", "command x=1 echo",
        "echo 1<a >/dev/stdout", "echo " + "a=(" * 30_000, "echo;" * 20_000, "echo " + "$(echo " * 300 + ")" * 300,
    ]  # fmt: skip
    names = ("echo", "ec", "cd", "printf", "test", "eval", "bash", "find", "env", "command", "x=1", "-i")
    asked = await needs(*commands, rules=["allow edit *", *(f"allow shell {name} *" for name in names)])
    assert [command for command, each in zip(commands, asked, strict=True) if f"shell {command}" not in each] == []


async def test_a_command_gets_no_key_of_a_provider_or_an_integration_unless_a_hook_gives_it(
    project, tools, monkeypatch
):
    @Plugin.define("test.tracker")
    async def tracker(ctx):
        await ctx.integration.transform(lambda editor: editor.add(Integration("tracker", env=["TRACKER", "GIVEN"])))
        await ctx.shell.hook("create.before", lambda event: event.env.update(GIVEN=os.environ["GIVEN"]))

    for name in (
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "LISTED",
        "FILLED",
        "HEADER",
        "MODEL",
        "TRACKER",
        "GIVEN",
        "OTHER",
    ):
        monkeypatch.setenv(name, f"value-of-{name}")
    providers = {
        "a": {"env": ["LISTED"], "headers": {"Authorization": "Bearer {env:HEADER}", "X-Team": "{env:OTHER}"}},
        "b": {"settings": {"apiKey": "{env:FILLED}"}, "models": {"m": {"settings": {"apiKey": "{env:MODEL}"}}}},
    }
    write(project / "plugscope.json", {"providers": providers, "disabled_providers": ["openai", "b"]})
    async with tools("allow shell *", plugins=[tracker]) as tool:
        shown = (await tool.call("shell", {"command": "env"})).output.text
    assert sorted(re.findall(r"value-of-(\w+)", shown)) == ["GIVEN", "OTHER"]


@pytest.fixture
def verdicts(project, tools):
    """What the rules say of each command, none of which is run."""

    async def verdicts(rules, commands):
        permissions = [dict(zip(("effect", "action", "resource"), rule.split(" ", 2), strict=True)) for rule in rules]
        async with opened(project, config={"permissions": permissions}) as (_, here):
            return {command: (await here.explain.permission("shell", command)).effect for command in commands}

    return verdicts


async def test_what_might_match_a_narrower_rule_asks_and_ordinary_commands_do_not(verdicts):
    rules = ["allow shell *", "deny shell git push *", "allow shell git push fork *", "deny shell rm -rf *"]
    rules += ["ask shell docker rm --force*", "deny shell cat *.pem"]
    doubtful = [
        "git -C . push", "git --no-pager -c a=b push x", "git ${x:-push}", 'git "$x"', "git $(echo push)", "git pu?h",
        "git $x push", "git -C a$x status", "echo push | xargs git", "env /bin/git -C . push", "git -c alias.p=push p",
        "rm -fr x", "rm -r -f x", "rm x -rf", "rm $x", "docker rm a --force", "docker -H h rm --force=true", "cat $key",
    ]  # fmt: skip
    ordinary = [
        "git -C sub status", "git log --grep push", "git stash push", "git -C sub commit -m push", 'git add "$f" *.py',
        "git push fork main", 'git "log$x"', "rm -r x", "rm -f *.o", "docker rm a", "cat *.py", "echo $x push",
        "ls | xargs git add", "python3 - <<'EOF'\nprint(1)\nEOF", "cat - 2>/dev/null",
    ]  # fmt: skip
    expected = dict.fromkeys(doubtful, "ask") | dict.fromkeys(ordinary, "allow") | {"git push": "deny"}
    assert await verdicts(rules, expected) == expected


async def test_rules_on_files_bind_the_files_that_a_command_names(project, tmp_path, verdicts):
    for path in ("a.txt", "secret.txt", "locked/a", "../outside/a"):
        write(project / path, "")
    (project / "link").symlink_to(tmp_path / "outside")
    rules = ["allow shell *", "deny external_directory *", "deny read secret.txt", "deny edit locked/*"]
    denied = [
        f"cat {tmp_path}/outside/a", "head -1 ../outside/a", "cat link/a", "cat ../outside/*", "cat $HOME/a", "ls ~",
        "grep x ../outside/a", "cp a.txt ../b", "timeout 5 cat secret.txt", "cat sec*",
        "cd locked && cat ../secret.txt", "cat ../outside/$x",
    ]  # fmt: skip
    doubtful = [
        "python3 ../outside/a",
        "sort -o../outside/new",
        "dd if=secret.txt",
        'cat "$f"',
        "rm locked/a",
        "xargs cat",
    ]
    ordinary = [
        "cat a.txt locked/a /dev/null", "echo ../outside/a", "grep /api/ a.txt", "sed s/a/b/ a.txt", "ls -l a*",
        'git commit -m "$x"', "/bin/ls", "curl http://localhost/a", "rm a.txt",
    ]  # fmt: skip
    expected = dict.fromkeys(denied, "deny") | dict.fromkeys(doubtful, "ask") | dict.fromkeys(ordinary, "allow")
    assert await verdicts(rules, expected) == expected
    assert {*(await verdicts(["allow shell *"], [each for each in expected if "cd" not in each])).values()} == {"allow"}


async def test_a_script_that_names_too_many_files_to_check_asks(project, verdicts):
    for number in range(100):
        write(project / str(number), "")
    commands = {"cat " + "*.none " * 10: "allow", "cat " + "*.none " * 200: "ask"}
    assert await verdicts(["allow shell *", "deny read secret"], commands) == commands


async def test_always_covers_a_command_only_in_the_folder_where_it_was_given(project):
    (project / "build").mkdir()
    (project / "src").mkdir()
    asked, config = [], {"permission": {"bash": {"cd *": "allow"}}}
    async with opened(project, config=config, ask=lambda q: asked.append(q.needs[0].folders) or "always") as (_, here):
        for command, workdir in [
            ("", "build"),
            ("cd build && ", "."),
            ("cd ../src && ", "build"),
            ("", "src"),
            ("", "."),
        ]:
            await here.tool.call("shell", {"command": f"{command}rm -f *.c", "workdir": workdir})
        assert asked == [("build",), ("src",), ()]
        await here.permission.forget("shell", "rm -f *.c (in src)")
        assert await here.permission.saved() == [("shell", "rm -f *.c"), ("shell", "rm -f *.c (in build)")]
        await here.permission.forget("shell", "rm -f *.c")
        assert await here.permission.saved() == []
