"""The Kit, `swap` and `check`, for plugins that provide services to each other, and on a plain Kernel."""

import json
import sys
import textwrap

import pytest

from plugscope import Extension
from plugscope.testing import Kit, check, swap
from plugscope_api import DuplicateId, Plugin, uses
from plugscope_runtime import layer, need
from tests.kernel.common import INCOMING, JOBS, Message, doing, hooking
from tests.support import ROOT, cli, status, write

CONTRACTS = """
class Db:
    open = True

    def name(self):
        assert self.open, "closed"
        return "db"

class Cache: ...
"""
HEAD = """\
import socket
from plugscope_api import Plugin, uses
from plugscope_runtime import acquire, layer
from tests.kernel.common import JOBS, Job
from ._contracts import Cache, Db

database, kept = layer(Db).build(acquire(Db, lambda db: setattr(db, "open", False))), {}

@Plugin.define(%r, %s)
async def plugin(ctx):
"""
USING = "await ctx.domain(JOBS).transform(lambda jobs: jobs.add(Job(ctx.id, db.name())))  # here"


def plant(folder, id, flags, *body):
    """Returns the place of its last line."""
    write(folder / "_contracts.py", CONTRACTS)
    file = write(folder / f"{id}.py", HEAD % (id, flags) + textwrap.indent("\n".join(body or ["pass"]), "    "))
    return f"{file}:{len(file.read_text().splitlines())}"


async def faults(*targets, **options):
    reports = await check(*targets, application="chatbot", **options)
    return [(each.plugin, trial.name, fault) for each in reports for trial in each.trials for fault in trial.faults]


@pytest.mark.parametrize("flags", ["", "exclusive=True"])
async def test_a_sound_family_in_a_folder_passes_every_trial(tmp_path, flags):
    plant(tmp_path, "db", f"provides=database, {flags}")
    plant(tmp_path, "cache", "layer=uses(Db, default=database), provides=lambda ctx: layer(Cache).value(Cache())")
    plant(tmp_path, "app", "layer=uses(Db) | uses(Cache)", "db = ctx.service(Db)", USING)
    app, cache, db = reports = await check(tmp_path, application="chatbot")
    assert [(trial.tried, trial.faults) for each in reports for trial in each.trials] == [(True, [])] * 23
    assert (app.trials[0].summary, cache.trials[-1].name) == ("uses: Db, Cache; job: app", "users")
    assert db.trials[-1].summary == "it was reloaded, broken and removed under app, cache"


async def test_a_user_that_keeps_its_first_provider_is_found_by_reloading_that(tmp_path):
    plant(tmp_path, "db", "provides=database")
    plant(tmp_path, "user", "layer=uses(Db)", "db = kept.setdefault(Db, ctx.service(Db))", USING)
    [(id, trial, fault)] = await faults(tmp_path)
    assert (id, trial, fault.where) == ("db", "users", f"{tmp_path}/user.py:12")
    assert fault.what.startswith("when it was reloaded, user's job transform raises AssertionError: closed")


async def test_a_failed_provider_that_closes_what_the_old_one_gives_is_found_by_breaking_it(tmp_path):
    plant(tmp_path, "db", "provides=database", "ctx.scope.on_exit(lambda exit: exit.error and delattr(Db, 'open'))")
    plant(tmp_path, "user", "layer=uses(Db)", "db = ctx.service(Db)", USING)
    [(id, trial, fault)] = await faults(tmp_path)
    assert (id, trial) == ("db", "users") and fault.what.startswith("after a failed replacement, user's job")


async def test_a_default_that_does_not_work_is_found_by_removing_the_provider(tmp_path):
    plant(tmp_path, "db", "provides=database")
    line = plant(tmp_path, "user", "layer=uses(Db, default=layer(Db).value(None))", "ctx.service(Db).name()")
    [(id, trial, fault)] = await faults(tmp_path)
    assert (id, trial, fault.where) == ("db", "users", line)
    assert fault.what.startswith("when it was removed, user failed in setup")


