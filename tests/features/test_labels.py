import pyarrow as pa
import pytest

from retention_agent.errors import UsageError
from retention_agent.features.labels import LabelEncoder
from tests.selectors.tables import messy


def test_an_unseen_class_is_no_label():
    labels = LabelEncoder.fit(messy()["label"])
    assert labels.transform(pa.array(["up", "new", None])).values.tolist() == [3, -1, -1]


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ([10, 2, 2.0, 10, None], ("2", "10")),
        ([True, False], ("false", "true")),
        (["b", "a"], ("a", "b")),
        ([0.5, 1.5, 2.5] * 9, ()),
        (list(range(40)) * 9, ()),
    ],
)
def test_the_task_is_inferred(values, names):
    fitted = LabelEncoder.fit(pa.array(values))
    assert (fitted.names, fitted.task) == (names, "classification" if names else "regression")


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        (["a", "b"], "regression", "holds text"),
        (list(range(2000)), "classification", "2,000 classes"),
        ([[1], [2]], None, "list"),
    ],
)
def test_a_target_that_cannot_work_says_why(values, task, message):
    with pytest.raises(UsageError, match=message):
        LabelEncoder.fit(pa.array(values), task)
