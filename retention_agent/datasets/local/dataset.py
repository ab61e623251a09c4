"""The `Dataset` protocol for plain files in a folder."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from retention_agent.datasets.base import Staged, listing_schema
from retention_agent.datasets.local import attributes, swap
from retention_agent.datasets.local.staging_dir import FileState, StagingDir, SwapRecord
from retention_agent.datasets.tables import find_table
from retention_agent.errors import FileError
from retention_agent.stores.base import ChangedError, Entry, MissingError, StoreError, on_failure
from retention_agent.stores.layout import CHANGED_BY_OWNER, TEMP_PREFIX
from retention_agent.stores.local.storage import LocalStorage, make_staging_dir
from retention_agent.stores.local.syscalls import PathAt
from retention_agent.stores.local.tree import FULL_MASK, DirectoryTree
from retention_agent.stores.problems import FileProblem

if TYPE_CHECKING:
    import pyarrow as pa


class LocalDataset(LocalStorage):
    """With `only`, the dataset is that one file of the folder."""

    def __init__(self, tree: DirectoryTree, only: str | None = None) -> None:
        super().__init__(tree)
        self.only = only

    def keys(self, prefix: str, after: str = "") -> list[str]:
        if self.only:
            return [self.only] if not prefix and self.only > after and self.stat(self.only) else []
        return super().keys(prefix, after)

    def list(self) -> pa.Table:
        from retention_agent.datasets.local.listing import list_files

        self.check()
        with suppress(MissingError), self.tree.folder([]) as root:
            return list_files(root, self.only)
        return listing_schema().empty_table()

    def staging_path(self, key: str, run: str, scratch: Path) -> Path:
        if self.only not in (None, key):
            # A missing folder with a dot in its name was taken for a file.
            raise StoreError(f"{self.url}/{self.only}: no such folder; make it or mount it, then run again")
        return super().staging_path(key, run, scratch)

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
        staging_key = path.parent.relative_to(self.tree.root).as_posix()
        replaces = like if isinstance(like, Entry) else None
        with self._open_staging(staging_key) as staging, on_failure(staging.remove):
            old = None
            if isinstance(like, Entry):
                with self._locate(key) as visible, swap.open_unchanged(visible, like) as file:
                    like, old = attributes.read_attributes(file), FileState.of(file)
            with staging.content.open() as file:
                new = FileState.of(file)
                attributes.apply_attributes(file, like, mark)
                new = FileState(new.inode, new.size, os.fstat(file).st_mtime_ns, new.edges)
                staging.write_record(SwapRecord(posixpath.basename(key), old, new), first=True)
                os.fsync(file)
            os.fsync(staging.path.folder)
        # "aside" is the name under which manifests store the staging folder.
        handle = {"aside": staging_key, "inode": str(new.inode), "mtime_ns": str(new.mtime_ns)}
        return Staged(key, new.size, replaces, handle)

    def commit(self, staged: Staged) -> Entry:
        staging_key = staged.handle["aside"]
        if staged.replaces is None:
            with self._open_staging(staging_key) as staging, self.tree.name(staged.key, FULL_MASK) as visible:
                return swap.create(staging, visible, staged.key)
        with self._locate(staged.key) as visible, self._open_staging(staging_key) as staging:
            return swap.replace(staging, visible, staged.replaces)

    def resolve(self, staged: Staged) -> bool | None:
        with suppress(MissingError), self._open_staging(staged.handle["aside"]) as staging:
            if (swapped := staging.recover()) is not None:
                return swapped
        entry = self.stat(staged.key)
        if entry and entry == staged.replaces:
            return False
        # Inode numbers are reused at once, so the number alone would prove nothing.
        ours = (staged.handle["inode"], staged.size, int(staged.handle["mtime_ns"]))
        return True if entry and (entry.token.split("-")[0], entry.size, entry.mtime_ns) == ours else None

    def delete(self, entry: Entry, run: str) -> None:
        with self._locate(entry.key) as visible:
            path = visible.sibling(make_staging_dir(visible.folder, run))
            with path.open(os.O_DIRECTORY) as folder:
                swap.delete(StagingDir(path, folder), visible, entry)

    def discard(self, staged: Staged) -> None:
        self._clear(staged.handle["aside"])

    def sweep(self, run: str, folders: Sequence[str] | None = None) -> None:
        super().sweep(run, [""] if self.only and folders is None else folders)

    def old_versions(self) -> None:
        """A folder keeps no versions."""

    def has_files(self) -> bool:
        if self.only:
            return self.stat(self.only) is not None
        return any(names for _, _, names in os.walk(self.tree.root))

    def enclosing_table(self) -> FileProblem | None:
        root = Path(os.path.realpath(self.tree.root))
        return find_table(map(str, [root, *root.parents]), _names_in)

    def describe(self, key: str) -> dict[str, str]:
        with self.tree.name(key) as name, name.open() as file:
            return attributes.read_attributes(file)

    def mark(self, key: str) -> str | None:
        with self.tree.name(key) as name, name.open() as file:
            return attributes.read_mark(file)

    def set_mark(self, key: str, mark: str) -> None:
        with self.tree.name(key) as name, name.open() as file:
            attributes.set_mark(file, mark)

    @contextmanager
    def _locate(self, key: str) -> Iterator[PathAt]:
        try:
            with self.tree.name(key) as visible:
                yield visible
        except MissingError:
            raise ChangedError(CHANGED_BY_OWNER) from None

    @contextmanager
    def _open_staging(self, key: str) -> Iterator[StagingDir]:
        if not posixpath.basename(key).startswith(TEMP_PREFIX):
            raise FileError("its staged content is not where the agent stages files")
        with self.tree.name(key) as path, path.open(os.O_DIRECTORY) as folder:
            yield StagingDir(path, folder)

    def _clear(self, key: str) -> None:
        with suppress(MissingError), self._open_staging(key) as staging:
            staging.recover()
            staging.remove()


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder) or [""]
    except PermissionError:
        return [""] if os.path.isdir(folder) else []
    except OSError:
        return []
