"""Finds selectors by name, and imports only the module of the one asked for."""

from difflib import get_close_matches
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name

from retention_agent.errors import UsageError
from retention_agent.selectors.base import Selector

ENTRY_POINT_GROUP = "retention_agent.selectors"

_BUILT_IN_CLASSES = {
    "balanced": "balanced.selector:Balanced",
    "random": "random:Random",
    "duplicates": "duplicates:Duplicates",
    "missing": "missing:Missing",
    "iqr": "iqr:Iqr",
    "variance": "variance:Variance",
    "pca": "pca:Pca",
    "autoencoder": "autoencoder:Autoencoder",
    "lasso": "lasso:Lasso",
    "ridge": "ridge:Ridge",
    "enn": "enn:Enn",
    "interior": "interior:Interior",
    "cnn": "cnn:Cnn",
    "ib3": "ib3:Ib3",
    "drop3": "drop3:Drop3",
    "ensemble": "ensemble:Ensemble",
    "evolutionary": "evolutionary.selector:Evolutionary",
    "embedded": "embedded.selector:Embedded",
    "multigraph": "multigraph.selector:Multigraph",
    "coreset": "coreset.selector:Coreset",
}
"""Each built-in selector's `module:Class` within this package."""
BUILT_IN = tuple(_BUILT_IN_CLASSES)


def selector_names() -> list[str]:
    """The built-in selectors, then those of other packages."""
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - set(BUILT_IN))]


@cache
def selector_class(name: str) -> type[Selector]:
    """The class of the named selector.

    A plug-in can't replace a built-in selector, so a policy means the same on every machine.
    """
    if name in BUILT_IN:
        return resolve_name(f"{__package__}.{_BUILT_IN_CLASSES[name]}")
    plug_ins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plug_ins.names:
        names = selector_names()
        closest = get_close_matches(name, names, n=1)
        advice = f"did you mean {closest[0]!r}?" if closest else f"choose from {', '.join(names)}"
        raise UsageError(f"there is no selector {name!r}: {advice}")
    where = f"the selector {name!r} ({plug_ins[name].value})"
    try:
        loaded = plug_ins[name].load()
    except (ImportError, AttributeError) as error:
        raise UsageError(f"{where} can't be loaded: {error}. Reinstall its package") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Selector)):
        raise UsageError(f"{where} is not a subclass of {Selector.__module__}.Selector")
    return loaded
