import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retention_agent.errors import UsageError
from retention_agent.features.matrix import Feature, Labels
from retention_agent.selectors.base import Scores
from retention_agent.selectors.thresholds import CLASS_FLOOR, decide_columns, decide_rows, rank_rows


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 80), st.one_of(st.none(), st.floats(0, 1)), st.integers(0, 10**6))
def test_safeguards_hold_and_the_count_is_as_near_as_they_allow(rows, fraction, seed):
    generator = np.random.default_rng(seed)
    values = generator.choice([0, 1, 2, np.inf, np.nan], rows)
    y, eligible = Labels(generator.integers(-1, 3, rows), 3), generator.random(rows) < 0.8
    forget = decide_rows(Scores(values, values > 0), y, fraction, eligible, seed).forget
    candidates = eligible & y.known & ~np.isnan(values) & (values > 0 if fraction is None else True)
    assert not forget[~candidates].any()
    if fraction is not None:
        assert forget[rank_rows(Scores(values), y, eligible, seed)[: forget.sum()]].all()
    possible = 0
    for members in (y.values == code for code in range(3)):
        assert (members & ~forget).sum() >= min(members.sum(), CLASS_FLOOR)
        assert values[members & forget].min(initial=np.inf) >= values[members & candidates & ~forget].max(
            initial=0
        )
        possible += min((members & candidates).sum(), max(0, members.sum() - CLASS_FLOOR))
    assert forget.sum() == min(possible, rows if fraction is None else int(fraction * eligible.sum() + 0.5))


def test_ties_are_broken_by_the_seed_and_carry_over_to_new_rows():
    scores = Scores(np.repeat([0.0, 1.0, 2.0], [1000, 8000, 1000]))
    first, second = (decide_rows(scores, None, 0.3, seed=seed) for seed in (1, 2))
    assert (first.forget != second.forget).any() and first.forget[1000:5000].mean() > 0.2
    later = first.threshold.apply(scores, None, seed=5)
    assert later[9000:].all() and not later[:1000].any() and abs(later.mean() - 0.3) < 0.02
    assert not decide_rows(scores, None, 0.0).threshold.apply(scores, None).any()


def test_new_rows_without_a_label_or_of_a_rare_class_stay():
    y = Labels(np.repeat([0, 1], [100, 3]), 3)
    threshold = decide_rows(Scores(np.zeros(103)), y, 0.5).threshold
    new = Labels(np.array([0, 1, 2, -1]), 3)
    assert threshold.apply(Scores(np.ones(4)), new).tolist() == [True, False, False, False]
    assert threshold.apply(Scores(np.ones(4), judges_unlabelled=True), new).tolist() == [
        True,
        False,
        False,
        True,
    ]


def test_columns_that_are_fixed_or_the_last_input_stay():
    free = [Feature(name, "number") for name in "abcd"]
    scores = Scores(np.array([4.0, 1, 3, 2]), np.ones(4, bool))
    assert decide_columns(scores, free, None).tolist() == [True, False, True, True]
    fixed = [Feature("a", "number", forgettable=False), *free[1:]]
    assert decide_columns(scores, fixed, 0.5).tolist() == [False, False, True, True]


def test_without_a_rule_it_asks_for_a_fraction():
    with pytest.raises(UsageError, match="add `fraction`"):
        decide_rows(Scores(np.ones(3)), None, None)
