"""Selectors as scikit-learn estimators."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import ValidationError
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, _safe_indexing, check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Labels, Mask
from retention_agent.policy.model import Task
from retention_agent.selectors.base import Context, Fit, Selector, describe
from retention_agent.selectors.decide import decide_columns, decide_rows
from retention_agent.selectors.inputs import Inputs, is_frame, read_inputs, read_labels
from retention_agent.selectors.registry import selector_class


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
    estimator = (ColumnSelector if axis == "columns" else RowSelector)(name, **options)
    estimator.step()
    return estimator


class _Estimator(BaseEstimator):
    """Each of the selector's options is a parameter, so that grid searches can vary it."""

    axes: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        selector: str,
        *,
        scale: bool = True,
        random_state: Any = 0,
        task: Task | None = None,
        **options: Any,
    ) -> None:
        self.selector, self.scale, self.random_state, self.task = selector, scale, random_state, task
        self._given = tuple(options)
        vars(self).update(self._defaults() | options)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        names = ["selector", "scale", "random_state", "task", *self._defaults(), *self._given]
        return {name: getattr(self, name) for name in names}

    def step(self) -> Selector:
        """The options, checked as a policy's step is."""
        try:
            step = selector_class(self.selector).model_validate({"selector": self.selector} | self._options())
        except ValidationError as error:
            raise UsageError(f"{self.selector}: {describe(error)}") from None
        if step.fraction == "max":
            raise UsageError(f"{self.selector}: `fraction: max` needs a policy's guard: give a number")
        if step.axis not in self.axes:
            raise UsageError(f"{self.selector}: an estimator can't change its axis: call make_selector again")
        if self.task not in (None, "classification", "regression"):
            raise UsageError(f"{self.selector}: task must be 'classification' or 'regression'")
        return step

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sets `scores_`, `weights_` where the method has them, and one attribute for each of its details."""
        step = self.step()
        if not is_frame(X):
            data = validate_data(self, X, dtype=None, ensure_all_finite=False)
        elif 0 in X.shape:
            raise UsageError(f"X is empty: its shape is {X.shape}")
        else:
            data = validate_data(self, X, skip_check_array=True)
        labels = self._labels(step, data, y)
        inputs = read_inputs(data, step.lossless)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        fit = step.fit(inputs.x, labels, Context(int(seed), self.scale))
        self._decide(step, fit, inputs, labels, int(seed))
        vars(self).update({f"{name}_": value for name, value in fit.details.items()})
        return self

    def _labels(self, step: Selector, data: Any, y: Any) -> Labels | None:
        if y is None and step.needs_target():
            raise UsageError(f"{self.selector} requires y to be passed, but the target y is None")
        if y is None or (step.axis == "columns" and not step.needs_target()):
            return None
        y = column_or_1d(check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False), warn=True)
        check_consistent_length(data, y)
        labels, self.classes_ = read_labels(y, self.task)
        return labels

    def _decide(self, step: Selector, fit: Fit, inputs: Inputs, labels: Labels | None, seed: int) -> None:
        fraction = None if step.fraction is None else float(step.fraction)
        self.support_ = np.ones(self.n_features_in_, bool)
        if fit.columns is not None and step.axis != "rows":
            self.support_[inputs.positions] = ~decide_columns(fit.columns, inputs.x.features, fraction, seed)
            self.scores_ = np.full(self.n_features_in_, np.nan)
            self.scores_[inputs.positions] = fit.columns.values
        if fit.rows is not None and step.axis != "columns":
            self.sample_indices_ = np.flatnonzero(~decide_rows(fit.rows, labels, fraction, seed=seed).forget)
            self.scores_ = fit.rows.values
        self.weights_ = fit.weights

    def _defaults(self) -> dict[str, Any]:
        fields = selector_class(self.selector).model_fields
        return {
            name: field.get_default(call_default_factory=True)
            for name, field in fields.items()
            if name != "selector"
        }

    def _options(self) -> dict[str, Any]:
        """Those that differ from the defaults, with NumPy's numbers, as grids hold them, made plain."""
        defaults = self._defaults()
        values = {name: getattr(self, name) for name in (*defaults, *self._given)}
        plain = {
            name: v.tolist() if isinstance(v, np.generic | np.ndarray) else v for name, v in values.items()
        }
        return {
            name: value for name, value in plain.items() if name not in defaults or value != defaults[name]
        }

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        shared = {"scale": True, "random_state": 0, "task": None}
        changed = {
            name: getattr(self, name) for name, default in shared.items() if getattr(self, name) != default
        }
        options = "".join(f", {name}={value!r}" for name, value in (self._options() | changed).items())
        return f"make_selector({self.selector!r}{options})"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = selector_class(self.selector).supervised
        return tags


class RowSelector(_Estimator):
    """A sampler, as imbalanced-learn's pipelines take them. `sample_indices_` are the rows that stay."""

    axes = ("rows", "both")

    def fit_resample(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        """The rows that stay, in their order and type. All columns stay, so that test data still fits."""
        kept = self.fit(X, y).sample_indices_
        return _take(X, kept), None if y is None else _take(y, kept)

    def get_support(self, indices: bool = False) -> np.ndarray:
        """The columns that stay: all, unless the axis is `both`."""
        check_is_fitted(self)
        return np.flatnonzero(self.support_) if indices else self.support_


class ColumnSelector(SelectorMixin, _Estimator, auto_wrap_output_keys=("transform",)):
    """A transformer. Columns that no model can judge, such as identifiers, stay."""

    axes = ("columns",)

    def transform(self, X: Any) -> Any:
        """A data frame stays one, with its types."""
        if not is_frame(X):
            return super().transform(X)
        kept = self.get_support(indices=True)
        return _safe_indexing(validate_data(self, X, reset=False, skip_check_array=True), kept, axis=1)

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self)
        return self.support_


def _take(data: Any, rows: np.ndarray) -> Any:
    return _safe_indexing(data if hasattr(data, "__getitem__") else np.asarray(data), rows)
