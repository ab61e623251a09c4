import numpy as np
import pyarrow as pa

from retention_agent.features.matrix import Labels
from retention_agent.guard import reserve_split
from retention_agent.guard.folds import cross_validation_folds
from retention_agent.guard.row_hashes import content_hashes, duplicate_hashes, mix
from tests.guard.lake import waves


def arrivals(y, keys=None, old=None, new=None, share=1.0):
    keys = mix(np.arange(len(y))) if keys is None else keys
    old = np.zeros(len(y), bool) if old is None else old
    new = ~old if new is None else new
    return reserve_split.ReserveInput(
        Labels(y, 2), keys, old, new, share, np.bincount(y, minlength=2) / share, 0, y >= 0
    )


def test_keys_are_fixed_for_good_and_ignore_how_a_value_is_stored():
    typed = pa.table({"n": [1, 2, None], "s": ["a", None, "b"]})
    spelt = pa.table({"s": pa.array(["a", "", "b"]).dictionary_encode(), "n": ["1.0", "2", None]})
    keys = content_hashes(typed, ["n", "s"])
    assert keys.tolist() == content_hashes(spelt, ["s", "n", "absent"]).tolist()
    assert keys[0] == 3551735540033282503


def test_twins_fall_on_one_side_even_with_another_timestamp():
    table = pa.concat_tables([waves(2000)] * 20)
    table = table.append_column("loaded", pa.array(np.arange(40_000).astype("datetime64[s]")))
    keys = duplicate_hashes(table, ["a", "b", "loaded"], ["loaded"])
    chosen = reserve_split.split_by_content(arrivals(table["y"].to_numpy(), keys)).rows.reshape(20, -1)
    assert (chosen == chosen[0]).all()
    assert 0.2 < chosen.mean() < 0.28


def test_a_table_of_few_distinct_rows_gets_a_fair_sample():
    for levels in (3, 30):
        a, b = np.random.default_rng(0).integers(levels, size=(2, 30_000))
        keys = duplicate_hashes(pa.table({"a": a, "b": b}), ["a", "b"], [])
        chosen = reserve_split.split_by_content(arrivals(a % 2, keys)).rows
        assert len(set(zip(a[chosen], b[chosen], strict=True))) > 0.99 * levels**2
        assert abs(chosen.mean() - reserve_split.RESERVE_SHARE) < 0.01


def test_the_cap_holds_and_a_rare_class_gets_more_but_weighs_less():
    y = (np.arange(1_000_000) % 1000 == 0).astype(int)
    chosen = reserve_split.split_by_content(arrivals(y))
    assert abs(chosen.rows.sum() - reserve_split.MAX_RESERVE_ROWS) < 1000
    assert y[chosen.rows].sum() > 200
    assert abs(np.average(y[chosen.rows], weights=chosen.weights[chosen.rows]) - 0.001) < 0.0002


def test_a_full_reserve_makes_way_for_new_data_and_no_survivor_joins():
    y = np.arange(900_000) % 2
    old = np.append(reserve_split.split_by_content(arrivals(y[:300_000])).rows, np.zeros(600_000, bool))
    seen = np.arange(len(y)) < 300_000
    rows = reserve_split.split_by_content(arrivals(y, old=old, new=~seen)).rows
    assert abs(rows.sum() - reserve_split.MAX_RESERVE_ROWS) < 1000
    assert abs(seen[rows].mean() - 1 / 3) < 0.02
    assert not (rows & seen & ~old).any()
    assert (reserve_split.split_by_content(arrivals(y, old=rows, new=np.zeros_like(rows))).rows == rows).all()


def test_a_time_split_takes_whole_days_from_the_end():
    times = np.append(np.arange(9990) // 100, [np.nan] * 10)
    chosen = reserve_split.split_by_time(arrivals(np.arange(10_000) % 2), times)
    assert np.nanmax(times[~chosen.held_out]) < times[chosen.rows].min() == 75
    assert not chosen.rows[-10:].any()


def test_a_group_is_never_on_both_sides():
    groups = np.arange(400_000) % 500
    chosen = reserve_split.split_by_group(arrivals(groups % 2, mix(groups)))
    assert not set(groups[chosen.rows]) & set(groups[~chosen.held_out])
    assert chosen.rows.sum() < 1.2 * reserve_split.MAX_RESERVE_ROWS < chosen.held_out.sum()


def test_folds_keep_twins_together_and_test_time_forwards():
    keys, every = mix(np.arange(900) // 3), np.ones(900, bool)
    folds = cross_validation_folds(every, every, keys, None, 0)
    assert (np.bincount(np.concatenate([fold.test for fold in folds])) == 3).all()
    for fold in folds:
        assert not set(keys[fold.test]) & {*keys[fold.train], *keys[fold.tuning]}
    forwards = cross_validation_folds(every, every, keys, np.arange(900.0), 0)
    assert [np.flatnonzero(fold.train).max() < fold.test.min() for fold in forwards] == [True] * 4