async def test_a_providers_leak_is_not_blamed_on_its_users(tmp_path):
    line = plant(tmp_path, "db", "provides=database", "socket.socket()")
    plant(tmp_path, "app", "layer=uses(Db)")
    assert [(id, trial, fault.where) for id, trial, fault in await faults(tmp_path)] == [("db", "unload", line)]


async def test_a_user_that_has_to_wait_is_told_why_and_how_to_mend_it(tmp_path):
    async def mend(*names):
        found = await faults(*(tmp_path / name for name in names))
        [fault] = [fault for id, _, fault in found if id == "user"]
        assert fault.what == "it waits for Db"
        return fault.mend

    plant(tmp_path, "user", "layer=uses(Db)")
    plant(tmp_path, "down", "provides=database", "1 / 0")
    plant(tmp_path, "other", "provides=layer(type('Db', (), {})).value(0)", "1 / 0")
    assert "`plugscope check PROVIDER USER`" in await mend("user.py")
    assert await mend("user.py", "down.py") == "down provides Db, and did not start. Mend that first."
    assert (await mend("user.py", "other.py")).startswith("other provides another class that is named Db")


class Db: ...


class Cache: ...


def idle(id, **flags):
    return Plugin.define(id, **flags)(lambda ctx: None)


async def test_rival_providers_and_a_circle_are_faults():
    one, other = (idle(id, provides=layer(Db).value(Db())) for id in ("one", "other"))
    found = await faults(one, other, idle("user", layer=uses(Db)))
    assert [(id, trial, "each provide Db" in fault.what) for id, trial, fault in found] == [
        ("one", "users", True),
        ("other", "users", True),
    ]
    a = idle("a", layer=uses(Cache), provides=layer(Db).value(Db()))
    b = idle("b", layer=uses(Db), provides=layer(Cache).value(Cache()))
    assert ["in a circle" in fault.what for _, _, fault in await faults(a, b)] == [True, True]


async def test_swap_replaces_what_a_plugin_uses_and_what_it_provides():
    def real(key):
        return layer(key).build(need(int))  # which nothing gives

    seen, fake = [], layer(Db).value("fake")
    user = Plugin.define("user", layer=uses(Cache))(lambda ctx: seen.append(ctx.service(Cache)))
    cache = layer(Cache).build(need(Db))
    providers = [
        swap(idle("p", provides=real(Cache)), layer(Cache).value("fake")),
        swap(idle("p", provides=lambda ctx: uses(Db).then(cache)), fake),
        swap(idle("p", layer=uses(Db), provides=cache), fake),
        swap(swap(idle("p", layer=real(Db), provides=real(Cache)), fake), layer(Cache).value("fake")),
    ]
    for provider in providers:
        async with Kit.open(user, provider, application="chatbot") as kit:
            assert (seen.pop(), (await status(kit.here, "p")).provides) == ("fake", ("Cache",))
    assert await faults(swap(user, layer(Cache).value("fake"))) == []
    with pytest.raises(AssertionError, match="builds no Db to override"):
        async with Kit.open(swap(user, fake), application="chatbot"):
            pass


async def test_a_kit_names_the_provider_that_failed_or_says_how_to_give_one():
    user, down = idle("user", layer=uses(Db)), Plugin.define("db", provides=layer(Db).value(0))(lambda ctx: 1 / 0)
    for plugins, message in (([user], r"(?s)waiting for Db.*swap\(plugin"), ([user, down], "^db: failed in setup")):
        with pytest.raises(AssertionError, match=message):
            async with Kit.open(*plugins, application="chatbot"):
                pass


APP = Extension(first=[doing("built.in", [])], domains=[JOBS])


