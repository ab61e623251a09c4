"""Comparing and probing folders and S3 prefixes, given by their paths."""

import os
import posixpath
from contextlib import suppress

from retention_agent.datasets.opening import open_source
from retention_agent.errors import RetentionError
from retention_agent.policy.model import Place, Policy

_S3 = "s3://"


def canonical(path: str) -> str:
    """The path without symbolic links or a trailing slash."""
    return path.rstrip("/") if path.startswith(_S3) else os.path.realpath(path)


def same_place(one: str, other: str) -> bool:
    """Whether two paths name one place, however they are spelt or mounted."""
    with suppress(OSError):
        return os.path.samefile(one, other)
    return canonical(one) == canonical(other)


def lies_in(path: str, root: str) -> bool:
    """Whether a canonical path is `root` or below it."""
    if f"{path}/".startswith(f"{root.rstrip('/')}/"):
        return True
    parent = posixpath.dirname(path)
    return not path.startswith(_S3) and (same_place(path, root) or (parent != path and lies_in(parent, root)))


def relative_paths(path: str, start: str) -> set[str]:
    """The path relative to `start`, both as spelt and with links followed. Empty between a disk and S3."""
    if path.startswith(_S3) != start.startswith(_S3):
        return set()
    pairs = ((path, start), (canonical(path), canonical(start)))
    return {posixpath.relpath(f"/{to}", f"/{origin}") for to, origin in pairs}


def archive_places(policy: Policy) -> list[Place]:
    """The ledger's place and then the tiers, each once."""
    return list({place.path: place for place in (policy.ledger_place, *policy.tiers)}.values())


def place_at(path: str, policy: Policy) -> Place | None:
    """A recorded path as a `Place`. One on S3 borrows a server from the policy, and is None without one."""
    if not path.startswith(_S3):
        return Place(path=path)
    on_s3 = [place for place in (policy.source, *archive_places(policy)) if place.is_s3]
    same_bucket = [place for place in on_s3 if place.path.split("/")[2] == path.split("/")[2]]
    return next((place.model_copy(update={"path": path}) for place in (*same_bucket, *on_s3)), None)


def has_files(place: Place) -> bool:
    """Whether a source is seen to be there and not empty."""
    with suppress(RetentionError):
        return open_source(place).has_files()
    return False
