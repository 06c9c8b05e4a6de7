"""Services between plugins against their model. `pytest tests/proofs --hypothesis-profile=long` runs it at length."""

from random import Random

import pytest
from attrs import evolve
from hypothesis import settings

from plugscope.kernel.rounds import outcomes
from plugscope.kernel.rounds.lineup import Lineup
from plugscope.kernel.rounds.plan import Plan
from plugscope.kernel.rounds.round import Round
from plugscope_api import RolledBack
from tests.proofs.family_model import tell
from tests.proofs.graphs import SDK, story


async def test_families_keep_their_promises_on_random_graphs(tmp_path, anyio_backend):
    first = 0 if anyio_backend == "asyncio" else 1_000_000
    for seed in range(first, first + settings().max_examples // 3):
        await tell(story(Random(seed)), tmp_path / "plugins")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(557, id="a change falls back on a definition that is known to fail"),
        pytest.param(661, id="a refused plugin's rival is waiting when they are evicted"),
        pytest.param(1225, id="both rivals have gone back when they are evicted"),
        pytest.param(1173, id="a family gives way to a member that loses its provider anyway"),
        pytest.param(550, id="a retry brings the service that another has just given up on"),
        pytest.param(1369, id="one of two missing services comes later in the round"),
    ],
)
async def test_families_keep_their_promises_in_rare_stories(tmp_path, seed):
    await tell(story(Random(seed)), tmp_path / "plugins")


def wrap(monkeypatch, owner, name, change):
    """Have a function give `change(its result, *its arguments)`."""
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: change(function(*args, **more), *args))


def leave_users_on_the_old_provider(monkeypatch):
    monkeypatch.setattr(Plan, "touched_by", lambda self, move: [])


def close_providers_first(monkeypatch):
    async def hand_over(self, retired):
        for version in sorted(retired, key=lambda version: version.depth):
            await version.close()

    monkeypatch.setattr(Round, "_hand_over", hand_over)


def close_nothing(monkeypatch):
    wrap(monkeypatch, Round, "_publish", lambda retired, *_: [])


def restart_everything(monkeypatch):
    def as_a_change(move, *_):
        if move.wanted:
            move.wanted, move.changing = evolve(move.wanted), True
        return move

    monkeypatch.setattr(Plan, "touched_by", lambda self, move: self._candidates.keys() & {*SDK})
    wrap(monkeypatch, Plan, "add", as_a_change)


def take_every_plugin_for_exclusive(monkeypatch):
    monkeypatch.setattr("plugscope.kernel.state.version.Version.exclusive", True)


def take_no_plugin_for_exclusive(monkeypatch):
    monkeypatch.setattr("plugscope.kernel.state.version.Version.exclusive", False)


def let_a_member_fail_alone(monkeypatch):
    monkeypatch.setattr(Plan, "_family", lambda self, failed: [failed])


def take_the_whole_round_back(monkeypatch):
    monkeypatch.setattr(Plan, "_family", lambda self, failed: [each for each in self.moves.values() if each.wanted])


def tell_no_bystander(monkeypatch):
    wrap(monkeypatch, Plan, "causes", lambda causes, *_: (causes[0], []))


def blame_each_for_itself(monkeypatch):
    wrap(monkeypatch, Plan, "blame", lambda failure, *_: evolve(failure, culprit=failure.id))


def misstate_what_serves(monkeypatch):
    wrap(monkeypatch, outcomes, "_failure", lambda it, _: evolve(it, serving=0) if isinstance(it, RolledBack) else it)


def forget_failed_starts(monkeypatch):
    monkeypatch.setattr(Lineup, "would_repeat", lambda self, attempt: False)


def never_try_again(monkeypatch):
    wrap(monkeypatch, Plan, "touched_by", lambda ids, plan, _: [id for id in ids if id in plan._lineup.serving])


def evict_whatever_would_be_lost(monkeypatch):
    monkeypatch.setattr(Lineup, "is_restartable", lambda self, generation: True)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("plant", "promise", "seed"),
    [
        (leave_users_on_the_old_provider, "no reader sees a mix of versions", 0),
        (close_providers_first, "nothing closes before its users", 0),
        (close_nothing, "all else has closed", 0),
        (restart_everything, "only dependants restart", 0),
        (take_every_plugin_for_exclusive, "the old version keeps its memory", 7),
        (take_no_plugin_for_exclusive, "an exclusive plugin is alone", 3),
        (let_a_member_fail_alone, "a failed change takes nothing down", 7),
        (take_the_whole_round_back, "what could land alone does", 36),
        (tell_no_bystander, "each that went back says why", 7),
        (blame_each_for_itself, "a culprit has failed", 0),
        (misstate_what_serves, "a failure says what serves", 0),
        (forget_failed_starts, "a failed revision is not run again", 23),
        (never_try_again, "what is sound comes to serve", 14),
        (evict_whatever_would_be_lost, "eviction is unseen", 13),
    ],
)
async def test_the_model_catches_a_bug_planted_in_a_round(tmp_path, monkeypatch, plant, promise, seed):
    """Each seed is the first whose story shows the bug."""
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=promise):
        await tell(story(Random(seed)), tmp_path / "plugins")
