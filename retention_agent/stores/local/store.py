"""The `Store` protocol for a folder."""

from __future__ import annotations

import os
import posixpath
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from retention_agent.errors import FileError, LockedError
from retention_agent.stores.base import (
    ChangedError,
    Entry,
    MissingError,
    Staged,
    StoreError,
    Usage,
    Version,
    scan_schema,
)
from retention_agent.stores.layout import CHANGED, CHUNK, HIDDEN, key_parts, run_prefix, table_format
from retention_agent.stores.local import attributes, creating, listing, swapping
from retention_agent.stores.local.failures import explained
from retention_agent.stores.local.staging_dir import CONTENT, Aside, Look, Note, make_aside
from retention_agent.stores.local.syscalls import Name
from retention_agent.stores.local.tree import PRIVATE, SHARED, DirectoryTree, inherit

if TYPE_CHECKING:
    import pyarrow as pa


class LocalStore:
    def __init__(self, tree: DirectoryTree, only: str | None = None) -> None:
        self.tree, self.only = tree, only
        self.url = str(tree.root)

    def check(self, *, create: bool = False) -> None:
        self.tree.check(create=create)

    def scan(self) -> pa.Table:
        from retention_agent.stores.local.scanning import scan

        self.check()
        with suppress(MissingError), self.tree.folder([]) as root:
            return scan(root, self.only)
        return scan_schema().empty_table()

    def keys(self, prefix: str, after: str = "") -> list[str]:
        parts = key_parts(prefix.rstrip("/")) if prefix else []
        above = "".join(f"{part}/" for part in parts)
        problems: dict[str, str] = {}
        found: list[str] = []
        with suppress(MissingError), self.tree.folder(parts) as folder:
            walk = listing.walk(folder, problems, deep=self.only is None, after=after.removeprefix(above))
            found = [above + inner + name for inner, _, names, _ in walk for name in names]
        if problems:
            # A shorter list would pass for a shorter history.
            key, problem = problems.popitem()
            raise StoreError(f"{self.url}/{above}{key}: {problem}; give the agent's user access to it")
        return sorted(key for key in found if key > after and self.only in (None, key))

    def folders(self) -> list[str]:
        names: list[str] = []
        with suppress(MissingError), self.tree.folder([]) as root, os.scandir(root) as items:
            names = [item.name for item in items if item.is_dir(follow_symlinks=False)]
        return [] if self.only else sorted(name for name in names if not name.startswith(HIDDEN))

    def has_files(self) -> bool:
        if self.only:
            return self.stat(self.only) is not None
        return any(names for _, _, names in os.walk(self.tree.root))

    def enclosing_table(self) -> str | None:
        root = Path(os.path.realpath(self.tree.root))
        return table_format(map(str, [root, *root.parents]), _names_in)

    def stat(self, key: str) -> Entry | None:
        with suppress(MissingError), self.tree.name(key) as name:
            status = name.status()
            return listing.entry_of(key, status) if status else None
        return None

    def read(self, key: str) -> bytes:
        return b"".join(self.chunks(key))

    def chunks(self, key: str, start: int = 0, length: int | None = None) -> Iterator[bytes]:
        with self.tree.name(key) as name, name.open() as file:
            end = os.fstat(file).st_size if length is None else start + length
            while start < end and (chunk := os.pread(file, min(CHUNK, end - start), start)):
                start += len(chunk)
                yield chunk

    @contextmanager
    def fetch(self, key: str, scratch: Path) -> Iterator[Path]:
        with self.tree.name(key) as name, name.open():
            pass
        yield self.tree.root / key

    def create(self, key: str, content: bytes | Path) -> None:
        with self.tree.name(key, PRIVATE) as name:
            creating.create(name, content)

    def overwrite(self, key: str, content: bytes) -> None:
        with self.tree.name(key, PRIVATE) as name:
            creating.overwrite(name, content)

    def remove(self, key: str) -> None:
        with suppress(MissingError), self.tree.name(key) as name:
            name.unlink()
            os.fsync(name.folder)

    def set_class(self, key: str, storage_class: str) -> None:
        """A folder has one class."""

    def thaw(self, key: str) -> bool:
        return True

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(self.tree.root / key, timeout=0, thread_local=False)
        try:
            with self.tree.name(key, PRIVATE) as name:
                with name.open(os.O_CREAT) as file:
                    inherit(file, name.folder, creating.FILE_MODE)
                with suppress(filelock.Timeout):
                    lock.acquire()
        except FileError as error:
            raise StoreError(f"{self.url}/{key}: {error}") from error
        if not lock.is_locked:
            raise LockedError(f"{self.url}/{key}: another run holds the lock; wait for it to end")
        try:
            yield
        finally:
            lock.release()

    def describe(self, key: str) -> dict[str, str]:
        with self.tree.name(key) as name, name.open() as file:
            return attributes.describe(file)

    def mark(self, key: str) -> str | None:
        with self.tree.name(key) as name, name.open() as file:
            return attributes.mark_of(file)

    def set_mark(self, key: str, mark: str) -> None:
        with self.tree.name(key) as name, name.open() as file:
            attributes.set_mark(file, mark)

    def staging_path(self, key: str, run: str, scratch: Path) -> Path:
        if self.only not in (None, key):
            # A missing folder with a dot in its name was taken for a file.
            raise StoreError(f"{self.url}/{self.only}: no such folder; make it or mount it, then run again")
        with self.tree.folder([], PRIVATE):
            parts = key_parts(key)[:-1]
        # Missing folders are made only by the swap, so that one that fails leaves none behind.
        while parts and not os.path.lexists(self.tree.root.joinpath(*parts)):
            parts.pop()
        with self.tree.folder(parts) as folder:
            return self.tree.root.joinpath(*parts, make_aside(folder, run), CONTENT)

    def stage(
        self,
        key: str,
        path: Path,
        run: str,
        like: Entry | dict[str, str],
        *,
        remote: bool = False,
        mark: str | None = None,
    ) -> Staged:
        home = path.parent.relative_to(self.tree.root).as_posix()
        replaces = like if isinstance(like, Entry) else None
        with self._aside(home) as aside, ExitStack() as failing:
            failing.callback(aside.remove)
            old = None
            if isinstance(like, Entry):
                with self._visible(key) as visible, swapping.unchanged(visible, like) as file:
                    like, old = attributes.describe(file), Look.of(file)
            with aside.content.open() as file:
                new = Look.of(file)
                attributes.dress(file, like, mark)
                new = Look(new.inode, new.size, os.fstat(file).st_mtime_ns, new.edges)
                aside.write_note(Note(posixpath.basename(key), old, new), first=True)
                os.fsync(file)
            os.fsync(aside.home.folder)
            failing.pop_all()
        handle = {"aside": home, "inode": str(new.inode), "mtime_ns": str(new.mtime_ns)}
        return Staged(key, new.size, replaces, handle)

    def swap(self, staged: Staged) -> Entry:
        if staged.replaces is None:
            with self._aside(staged.handle["aside"]) as aside, self.tree.name(staged.key, SHARED) as visible:
                return swapping.put_back(aside, visible, staged.key)
        with self._visible(staged.key) as visible, self._aside(staged.handle["aside"]) as aside:
            return swapping.replace(aside, visible, staged.replaces)

    def delete(self, entry: Entry, run: str) -> None:
        with self._visible(entry.key) as visible:
            home = visible.beside(make_aside(visible.folder, run))
            with home.open(os.O_DIRECTORY) as folder:
                swapping.delete(Aside(home, folder), visible, entry)

    def discard(self, staged: Staged) -> None:
        self._clear(staged.handle["aside"])

    def settle(self, staged: Staged) -> bool | None:
        with suppress(MissingError), self._aside(staged.handle["aside"]) as aside:
            if (swapped := aside.settle()) is not None:
                return swapped
        entry = self.stat(staged.key)
        if entry and entry == staged.replaces:
            return False
        # Inode numbers are reused at once, so the number alone would prove nothing.
        ours = (staged.handle["inode"], staged.size, int(staged.handle["mtime_ns"]))
        return True if entry and (entry.token.split("-")[0], entry.size, entry.mtime_ns) == ours else None

    def sweep(self, run: str, folders: Sequence[str] | None = None) -> None:
        for top in [""] if folders is None else folders:
            with suppress(MissingError), self.tree.folder(key_parts(top) if top else []) as root:
                walk = listing.walk(root, {}, deep=self.only is None and folders is None)
                for prefix, folder, _, hidden in walk:
                    for name in hidden:
                        if name.startswith(run_prefix(run)):
                            self._clear(posixpath.join(top, prefix + name))
                        elif name.startswith(creating.UNFINISHED):
                            creating.remove_if_abandoned(Name(folder, name))

    def old_bytes(self, key: str) -> int:
        return 0

    def versioned(self) -> bool:
        return False

    def purge(self, key: str) -> None:
        """A folder keeps no versions."""

    def old_versions(self) -> list[Version]:
        return []

    def fetch_version(self, version: Version, scratch: Path) -> AbstractContextManager[Path]:
        raise MissingError("a folder keeps no versions")

    def remove_version(self, version: Version) -> None:
        """A folder keeps no versions."""

    def usage(self) -> Usage | None:
        self.check()
        with explained(self.url):
            usage = shutil.disk_usage(self.tree.place)
        return Usage(usage.total, usage.free)

    @contextmanager
    def _visible(self, key: str) -> Iterator[Name]:
        try:
            with self.tree.name(key) as visible:
                yield visible
        except MissingError:
            raise ChangedError(CHANGED) from None

    @contextmanager
    def _aside(self, key: str) -> Iterator[Aside]:
        if not posixpath.basename(key).startswith(HIDDEN):
            raise FileError("its staged content is not where the agent stages files")
        with self.tree.name(key) as home, home.open(os.O_DIRECTORY) as folder:
            yield Aside(home, folder)

    def _clear(self, key: str) -> None:
        with suppress(MissingError), self._aside(key) as aside:
            aside.settle()
            aside.remove()


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder) or [""]
    except PermissionError:
        return [""] if os.path.isdir(folder) else []
    except OSError:
        return []
