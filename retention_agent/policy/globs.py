"""Glob patterns over the paths of a source."""

from collections.abc import Callable
from functools import lru_cache
from unicodedata import normalize

from retention_agent.policy.model import Policy


@lru_cache(maxsize=256)
def glob_matcher(patterns: tuple[str, ...], any_case: bool = False) -> Callable[[str], bool]:
    """A function that tells whether a relative path matches any pattern.

    As in .gitignore, a pattern without a slash matches at any depth, and a folder's pattern matches all that
    is in it. A path also matches itself, whatever characters it has.
    """
    if not patterns:
        return lambda path: False
    from wcmatch import glob

    expanded = []
    for pattern in patterns:
        bare = normalize("NFC", pattern).replace("\\", "/").removeprefix("./").strip("/")
        anchored = "/" in bare or pattern.startswith(("/", "./"))
        expanded += [f"{'' if anchored else '**/'}{bare}{tail}" for tail in ("", "/**")]
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX | (glob.IGNORECASE if any_case else 0)
    compiled = glob.compile(expanded, flags=flags)
    return lambda path: path in patterns or compiled.match(normalize("NFC", path))


def is_included(include: tuple[str, ...], exclude: tuple[str, ...], path: str) -> bool:
    """Whether a path matches `include`, where that is given, and does not match `exclude`."""
    return (not include or glob_matcher(include)(path)) and not glob_matcher(exclude)(path)


def relative_pattern(root: str, pattern: str) -> str:
    """Make a pattern relative to the source if it starts with the source's full path."""
    root = root.rstrip("/") + "/"
    return "./" + pattern.removeprefix(root) if pattern.startswith(root) else pattern


def is_protected(policy: Policy, path: str, patterns: tuple[str, ...] | None = None) -> bool:
    """Whether `protect.files` covers a path, in any letter case, with or without the source's own name."""
    matches = glob_matcher(policy.protect.files if patterns is None else patterns, any_case=True)
    with_folders = tuple(pattern for pattern in patterns or policy.protect.files if "/" in pattern.strip("/"))
    from_above = glob_matcher(with_folders, any_case=True)
    return matches(path) or from_above(f"{policy.source.path.rstrip('/').rpartition('/')[2]}/{path}")
