"""Keeps the files of a repository in a cache that Locations and processes share."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote

import anyio

from plugscope.kernel import absolute
from plugscope_api import ReferenceUnavailable
from plugscope_api.lowlevel import without_secrets

from .running import SLOW, Git

_POLL = 0.05
_GIVE_CREDENTIALS = r"""!f() { printf 'username=%s\npassword=%s\n' "$PLUGSCOPE_USER" "$PLUGSCOPE_PASSWORD"; }; f"""


def address(repository: str, base: Path) -> str:
    """What git is to fetch: `owner/repo` is on GitHub, `host.tld/path` is HTTPS, and a path is relative to `base`."""
    if repository.startswith((".", "~", "/")):
        return str(absolute(base, repository))
    if re.fullmatch(r"\w[\w-]*/[\w.-]+", repository):
        return f"https://github.com/{repository}"
    return f"https://{repository}" if re.match(r"\w[\w-]*(\.[\w-]+)+/", repository) else repository


def fetched_at(files: Path) -> float:
    """When the files were fetched, or 0 if they never were."""
    try:
        return files.stat().st_mtime
    except OSError:
        return 0


async def fetch(url: str, branch: str | None, files: Path, *, newer_than: float) -> None:
    """Put the tree of `branch` in `files`, unless somebody has since `newer_than`. Raises ReferenceUnavailable.

    The tree is made aside and moved into place, so nobody sees half of it and a failure leaves the old one.
    """
    scratch = files.with_name("scratch")
    try:
        files.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with _locked(files.with_name("lock")):
            if fetched_at(files) > newer_than:
                return
            await _delete(scratch)  # what a cancelled or killed fetch left
            (scratch / "new").mkdir(parents=True)
            await _download(url, branch, scratch / "new")
            now = time.time()  # the file system's own clock can lag behind the one that `newer_than` is from
            os.utime(scratch / "new", (now, now))
            if files.exists():
                files.rename(scratch / "old")
            (scratch / "new").rename(files)
            await _delete(scratch)
    except OSError as error:
        raise ReferenceUnavailable(f"The cache cannot be written: {error}") from None


async def _download(url: str, branch: str | None, tree: Path) -> None:
    git = Git(tree, ReferenceUnavailable)
    if branch is not None and not await git.can_name_branch(branch):
        raise ReferenceUnavailable(f"{branch!r} cannot name a branch, tag or commit.")
    attempts, url = _signed_in(git, url)
    await git.run("init", "--quiet", "--template=")
    options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--no-auto-gc")
    for attempt in attempts:
        try:
            await attempt.run("fetch", *options, "--", url, f"+{branch or 'HEAD'}", timeout=SLOW)
            break
        except ReferenceUnavailable:
            if attempt is attempts[-1]:
                raise
    strangers = await Git.open(tree, ReferenceUnavailable, trusted=False)
    await strangers.run("read-tree", "--reset", "-u", "FETCH_HEAD", timeout=SLOW)
    await _delete(tree / ".git")


def _signed_in(git: Git, url: str) -> tuple[list[Git], str]:
    """The ways to sign in, and the URL without its secret, which so reaches no command line, file or message."""
    if re.fullmatch(r"/.*|file:///.*|([\w+]*ssh://)?[\w.-]+@[^@?]*", url) or without_secrets(url) == url:
        return [git], url
    parts = re.fullmatch(r"(https?://)([^/?#\s]*)@([^/?#@\s]+)([^@?]*)", url)
    if parts is None or re.search("[\0\n]", unquote(parts[2])):
        raise ReferenceUnavailable(
            "Its URL is not understood. Only http(s) can carry a password, as in https://user:password@host/path, "
            "with any '/', '?', '#' or space in the password percent-encoded."
        )
    scheme, credentials, host, path = parts.groups()
    user, _, password = map(unquote, credentials.partition(":"))
    # The empty helper turns off the user's own, which would store the secret.
    helpers = {"credential.helper": "", f"credential.{scheme}{host}.helper": _GIVE_CREDENTIALS}
    as_given = git.using(helpers, PLUGSCOPE_USER=user, PLUGSCOPE_PASSWORD=password)
    # What stands alone is a name whose password the user's own helpers know, or else a token.
    by_name = git.using({f"credential.{scheme}{host}.username": user})
    return [as_given] if password else [by_name, as_given], f"{scheme}{host}{path}"


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """The system lets go of the lock when its holder dies. It is polled for, so that waiting can be cancelled."""
    import fcntl

    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await anyio.sleep(_POLL)
        yield


async def _delete(folder: Path) -> None:
    if folder.exists():
        await anyio.to_thread.run_sync(shutil.rmtree, folder)
