"""Archive or delete the data that teaches a model nothing. Each name is imported when it is first used."""

from importlib import import_module
from typing import Any

_MODULE_OF = {
    **dict.fromkeys(("index", "plan", "apply", "run", "restore", "verify", "read"), "api"),
    **dict.fromkeys(("init", "compare", "explain", "query", "erase", "repair", "dismiss", "adopt"), "api"),
    "load_policy": "planner.validation",
    "make_selector": "selectors.estimators",
    "RetentionError": "errors",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