async def test_the_fixture_opens_a_kernel_with_none_of_the_agents_plugins(plugscope_kit, tmp_path):
    plant(tmp_path, "db", "provides=database")
    plant(tmp_path, "user", "layer=uses(Db)", "db = ctx.service(Db)", USING)
    late = "from tests.kernel.common import doing\nplugin = doing('late', None)"
    hook = hooking(lambda message: message.seen.append(1))
    kit = await plugscope_kit(hook, tmp_path, extension=APP, folders=["mine"])
    kit.write("mine/late.py", late)
    await kit.here.plugin.refresh()
    assert {job.id for job in await kit.here.domain(JOBS).list()} == {"built.in", "user", "late"}
    assert (await kit.here.fire(INCOMING, Message())).seen == [1]
    ours = {each.id for each in await kit.here.plugin.list() if each.id.startswith("plugscope.")}
    assert ours == {"plugscope.rpc", "plugscope.explain", "plugscope.testing.crashes"}


async def test_a_kernels_kit_fails_for_a_crash_and_refuses_folders_for_a_host():
    crashing = Plugin.define("p")(lambda ctx: lambda: 1 / 0)
    with pytest.raises(AssertionError, match="p crashed"):
        async with Kit.open(crashing, application="chatbot"):
            pass
    with pytest.raises(TypeError, match="for a Kernel"):
        async with Kit.open(folders=["plugins"]):
            pass


async def test_check_sees_an_extensions_domains():
    @Plugin.define("meddler")
    async def meddler(ctx):
        (await ctx.domain(JOBS).get("built.in")).run.append(1)

    [(_, trial, fault)] = await faults(meddler, extension=Extension(first=[doing("built.in", [])], domains=[JOBS]))
    assert (trial, fault.what) == ("unload", "with the plugin gone, the job domain still changes the run of 'built.in'")


async def test_check_finds_a_package_by_the_applications_entry_points(tmp_path):
    write(tmp_path / "pyproject.toml", '[project.entry-points."chatbot.plugins"]\nextra = "chat_checked"')
    write(tmp_path / "chat_checked.py", "from tests.kernel.common import doing\nplugin = doing('extra', None)")
    [report] = await check(tmp_path, application="chatbot")
    del sys.modules["chat_checked"]
    assert (report.plugin, report.faults) == ("extra", [])
    with pytest.raises(LookupError, match='"plugscope.plugins"'):
        await check(tmp_path)


async def test_a_folder_may_not_have_one_id_twice_though_separate_targets_may(tmp_path):
    text = "from tests.kernel.common import doing\nplugin = doing('one', None)"
    files = [write(tmp_path / name, text) for name in ("a.py", "b.py")]
    with pytest.raises(DuplicateId, match="a.py.*b.py"):
        await faults(tmp_path)
    assert await faults(*files) == []


async def test_a_folder_of_scripts_is_not_run(tmp_path):
    write(tmp_path / "deploy.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(LookupError, match="deploy.py never mentions a plugin"):
        await check(tmp_path)
    assert not (tmp_path / "ran").exists()


async def test_a_module_in_the_style_of_opencode_v1_gets_the_hint_only_on_a_host(tmp_path):
    file = write(tmp_path / "old.py", "async def MyPlugin(input):\n    return {'tool.execute.before': print}")
    [report] = await check(file)
    assert "OpenCode V1" in report.faults[0].what
    [(_, _, fault)] = await faults(file)
    assert "exports no Plugin" in fault.what and "OpenCode" not in fault.what


async def test_options_for_an_unknown_id_are_refused():
    with pytest.raises(LookupError, match="Did you mean 'notes'"):
        await faults(idle("notes"), options_for={"note": {}})


def test_the_command_takes_an_application_and_each_plugins_options(tmp_path):
    plant(tmp_path, "db", "provides=database", "assert ctx.options == {'own': 1}")
    plant(tmp_path, "user", "layer=uses(Db)", "assert ctx.options == {'all': 1} and not hasattr(ctx, 'tool')")
    options = ("--options", 'db={"own": 1}', "--options", '{"all": 1}')
    done = cli("check", tmp_path, "--application", "chatbot", *options, "--json", cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [report["trials"][-1]["name"] for report in json.loads(done.stdout)] == ["users", "cancel"]
    done = cli("check", tmp_path, "--extension", "tests.kernel.common:JOBS", cwd=ROOT)
    assert (done.returncode, "is a Domain, not an Extension" in done.stderr) == (1, True)
