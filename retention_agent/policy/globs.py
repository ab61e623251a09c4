"""Glob patterns over the paths of a source."""

from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=256)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Whether a relative path matches any pattern.

    As in .gitignore, a pattern without a slash matches at any depth, and a folder's pattern matches
    all that is in it. A path also matches itself, whatever characters it has.
    """
    if not patterns:
        return lambda path: False
    from wcmatch import glob

    spelled = []
    for pattern in patterns:
        bare = pattern.removeprefix("./").strip("/")
        anchored = "/" in pattern.rstrip("/")
        spelled += [f"{'' if anchored else '**/'}{bare}{tail}" for tail in ("", "/**")]
    compiled = glob.compile(spelled, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX)
    return lambda path: path in patterns or compiled.match(path)
