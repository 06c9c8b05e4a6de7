"""Runs git so that it prompts nobody, and runs no program that an untrusted repository names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from attrs import evolve, field, frozen

from plugscope_api import SECRET

from ....processes import run_process

QUICK, SLOW = 60, 600
"""Seconds: for a question, and for fetching, checking out or deleting a whole tree."""
MAX_OUTPUT_BYTES = 64 * 1024 * 1024

# A host that was started from a git hook inherits these, and they would point every command at that repository.
_ELSEWHERE = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX", "GIT_CONFIG", "GIT_CONFIG_PARAMETERS", "GIT_DIFF_OPTS",
)  # fmt: skip
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",  # a question of ours must not make the user's own git command fail
    "LC_ALL": "C",
}
_NO_PROGRAMS = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "submodule.recurse": "false"}
_SWITCHES = {"filter": {"clean": "", "smudge": "", "process": "", "required": "false"}, "hook": {"enabled": "false"}}


@frozen
class Git:
    """Git in one folder. Whatever goes wrong is raised as `error`."""

    root: Path
    error: type[Exception]
    trusted: bool = True
    config: Mapping[str, str] = field(factory=dict, repr=SECRET)
    env: Mapping[str, str] = field(factory=dict, repr=SECRET)

    @classmethod
    async def open(cls, root: Path, error: type[Exception], *, trusted: bool) -> Self:
        """For one operation on the working copy at `root`: the repository's config may change before the next."""
        git = cls(root, error, trusted).using({"safe.bareRepository": "explicit"})
        if trusted:
            return git
        # No protocol is allowed, since a partial clone fetches unasked, with a command from its config.
        git = git.using(_NO_PROGRAMS, GIT_ALLOW_PROTOCOL="", GIT_NO_LAZY_FETCH="1", GIT_WORK_TREE=str(root))
        listed = await git.fields("config", "--list", "--name-only", "--show-scope", "-z")
        if "command" not in listed[::2]:
            raise error("This git is too old to be told not to run a repository's programs. Install 2.36 or newer.")
        if not await git._owns_repository():
            raise error(f"{root / '.git'} leads to a repository outside the project. Trust the project to use it.")
        # No one setting turns filters off. The user's own go too: git-lfs runs what the repository's config names.
        off: dict[str, str] = {}
        for key in listed[1::2]:
            section, driver = key.partition(".")[0], key.rpartition(".")[0]
            if section in _SWITCHES and driver != section:
                off |= {f"{driver}.{name}": value for name, value in _SWITCHES[section].items()}
        return git.using(off)

    @property
    def submodules(self) -> str:
        """The option for status and diff. To look inside a submodule, git would obey that one's config."""
        return "--ignore-submodules=none" if self.trusted else "--ignore-submodules=dirty"

    def using(self, config: Mapping[str, str], /, **env: str) -> Self:
        """With settings that override every config file, and more variables."""
        return evolve(self, config={**self.config, **config}, env={**self.env, **env})

    async def run(self, *args: str | Path, timeout: float = QUICK, absent: tuple[int, ...] = ()) -> bytes:
        """The output. An exit code in `absent` means that there is no such thing, and gives none."""
        try:
            done = await run_process(
                ["git", *args], cwd=self.root, env=self._environment(), timeout=timeout, limit=MAX_OUTPUT_BYTES
            )
        except (OSError, ValueError) as error:  # the latter for a NUL in an argument
            raise self.error(f"Cannot run git in {self.root}: {error}") from None
        if done.code is None:
            raise self.error(f"git {args[0]} did not end in {timeout:g} s.")
        if done.cut:
            raise self.error(f"git {args[0]} printed more than {MAX_OUTPUT_BYTES >> 20} MiB. Ask for less at a time.")
        if done.code in absent:
            return b""
        if done.code:
            said = " ".join(done.stderr.decode(errors="replace").split())[-1000:]
            raise self.error(f"git {args[0]} failed: {''.join(filter(str.isprintable, said)) or done.code}")
        return done.stdout

    async def line(self, *args: str | Path, absent: tuple[int, ...] = ()) -> str:
        return os.fsdecode(await self.run(*args, absent=absent)).removesuffix("\n")

    async def fields(self, *args: str | Path) -> list[str]:
        """Output that ends each field with a NUL, the one byte that no file name holds."""
        return os.fsdecode(await self.run(*args)).split("\0")[:-1]

    async def commit(self, revision: str) -> str | None:
        """The commit that a user's text names, if any. Pass this on in its place, and no text can become an option."""
        verify = ("rev-parse", "--quiet", "--verify", "--end-of-options")
        found = await self.line(*verify, revision, absent=(1,))
        return (await self.line(*verify, f"{found}^{{commit}}", absent=(1,)) or None) if found.isalnum() else None

    async def can_name_branch(self, name: str) -> bool:
        ref = f"refs/heads/{name}"
        valid = await self.line("check-ref-format", "--normalize", ref, absent=(1,)) == ref
        return valid and not name.startswith("-") and name != "@"

    async def _owns_repository(self) -> bool:
        """Whether it is inside the working copy, or points back at it, as a worktree's or a submodule's does."""
        if Path(await self.line("rev-parse", "--path-format=absolute", "--git-common-dir")).is_relative_to(self.root):
            return True
        own = Path(await self.line("rev-parse", "--absolute-git-dir"))
        if (pointer := own / "gitdir").is_file():
            back = os.path.dirname(os.fsdecode(pointer.read_bytes()))
        else:
            back = await self.line("config", "--local", "core.worktree", absent=(1,))
        return not own.is_relative_to(self.root) and (own / back).resolve() == self.root

    def _environment(self) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if name not in _ELSEWHERE}
        env |= {**_UNATTENDED, "GIT_CEILING_DIRECTORIES": str(self.root.parent), **self.env}
        # Not `-c key=value`, which would misread a driver whose name holds "=".
        count = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(self.config.items(), count):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(count + len(self.config))}
