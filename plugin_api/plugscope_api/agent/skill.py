"""Skills: instructions that a model loads when it needs them."""

from __future__ import annotations

from pathlib import Path
from typing import TypedDict, Unpack

from attrs import field, frozen

from ..domain import BaseEditor, Domain
from ..surface import Reader, Transformer

__all__ = ["SKILLS", "PluginSkills", "Skill", "SkillEditor", "SkillFields", "Skills"]


@frozen
class Skill:
    """Instructions that a model can load when it needs them."""

    id: str
    description: str = ""
    """When to use it. The model is told this and the id."""
    body: str = ""
    """The instructions, which the `skill` tool loads."""
    folder: Path | None = None
    """Holds the files that `body` refers to. The model may read them without asking."""
    hidden: bool = False
    """If true, the model is not told of it."""
    configured: bool = field(default=False, kw_only=True, eq=False)
    """Whether config defines it. Plugins may update or remove it, but one that they add in its place gives way."""


class SkillFields(TypedDict, total=False):
    """The fields that `SkillEditor.update` can change."""

    description: str
    body: str
    folder: Path | None
    hidden: bool


class SkillEditor(BaseEditor[Skill]):
    """What a transform of `ctx.skill` is given."""

    def update(self, id: str, /, **fields: Unpack[SkillFields]) -> None:
        """Change some fields of a skill. A missing id changes nothing."""
        self._update(id, fields)


SKILLS = Domain("skill", Skill, SkillEditor)
"""The domain behind `ctx.skill`."""


class Skills(Reader[Skill]):
    """`here.skill`: the skills."""

    name = "skill"
    domain = SKILLS


class PluginSkills(Skills, Transformer[SkillEditor]):
    """`ctx.skill`: reading, adding and changing the skills."""
