"""Says what state a plugin is in."""

from __future__ import annotations

from attrs import evolve

from plugscope_api import PluginStatus

from ..sources import Candidate
from ..state import Generation
from .instance import Instance
from .round import Slot


def status_of(candidate: Candidate, slot: Slot | None, generation: Generation) -> PluginStatus:
    status = PluginStatus(
        candidate.id,
        candidate.source,
        candidate.origin,
        "failed",
        imported=candidate.plugin is not None,
        required=candidate.required,
        failure=slot.failed[1] if slot and slot.failed else None,
    )
    if candidate.disabled_by is not None:
        return evolve(status, state="disabled", reason=f"by {candidate.disabled_by}")
    if slot is None or (instance := slot.serving) is None:
        return status
    faults = [f"a transform raised {fault.error!r}" for fault in generation.faults if fault.member is instance]
    reason = f"a task raised {instance.crash!r}" if instance.crash else next(iter(faults), None)
    return evolve(
        status,
        state="degraded" if reason else "active",
        reason=reason,
        revision=instance.revision,
        registered=_registered(instance),
    )


def _registered(instance: Instance) -> dict[str, tuple[str, ...]]:
    registered = {
        domain.name: tuple(dict.fromkeys(edit.id for transform in transforms for edit in transform.edits))
        for domain, transforms in instance.transforms.items()
    }
    registered["hooks"] = tuple(point.name for point, handlers in instance.hooks.items() for _ in handlers)
    return {name: ids for name, ids in registered.items() if ids}
