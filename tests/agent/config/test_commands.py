import pytest

from plugscope_api import Command, CommandError, Plugin, Rule, Text
from tests.support import cli, opened, write

AWKWARD = '$1 $ARGUMENTS $& \\1 {env:HOME} !`touch made` @notes.txt it\'s "so"  $(touch made); `touch made`'


async def prompt_of(here, name, arguments="", **session):
    session = await here.session.create(**session)
    await here.command.run(name, arguments, session_id=session.id)
    return (await here.session.messages(session.id))[0]


def commands(permission="allow", **templates):
    return {"commands": {name: {"template": text} for name, text in templates.items()}, "permission": permission}


async def test_placeholders_take_words_and_the_highest_takes_the_rest(tmp_path):
    config = commands(words="$2|$1", all="<$ARGUMENTS>", none="Go.", missing="[$1][$3]")
    async with opened(tmp_path, config=config) as (_, here):
        assert (await prompt_of(here, "words", '"a b" c  "d"')).text == 'c  "d"|a b'
        assert (await prompt_of(here, "missing", "it's x")).text == "[it's][]"
        assert (await prompt_of(here, "none", "more")).text == "Go.\n\nmore"
        assert (await prompt_of(here, "none")).text == "Go."


@pytest.mark.parametrize(
    "template",
    ["$ARGUMENTS", "$1", '!`printf %s "$ARGUMENTS"`', "!`printf %s '$ARGUMENTS'`", '!`printf %s $(true) "$1"`'],
)
async def test_arguments_arrive_as_typed(tmp_path, template):
    write(tmp_path / "notes.txt", "private")
    async with opened(tmp_path, config=commands(c=f"<{template}>")) as (_, here):
        assert (await prompt_of(here, "c", AWKWARD)).text == f"<{AWKWARD}>"
    assert not (tmp_path / "made").exists()


async def test_arguments_are_quoted_for_the_shell_or_refused_where_they_cannot_be(tmp_path):
    config = commands(bare="!`printf '[%s]' $ARGUMENTS`", nested='!`echo "$(echo $1)"`')
    async with opened(tmp_path, config=config) as (_, here):
        assert (await prompt_of(here, "bare", "a; 'b c' *")).text == "[a;][b c][*]"
        assert (await prompt_of(here, "nested", "plain")).text == "plain"
        with pytest.raises(CommandError, match="cannot be quoted safely"):
            await prompt_of(here, "nested", "$(touch made)")


async def test_a_substitution_is_under_the_shell_permission_and_the_sessions_rules(tmp_path):
    async with opened(
        tmp_path, config=commands({"bash": {"echo *": "allow"}}, ok="!`echo hi`", no="!`touch made`")
    ) as (_, here):
        assert (await prompt_of(here, "ok")).text == "hi"
        with pytest.raises(CommandError, match="needs approval"):
            await prompt_of(here, "no")
        with pytest.raises(CommandError, match="deny shell"):
            await prompt_of(here, "ok", rules=[Rule("shell", "*", "deny")])
    assert not (tmp_path / "made").exists()


async def test_a_mention_attaches_a_file_that_exists_and_may_be_read(tmp_path):
    write(tmp_path / "a.txt", "the contents")
    write(tmp_path / ".env", "KEY=1")
    async with opened(tmp_path, config=commands({}, c="Ask @reviewer about @$1.")) as (_, here):
        text, attached = (await prompt_of(here, "c", "a.txt")).parts
        assert (text.text, "the contents" in attached.text) == ("Ask @reviewer about @a.txt.", True)
        with pytest.raises(CommandError, match="needs approval"):
            await prompt_of(here, "c", ".env")


async def test_a_plugins_command_runs_and_a_subagents_gets_a_child_session(tmp_path):
    async def greet(call):
        return f"Greet {call.arguments} for {call.caller}"

    @Plugin.define("test.commands")
    async def plugin(ctx):
        await ctx.command.transform(lambda editor: editor.add(Command("greet", execute=greet, agent="general")))

    async with opened(tmp_path, plugin) as (_, here):
        session = await here.session.create()
        assert (await here.command.run("greet", "all", session_id=session.id, caller="me")).replay
        [child] = await here.session.list(parent_id=session.id)
        assert (child.agent, (await here.session.messages(child.id))[0].text) == ("general", "Greet all for me")
        with pytest.raises(CommandError, match="Did you mean 'greet'"):
            await here.command.run("gret", session_id=session.id)


def test_the_command_line_lists_and_runs_a_markdown_command(tmp_path):
    write(tmp_path / "script.json", {"steps": [{"text": "Reviewed."}]})
    write(tmp_path / ".opencode/command/git/review.md", "---\ndescription: Looks\nmodel: script/script.json\n---\n$1")
    assert cli("list", "commands", "-C", tmp_path).stdout.split()[-2:] == ["git/review", "Looks"]
    assert cli("run", "-C", tmp_path, "--command", "git/review", "a.py").stdout.strip() == "Reviewed."


async def test_an_escaped_expansion_does_not_upset_the_quoting_of_an_argument(tmp_path):
    async with opened(tmp_path, config=commands(c="!`echo \\${x}'$1'`")) as (_, here):
        assert (await prompt_of(here, "c", ";touch made;")).text == "${x};touch made;"


async def test_what_comes_with_a_command_reaches_its_execute_and_its_prompt(tmp_path):
    command = Command("count", execute=lambda call: f"{len(call.attachments)} {call.steer}")
    plugin = Plugin.define("test.commands")(lambda ctx: ctx.command.transform(lambda editor: editor.add(command)))
    async with opened(tmp_path, plugin) as (_, here):
        session = await here.session.create()
        await here.command.run("count", session_id=session.id, attachments=[Text("notes")], steer=True)
        assert (await here.session.messages(session.id))[0].parts == (Text("1 True"), Text("notes"))
