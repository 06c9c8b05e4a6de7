"""The Host against its model. `pytest tests/proofs --hypothesis-profile=long` runs it at length."""

from contextlib import nullcontext

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test as run_machine

from plugscope.kernel import Lease, Registry
from plugscope.kernel.location import LocationPort
from plugscope.kernel.operations import Operations
from plugscope.kernel.rounds.lineup import Lineup
from plugscope.kernel.rounds.round import Round
from plugscope.kernel.state.builder import Builder
from plugscope.kernel.state.lease import Gate
from tests.proofs.host_model import HostModel
from tests.proofs.world import GUARDS, Version


def explore(backend, **chosen):
    with start_blocking_portal(backend) as portal:
        options = settings(suppress_health_check=list(HealthCheck), **chosen)
        run_machine(lambda: HostModel(portal), settings=options)


def test_the_host_keeps_its_promises_whatever_is_done_to_it(anyio_backend):
    explore(anyio_backend, max_examples=settings().max_examples // 6, stateful_step_count=30)


def forget_leases(monkeypatch):
    publish = Registry.publish
    monkeypatch.setattr(Registry, "publish", lambda self, generation, retired=(): publish(self, generation))


def forget_required_plugins(monkeypatch):
    build = Builder.build
    monkeypatch.setattr(Builder, "build", lambda self, missing: build(self, ()))


def publish_each_plugin_as_it_starts(monkeypatch):
    start = Round._start

    async def hastily(self, move, providers):
        failure = await start(self, move, providers)
        registry = self._registry
        registry.publish(registry.builder(*registry.draft()).build(registry.current.missing))
        return failure

    monkeypatch.setattr(Round, "_start", hastily)


def hold_back_all_work_for_an_exclusive_plugin(monkeypatch):
    monkeypatch.setattr(Gate, "holds_back", lambda self, versions, parent: bool(self._shut))


def guard_only_tools(monkeypatch):
    monkeypatch.setattr(Operations, "_use", lambda self, domain, id, fn: self.registry.call(domain, id, fn))


def let_a_cancelled_thread_go_of_its_lease(monkeypatch):
    monkeypatch.setattr(Lease, "nested", lambda self: nullcontext())


def take_a_half_written_config_for_none(monkeypatch):
    load = LocationPort._load_config

    def leniently(self, extension, settings, seen):
        if not (file := self.ref.directory / "plugscope.json").read_text().endswith("}"):
            file.write_text("{}")
        return load(self, extension, settings, seen)

    monkeypatch.setattr(LocationPort, "_load_config", leniently)


def evict_whatever_would_be_lost(monkeypatch):
    monkeypatch.setattr(Lineup, "is_restartable", lambda self, generation: True)


STALLS = Version("sdk", exclusive=True, stalls=True)


@pytest.mark.parametrize(
    ("plant", "promise", "steps"),
    [
        (
            forget_leases,
            "no call meets a closed resource",
            {"replace_under_a_call": {"pick": 0, "version": Version("sdk"), "way": "fire"}},
        ),
        (
            forget_required_plugins,
            "a required guard is never passed",
            {"evict": {"meanwhile": Version("file_guard", "empty")}},
        ),
        (
            publish_each_plugin_as_it_starts,
            "a reader sees one whole generation",
            {"edit_all_at_once": {"edits": [Version("file"), Version("file_too", stalls=True)]}},
        ),
        (
            hold_back_all_work_for_an_exclusive_plugin,
            "only work that needs it waits",
            {"register": {"version": STALLS}, "use_what_the_stalled_round_has_not_stopped": {}},
        ),
        (
            guard_only_tools,
            "a required guard is never passed",
            {"evict": {"meanwhile": Version("file_guard", "cut")}, "call": {"pick": 0, "hold": False, "way": "use"}},
        ),
        (
            let_a_cancelled_thread_go_of_its_lease,
            "no call meets a closed resource",
            {
                "call": {"pick": 0, "hold": True, "way": "thread"},
                "cancel_a_thread_that_goes_on": {"pick": 0},
                "register": {"version": Version("sdk")},
            },
        ),
        (
            take_a_half_written_config_for_none,
            "a half-written config loosens nothing",
            {"half_write_the_config": {"part": 0, "evict": True}},
        ),
        (
            evict_whatever_would_be_lost,
            "eviction is unseen",
            {"edit": {"version": Version("file", "cut")}, "evict": {"meanwhile": None}},
        ),
    ],
)
def test_the_model_catches_a_planted_bug(monkeypatch, plant, promise, steps):
    """The steps are given, since a search for them takes many seconds."""
    plant(monkeypatch)
    with start_blocking_portal() as portal, pytest.raises(AssertionError, match=promise):
        model = HostModel(portal)
        try:
            model.open(first=[Version(id) for id in ("sdk", *GUARDS, "file")], internal=False)
            for rule, arguments in steps.items():
                getattr(model, rule)(**arguments)
                model.readers_see_one_whole_generation()
                model.guards_refuse()
        finally:
            model.teardown()
