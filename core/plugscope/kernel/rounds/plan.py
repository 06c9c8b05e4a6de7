"""Plan: the plugins that a round concerns, what it aims at for each, and which of them stand or fall together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property

from attrs import Factory, define

from plugscope_api import PluginFailure, Waiting

from ..graphs import reachable
from ..sources import Candidate
from ..state.version import Version
from .launcher import Launch
from .lineup import Attempt, Lineup, Setback
from .wiring import used_keys, waiting_of


@define(eq=False)
class Move:
    """One plugin's part in a round."""

    id: str
    wanted: Candidate | None
    """None if it is to stop."""
    old: Version | None
    setback: Setback | None
    previous: Candidate | None = None
    """What to go back to if `wanted` does not land."""
    changing: bool = False
    """Whether the round still aims at a `wanted` that is not what served."""
    fresh: bool = False
    """Whether it is wanted otherwise than in the round before."""
    retry: bool = False
    """Whether `wanted` has failed before. It then gives way before any fresh change does."""
    aim: Version | None = None
    """A version of the definition that is to run, which says what that uses and offers."""
    launch: Launch | None = None
    """That of `aim`, until it is started."""
    running: Version | None = None
    """Its version in the generation being built."""
    revision: int = 0
    """The first that this round tried."""
    tried: list[Version] = Factory(list)
    """Each aim that it has had."""
    attempts: list[Attempt] = Factory(list)
    """The starts that have failed."""
    failure: PluginFailure | None = None
    """Why its change was taken back, or one that it was restarting for."""
    down: PluginFailure | None = None
    """Why its aim does not run, as the other aims stand."""

    @property
    def reversible(self) -> bool:
        """Whether it is changing, and has something to go back to."""
        return self.changing and self.previous is not None

    @property
    def unused_revision(self) -> int | None:
        """The revision of an earlier try at `wanted`, if that was refused before it ran."""
        if self.setback is None or not self.retry or (last := self.setback.outcome).culprit != self.id:
            return None
        return last.revision if last.phase in ("import", "version", "options", "services") else None

    async def drop_launch(self) -> None:
        """Close the version that was prepared, if it has not started."""
        launch, self.launch = self.launch, None
        if launch is not None:
            await launch.version.close()

    def take_aim(self, aim: Version | None) -> None:
        """Aim at the definition of this version."""
        self.aim = aim
        if aim is not None:
            self.tried.append(aim)


