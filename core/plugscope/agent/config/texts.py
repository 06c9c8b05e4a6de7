"""Skills and instructions: the files whose text goes to a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from plugscope.kernel import real
from plugscope_api import Skill

from . import markdown
from .files import Files
from .located import Mistake
from .records import Instructions

SKILL_DEPTH = 6
Place = tuple[Path, bool]
"""A path, and whether it is trusted."""
_PARSED: WeakValueDictionary[tuple[str, str, Path | None], Skill] = WeakValueDictionary()
"""So that a reload parses only the skills that have changed, and Locations that share one keep one copy."""


def find_skills(files: Files, roots: Iterable[Place]) -> tuple[tuple[Skill, Path], ...]:
    """Each skill, with its file. A later root's skill replaces an earlier one's of the same id."""
    skills: dict[str, tuple[Skill, Path]] = {}
    for root, trusted in roots:
        first: dict[str, Path] = {}
        for id, path, folder in _skill_files(files, root, trusted):
            try:
                if (text := files.read(path, trusted)) is not None:
                    key = id, text, folder
                    skills[id] = _PARSED.get(key) or _PARSED.setdefault(key, _skill(*key)), path
                    files.report_namesake(id, path, first.setdefault(id, path))
            except Mistake as mistake:
                files.report(f"{mistake} ({id} is left out)", path, mistake.where, error=True)
    return tuple(skills.values())


def _skill_files(files: Files, root: Path, trusted: bool) -> Iterator[tuple[str, Path, Path | None]]:
    paths = [*files.walk(root, trusted, SKILL_DEPTH)]
    is_one_skill = root / "SKILL.md" in paths
    for path in paths:
        if path.name == "SKILL.md":
            yield (folder := path.parent).name, path, files.seen.real(folder)
        elif path.suffix == ".md" and path.parent == root and path.stem != "README" and not is_one_skill:
            yield path.stem, path, None


def _skill(id: str, text: str, folder: Path | None) -> Skill:
    matter, body = markdown.split(text)
    description, hidden = matter.get("description", ""), matter.get("disable-model-invocation", False)
    if not isinstance(description, str):
        raise Mistake("description must be text. Put it in quotes.", next(k for k in matter if k == "description"))
    return Skill(id, description.strip(), body, folder, hidden not in (False, "false"), configured=True)


def find_instructions(
    files: Files, folders: Iterable[Place], names: Sequence[str], listed: Iterable[Place]
) -> tuple[Instructions, ...]:
    """In each folder, the first of the `names` that is there; and then the listed files."""
    found: dict[Path, Instructions] = {}

    def add(path: Path, trusted: bool) -> bool:
        try:
            text = files.read(path, trusted)
        except Mistake as mistake:
            files.report(str(mistake), path, mistake.where, error=True)
            return True
        if text and text.strip():
            found.setdefault(real(path), Instructions(path, text.strip()))
        return text is not None

    for folder, trusted in folders:
        for name in names:
            if add(folder / name, trusted):
                break
    for path, trusted in listed:
        add(path, trusted)
    return tuple(found.values())
