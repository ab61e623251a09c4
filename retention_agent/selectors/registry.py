"""Selectors by name. Only the module of the one asked for is imported."""

from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from retention_agent.errors import UsageError
from retention_agent.selectors.base import Selector

ENTRY_POINT_GROUP = "retention_agent.selectors"

BUILT_IN = (
    "random",
    "duplicates",
    "missing",
    "iqr",
    "variance",
    "pca",
    "autoencoder",
    "lasso",
    "ridge",
    "enn",
    "interior",
    "cnn",
    "ib3",
    "drop3",
    "ensemble",
    "evolutionary",
    "embedded",
    "multigraph",
    "coreset",
)
"""Each is a module in this package that exposes its class as `SELECTOR`."""


def selector_names() -> list[str]:
    """The built-in selectors, then those of other packages."""
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - set(BUILT_IN))]


@cache
def selector_class(name: str) -> type[Selector]:
    """A plug-in can't replace a built-in selector, so a policy means the same on every machine."""
    if name in BUILT_IN:
        return import_module(f"{__package__}.{name}").SELECTOR
    plug_ins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plug_ins.names:
        names = selector_names()
        near = get_close_matches(name, names, n=1)
        advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(names)}"
        raise UsageError(f"there is no selector {name!r}: {advice}")
    where = f"the selector {name!r} ({plug_ins[name].value})"
    try:
        found = plug_ins[name].load()
    except (ImportError, AttributeError) as error:
        raise UsageError(f"{where} can't be loaded: {error}. Reinstall its package") from error
    if not (isinstance(found, type) and issubclass(found, Selector)):
        raise UsageError(f"{where} is not a subclass of {Selector.__module__}.Selector")
    return found