class Plan:
    """The Moves of one round. A plugin that has none is left alone."""

    def __init__(self, lineup: Lineup, candidates: Mapping[str, Candidate], served: Callable[[str], bool]) -> None:
        self.moves: dict[str, Move] = {}
        self._lineup = lineup
        self._candidates = candidates
        self._served = served

    def has_changed(self, id: str) -> bool:
        """Whether a plugin is wanted otherwise than it last was."""
        wanted, last = self._wanted(id), self._lineup.setbacks.get(id) or self._lineup.serving.get(id)
        if wanted is None or last is None:
            return wanted is not None or last is not None
        return not last.candidate.same_revision(wanted)

    def add(self, id: str) -> Move:
        """Give a plugin its Move."""
        wanted, old, setback = self._wanted(id), self._lineup.serving.get(id), self._lineup.setbacks.get(id)
        move = self.moves[id] = Move(id, wanted, old, setback, fresh=self.has_changed(id))
        if wanted is not None:
            move.running, move.previous = old, None if old is None else old.candidate
            move.changing = old is None or not old.candidate.same_revision(wanted)
            move.retry = setback is not None and not move.fresh and not _shares_a_change(move)
            if setback is not None:  # even for a fresh change, which may go back to the definition that failed
                move.attempts = [each for each in setback.attempts if self._lineup.would_repeat(each)]
        return move

    def touched_by(self, move: Move) -> Iterator[str]:
        """The plugins that may have to restart, or can be tried again, because of a Move that has its aim."""
        for each in (move.old, move.aim, move.setback):
            for key in each.offers if each else ():
                yield from self._watchers.get(key, ())
        yield from self._held_up.get(move.id, ())
        if move.wanted is not None and _shares_a_change(move):
            yield from self._held_up.get(move.wanted.shared_path, ())

    def reconsider(self) -> None:
        """Give the aims that are down another chance, as what they stand on has changed."""
        for move in self.moves.values():
            if move.aim is not None:
                move.down = None

    def causes(self, failed: Move, *, waiting: bool) -> tuple[list[Move], list[Move]]:
        """The changes to take back for a failure, and the plugins that were restarting only because of changes."""
        if waiting and not failed.reversible:  # its provider has gone, as was asked
            return [], []
        family = self._family(failed)
        changes = [move for move in family if move.reversible]
        if (retries := [move for move in changes if move.retry]) and (failed.retry or not failed.changing):
            changes = retries
        if not changes and self._served(failed.id):
            changes = self._newcomers(failed)
        return changes, [move for move in family if move.old is not None and not move.changing]

    def blame(self, move: Move, failure: PluginFailure) -> PluginFailure:
        """A failure, as that of a plugin which was changing along with its culprit."""
        if move.id == failure.id:
            return failure
        move.revision = move.revision or self._lineup.next_revision(move.id)
        phase, cause = failure.phase, failure.cause
        return PluginFailure(move.id, move.revision, phase, cause, (), failure.file, failure.line, culprit=failure.id)

    def review(self, provided: Collection[object]) -> list[str]:
        """Bring each wait up to date with what is `provided` in the end, and name the changes to try again.

        They waited for services that are there after all, or gave way to a culprit that is down all the same.
        """
        overtaken, retried = [], self._lineup.retried
        if any(move.fresh for move in self.moves.values()):
            retried.clear()
        for move in self.moves.values():
            if isinstance(move.failure, Waiting):
                if still := waiting_of(move.tried[0], provided):
                    move.failure = still
                else:
                    overtaken.append(move.id)
            elif move.failure is not None:
                culprit = self.moves[move.failure.culprit]
                if culprit is not move and culprit.old is not None and culprit.running is None:
                    overtaken.append(move.id)
        if not overtaken or (retry := frozenset((*overtaken, *provided))) in retried:
            return []
        retried.add(retry)
        return overtaken

    def giving_way(self, parties: Iterable[str]) -> list[Move]:
        """Who is refused in a conflict: old definitions that were not serving, or else the changes, or else all."""
        moves = [self.moves[id] for id in parties]
        # What served until an eviction has to start again, but is no change.
        moves = [move for move in moves if move.old or not self._served(move.id)] or moves
        idle = [move for move in moves if not move.changing and move.failure and not self._served(move.id)]
        # Taking a change back has those that are down considered again, so they are refused last.
        return idle or sorted((move for move in moves if move.changing), key=lambda move: not move.reversible) or moves

    def _family(self, failed: Move) -> list[Move]:
        """The plugins that served before, and are being replaced together with this one.

        They are joined by a service that is being replaced, or by an edit to a module that they share.
        """
        if not self._served(failed.id) or not any(move.reversible for move in self.moves.values()):
            return [failed]
        moves = [move for move in self.moves.values() if move.wanted is not None and self._served(move.id)]
        users = _users(moves)
        moving = reachable([move for move in moves if move.reversible], lambda move: users[move])
        links: dict[object, list[object]] = {}
        for move in moving:
            group = [move.wanted.shared_path] if move.wanted and move.changing and _shares_a_change(move) else []
            for other in (*users[move], *group):
                links.setdefault(move, []).append(other)
                links.setdefault(other, []).append(move)
        first: list[object] = [failed]
        return [each for each in reachable(first, lambda each: links.get(each, ())) if isinstance(each, Move)]

    def _newcomers(self, failed: Move) -> list[Move]:
        """The providers that did not serve before, and because of which this plugin had to restart."""
        if not any(used_keys(version) for version in (failed.old, failed.aim) if version):
            return []
        users = _users([move for move in self.moves.values() if move.aim is not None and move.down is None])
        new = [move for move in users if not self._served(move.id)]
        return [move for move in new if failed in reachable([move], lambda each: users[each])]

    def _wanted(self, id: str) -> Candidate | None:
        candidate = self._candidates.get(id)
        return candidate if candidate is not None and candidate.disabled_by is None else None

    @cached_property
    def _watchers(self) -> dict[object, list[str]]:
        """For each key, the plugins whose fate depends on who provides it."""
        watchers: dict[object, list[str]] = {}
        keys = [(id, used_keys(version)) for id, version in self._lineup.serving.items() if version.uses]
        keys += [(id, [*setback.uses, *setback.offers]) for id, setback in self._lineup.setbacks.items()]
        for id, own in keys:
            for key in own:
                watchers.setdefault(key, []).append(id)
        return watchers

    @cached_property
    def _held_up(self) -> dict[object, list[str]]:
        """The plugins with a setback, by its culprit and by the folder of their shared modules."""
        held_up: dict[object, list[str]] = {}
        for id, setback in self._lineup.setbacks.items():
            for cause in (setback.outcome.culprit, setback.candidate.shared_path):
                held_up.setdefault(cause, []).append(id)
        return held_up


def _shares_a_change(move: Move) -> bool:
    """Whether it is wanted with other shared modules than it has."""
    if move.wanted is None or move.old is None or move.wanted.shared_path is None:
        return False
    return move.old.candidate.shared not in (None, move.wanted.shared)


def _users(moves: Collection[Move]) -> dict[Move, list[Move]]:
    """Who among these uses each one's services, before the round or after."""
    by_key: dict[object, list[Move]] = {}
    for move in moves:
        for key in {key: None for version in (move.old, move.aim) if version for key in used_keys(version)}:
            by_key.setdefault(key, []).append(move)
    return {
        move: [user for each in (move.old, move.aim) if each for key in each.offers for user in by_key.get(key, ())]
        for move in moves
    }
