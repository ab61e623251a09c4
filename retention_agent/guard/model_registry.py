"""Guard models by name. Listing them imports no ML library."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from retention_agent.errors import UsageError
from retention_agent.policy.model import Task

ENTRY_POINT_GROUP = "retention_agent.models"
BUILT_IN = ("gbm", "knn", "logistic", "forest")

ModelFactory = Callable[[Task, int], Any]
"""A task and a seed -> an unfitted scikit-learn estimator, which is given complete, scaled numbers."""


def model_names() -> list[str]:
    """The built-in models, then those of other packages."""
    return [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - set(BUILT_IN))]


def load_plugin(name: str) -> ModelFactory:
    found = entry_points(group=ENTRY_POINT_GROUP)
    if name not in found.names:
        raise UsageError(f"there is no model {name!r}: choose from {', '.join(model_names())}")
    try:
        return found[name].load()
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"the model {name!r} ({found[name].value}) can't be loaded: {error}. Reinstall its package"
        ) from error
