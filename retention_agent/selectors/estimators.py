"""Selectors as scikit-learn estimators."""

from functools import cache
from inspect import Parameter, Signature
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import ValidationError
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, _safe_indexing, check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Floats, Labels, Mask
from retention_agent.policy.model import Task
from retention_agent.selectors.base import Context, Fit, Selector, format_option_errors
from retention_agent.selectors.helpers.estimator_inputs import (
    EstimatorInputs,
    is_frame,
    read_inputs,
    read_labels,
)
from retention_agent.selectors.registry import selector_class
from retention_agent.selectors.thresholds import decide_columns, decide_rows


def make_selector(name: str, **options: Any) -> "RowSelector | ColumnSelector":
    """The selector `name` as an estimator, with the options that it has in a policy, and these:

    - `scale=False` uses the features as given.
    - `random_state`, or `seed` as in a policy, seeds it. Default: 0.
    - `task` is `classification` or `regression`. Default: inferred from y.

    >>> from sklearn.datasets import load_iris
    >>> X, y = make_selector("random", fraction=0.8).fit_resample(*load_iris(return_X_y=True))
    >>> len(X)
    30
    """
    if "seed" in options:
        options["random_state"] = options.pop("seed")
    axis = options.get("axis", selector_class(name).model_fields["axis"].default)
    estimator = _estimator_class(name, axis == "columns")(**options)
    estimator.step()
    return estimator


