"""The `Storage` protocol for a folder: reading files, and staging new ones in private folders."""

import fcntl
import os
import posixpath
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from retention_agent.stores.base import Entry, MissingError, Storage, StoreError
from retention_agent.stores.layout import CHUNK_BYTES, TEMP_PREFIX, key_parts, run_prefix
from retention_agent.stores.local import listing
from retention_agent.stores.local.syscalls import PathAt
from retention_agent.stores.local.tree import PRIVATE_MASK, DirectoryTree
from retention_agent.stores.problems import FileProblem

CONTENT = "content"
"""The name of the staged file in its staging folder."""
UNFINISHED = f"{TEMP_PREFIX}new."
"""Starts the name of one of the agent's own files while it is being written."""


def make_staging_dir(folder: int, run: str) -> str:
    """Make a staging folder and return its name. A task that is run twice gets two."""
    name = run_prefix(run) + secrets.token_hex(6)
    os.mkdir(name, 0o700, dir_fd=folder)
    return name


def remove_staging_dir(path: PathAt, folder: int, first: str = CONTENT) -> None:
    """Remove the staging folder `path`, which is open as `folder`, beginning with the file `first`."""
    for name in sorted(os.listdir(folder), key=lambda name: name != first):
        PathAt(folder, name).unlink()
    # NFS keeps a file that is still open under another name. The next sweep gets the folder.
    with suppress(OSError):
        os.rmdir(path.name, dir_fd=path.folder)


class LocalStorage(Storage):
    def __init__(self, tree: DirectoryTree) -> None:
        self.tree = tree
        self.url = str(tree.root)

    def check(self, *, create: bool = False) -> None:
        self.tree.check(create=create)

    def keys(self, prefix: str, after: str = "") -> list[str]:
        parts = key_parts(prefix.rstrip("/")) if prefix else []
        above = "".join(f"{part}/" for part in parts)
        problems: dict[str, FileProblem] = {}
        found: list[str] = []
        with suppress(MissingError), self.tree.folder(parts) as folder:
            walk = listing.walk(folder, problems, after=after.removeprefix(above))
            found = [above + inner + name for inner, _, names, _ in walk for name in names]
        if problems:
            # A shorter list would pass for a shorter history.
            key, problem = problems.popitem()
            raise StoreError(f"{self.url}/{above}{key}: {problem}; give the agent's user access to it")
        return sorted(key for key in found if key > after)

    def stat(self, key: str) -> Entry | None:
        with suppress(MissingError), self.tree.name(key) as name:
            status = name.status()
            return listing.entry_of(key, status) if status else None
        return None

    def chunks(self, key: str, start: int = 0, length: int | None = None) -> Iterator[bytes]:
        with self.tree.name(key) as name, name.open() as file:
            end = os.fstat(file).st_size if length is None else start + length
            while start < end and (chunk := os.pread(file, min(CHUNK_BYTES, end - start), start)):
                start += len(chunk)
                yield chunk

    @contextmanager
    def fetch(self, key: str, scratch: Path) -> Iterator[Path]:
        with self.tree.name(key) as name, name.open():
            pass
        yield self.tree.root / key

    def staging_path(self, key: str, run: str, scratch: Path) -> Path:
        with self.tree.folder([], PRIVATE_MASK):
            parts = key_parts(key)[:-1]
        # Missing folders are made only by the swap, so that one that fails leaves none behind.
        while parts and not os.path.lexists(self.tree.root.joinpath(*parts)):
            parts.pop()
        with self.tree.folder(parts) as folder:
            return self.tree.root.joinpath(*parts, make_staging_dir(folder, run), CONTENT)

    def sweep(self, run: str, folders: Sequence[str] | None = None) -> None:
        for top in [""] if folders is None else folders:
            with suppress(MissingError), self.tree.folder(key_parts(top) if top else []) as root:
                walk = listing.walk(root, {}, deep=folders is None)
                for prefix, folder, _, hidden in walk:
                    for name in hidden:
                        if name.startswith(run_prefix(run)):
                            self._clear(posixpath.join(top, prefix + name))
                        elif name.startswith(UNFINISHED):
                            _remove_if_abandoned(PathAt(folder, name))

    def _clear(self, key: str) -> None:
        with suppress(MissingError), self.tree.name(key) as path, path.open(os.O_DIRECTORY) as folder:
            remove_staging_dir(path, folder)


def _remove_if_abandoned(unfinished: PathAt) -> None:
    """Remove an unfinished file unless its writer, which locks it, is still alive."""
    with suppress(BlockingIOError, FileNotFoundError), unfinished.open(os.O_RDWR) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        unfinished.unlink()