@cache
def _estimator_class(name: str, columns: bool) -> Any:
    """Build the estimator class of a selector.

    Its `__init__` signature lists the options, because scikit-learn reads the parameters from there.
    """
    method = selector_class(name)
    defaults = _default_options(name) | {"scale": True, "random_state": 0, "task": None}

    def __init__(self: _Estimator, **options: Any) -> None:
        if unknown := sorted(options.keys() - defaults.keys()):
            raise UsageError(f"{name} has no option {unknown[0]!r}: choose from {', '.join(defaults)}")
        self.__dict__.update(defaults | options)

    keywords = [Parameter(key, Parameter.KEYWORD_ONLY, default=value) for key, value in defaults.items()]
    vars(__init__)["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *keywords])
    members = {"__init__": __init__, "__doc__": method.__doc__, "__module__": __name__, "selector": name}
    return type(method.__name__, (ColumnSelector if columns else RowSelector,), members)


def _default_options(name: str) -> dict[str, Any]:
    fields = selector_class(name).model_fields
    return {key: fields[key].get_default(call_default_factory=True) for key in fields if key != "selector"}


def _unpickle(name: str, columns: bool) -> "_Estimator":
    return _estimator_class(name, columns)()


class _Estimator(BaseEstimator):
    selector: ClassVar[str]
    axes: ClassVar[tuple[str, ...]]
    scale: bool
    random_state: Any
    task: Task | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.selector, "columns" in self.axes), self.__getstate__()

    def step(self) -> Selector:
        """Build the selector from the options, and validate them as a policy's step is validated."""
        options = {"selector": self.selector} | self._changed_options()
        try:
            step = selector_class(self.selector).model_validate(options)
        except ValidationError as error:
            raise UsageError(f"{self.selector}: {format_option_errors(error)}") from None
        if step.fraction == "max":
            raise UsageError(f"{self.selector}: `fraction: max` needs a policy's guard: give a number")
        if step.axis not in self.axes:
            raise UsageError(f"{self.selector}: an estimator can't change its axis: call make_selector again")
        if self.task not in (None, "classification", "regression"):
            raise UsageError(f"{self.selector}: task must be 'classification' or 'regression'")
        return step

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the selector, and set `scores_`, `weights_` and one attribute for each of the fit's details."""
        step = self.step()
        if not is_frame(X):
            data = validate_data(self, X, dtype=None, ensure_all_finite=False)
        elif 0 in X.shape:
            raise UsageError(f"X is empty: its shape is {X.shape}")
        else:
            data = validate_data(self, X, skip_check_array=True)
        labels = self._read_labels(step, data, y)
        inputs = read_inputs(data, step.lossless)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        fit = step.fit(inputs.x, labels, Context(int(seed), self.scale))
        self._set_selection(step, fit, inputs, labels, int(seed))
        for name, value in fit.details.items():
            setattr(self, f"{name}_", self._convert_detail(name, value, inputs))
        return self

    def _convert_detail(self, name: str, value: Any, inputs: EstimatorInputs) -> Any:
        """Express one of `Fit.details` in the user's own columns and classes."""
        if name in ("column_weights", "coefficients", "variances"):
            return self._align_to_columns(value, inputs)
        if name != "labels" or self.classes_ is None:
            return value
        if (value >= 0).all():
            return self.classes_[value]
        return np.append(self.classes_.astype(object), np.array([None]))[value]

    def _align_to_columns(self, values: Floats, inputs: EstimatorInputs) -> Floats:
        """One value for each of the user's columns, with NaN for those that were not encoded."""
        aligned = np.full(self.n_features_in_, np.nan)
        aligned[inputs.positions] = values
        return aligned

    def _read_labels(self, step: Selector, data: Any, y: Any) -> Labels | None:
        if y is None and step.needs_target():
            raise UsageError(f"{self.selector} requires y to be passed, but the target y is None")
        if y is None or (step.axis == "columns" and not step.needs_target()):
            return None
        y = column_or_1d(check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False), warn=True)
        check_consistent_length(data, y)
        labels, self.classes_ = read_labels(y, self.task)
        return labels

    def _set_selection(
        self, step: Selector, fit: Fit, inputs: EstimatorInputs, labels: Labels | None, seed: int
    ) -> None:
        fraction = None if step.fraction is None else float(step.fraction)
        self.support_ = np.ones(self.n_features_in_, bool)
        if fit.columns is not None and step.axis != "rows":
            self.support_[inputs.positions] = ~decide_columns(fit.columns, inputs.x.features, fraction, seed)
            self.scores_ = self._align_to_columns(fit.columns.values, inputs)
        if fit.rows is not None and step.axis != "columns":
            self.sample_indices_ = np.flatnonzero(~decide_rows(fit.rows, labels, fraction, seed=seed).forget)
            self.scores_ = fit.rows.values
        self.weights_ = fit.weights

    def _changed_options(self) -> dict[str, Any]:
        """The options that differ from the defaults. NumPy values, as grids hold, become Python's."""
        changed = {}
        for name, default in _default_options(self.selector).items():
            value = getattr(self, name)
            value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            if value != default:
                changed[name] = value
        return changed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = selector_class(self.selector).supervised
        return tags


class RowSelector(_Estimator):
    """Selects rows, as a sampler in imbalanced-learn's pipelines. `sample_indices_` are those kept."""

    axes = ("rows", "both")

    def fit_resample(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        """Fit, and return the kept rows of X and y, in their order and container type.

        All columns stay, so that test data still fits.
        """
        kept = self.fit(X, y).sample_indices_
        return _take_rows(X, kept), None if y is None else _take_rows(y, kept)

    def get_support(self, indices: bool = False) -> np.ndarray:
        """The columns that stay: all, unless the axis is `both`."""
        check_is_fitted(self)
        return np.flatnonzero(self.support_) if indices else self.support_


class ColumnSelector(SelectorMixin, _Estimator):
    """Selects columns, as a transformer. Those that no model can use, such as identifiers, stay."""

    axes = ("columns",)

    def transform(self, X: Any) -> Any:
        """Return the kept columns. A data frame stays one, with its types."""
        if not is_frame(X):
            return super().transform(X)
        kept = self.get_support(indices=True)
        return _safe_indexing(validate_data(self, X, reset=False, skip_check_array=True), kept, axis=1)

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_


def _take_rows(data: Any, rows: np.ndarray) -> Any:
    return _safe_indexing(data if hasattr(data, "__getitem__") else np.asarray(data), rows)
