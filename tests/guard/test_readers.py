"""`auto` through the command, judged by what someone gets who trains on the files that are left."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from retention_agent.engine import reserve_update
from retention_agent.planner.sample import read
from tests.guard.lake import waves
from tests.guard.test_decision import with_column

QUICK = {"max_loss": 0.05, "models": ["knn"], "metric": "accuracy"}
LINEAR = {"max_loss": 0.03, "models": ["logistic"]}
HALF = [{"selector": "balanced", "fraction": 0.5}]


def left(site):
    return pa.concat_tables(map(site.hot.table, site.hot.names()))


def said(result, words):
    return any(words in note for note in result["notes"])


def purchases(rows, products, seed=0):
    effects, rng = np.random.default_rng(0).normal(0, 2, products), np.random.default_rng([1, seed])
    product = rng.integers(products, size=rows)
    return pa.table(
        {"product": product, "price": rng.random(rows), "y": effects[product] > rng.logistic(size=rows)}
    )


def one_hot_accuracy(train, test):
    encoder = OneHotEncoder(handle_unknown="ignore").fit(train.select(["product"]).to_pandas())
    x, queries = (encoder.transform(rows.select(["product"]).to_pandas()) for rows in (train, test))
    return LogisticRegression().fit(x, train["y"].to_numpy()).score(queries, test["y"].to_numpy())


@pytest.mark.parametrize("sampled", [False, True])
def test_shares_stay_and_a_file_without_labels_is_left_alone(site, monkeypatch, sampled):
    if sampled:
        monkeypatch.setattr(read, "_MAX_ROWS", 4000)
    for seed, unlabelled in enumerate((0.2, 0.2, 1)):
        table = waves(4000, seed)
        labels = pa.array(table["y"].to_numpy(), mask=table["c"].to_numpy() < 4 * unlabelled - 2)
        site.hot.write(f"{seed}.parquet", with_column(table, "y", labels))
    before = site.hot.table("0.parquet")
    result = site.policy([{"selector": "balanced", "fraction": 0.75}], target="y", guard=QUICK)("run")
    after = site.hot.table("0.parquet")
    assert result["impact"]["kind"] == ("extrapolated" if sampled else "certified")
    assert abs(len(after) - 1000) < 15 and len(site.hot.table("2.parquet")) == 4000
    assert abs(after["y"].null_count / len(after) - before["y"].null_count / 4000) < 0.006
    assert abs(pc.mean(after["y"]).as_py() - pc.mean(before["y"]).as_py()) < 0.006
    assert site("run")["status"] == "nothing_to_do"


@pytest.mark.slow
def test_deleting_keeps_the_share_of_rows_without_a_label(site):
    table = waves(6000)
    labels = pa.array(table["y"].to_numpy(), mask=table["c"].to_numpy() < -0.4)
    site.hot.write("a.parquet", with_column(table, "y", labels))
    site.policy("auto", target="y", guard=QUICK, action="delete")("run")
    rows = left(site)
    assert len(rows) < 4000 and abs(rows["y"].null_count / len(rows) - labels.null_count / 6000) < 0.005


@pytest.mark.slow
def test_every_night_keeps_the_same_share(site):
    site.policy("auto", target="y", guard=QUICK)
    for night, count in enumerate((3000, 6000, 2000)):
        site.hot.write(f"{night}.parquet", waves(count, night))
        result = site("run")
    shares = [len(site.hot.table(f"{night}.parquet")) / n for night, n in enumerate((3000, 6000, 2000))]
    assert max(shares) < 0.5 and max(shares) - min(shares) < 0.003
    assert said(result, "as earlier ones did") and result["impact"]["kind"] == "extrapolated"


@pytest.mark.slow
def test_the_newest_rows_of_a_time_split_keep_their_share(site):
    site.hot.write("a.parquet", with_column(waves(4000), "day", np.arange(4000) // 100))
    site.policy("auto", target="y", ignore=["day"], guard=QUICK | {"split": {"time": "day"}})("run")
    assert len(left(site)) < 2000 and abs(pc.mean(left(site)["day"]).as_py() - 19.5) < 1.5


def test_no_small_file_is_emptied_and_weights_add_up(site):
    site.hot.write("large.parquet", waves(4000))
    for seed in range(1, 13):
        site.hot.write(f"{seed}.parquet", waves(3, seed))
    site.policy("auto", target="y", guard=QUICK)("run")
    assert len(left(site)) < 1500 and all(len(site.hot.table(name)) for name in site.hot.names())
    assert site("query", "SELECT round(sum(_weight))::int AS n FROM hot")["rows"] == [{"n": 4036}]


def test_reserve_rows_that_were_stored_without_their_vectors_are_not_measured_on(site, monkeypatch):
    def rows(seed):
        table = purchases(3000, 40, seed)
        return with_column(table, "product", list(np.eye(40, dtype=np.float32)[table["product"].to_numpy()]))

    site.hot.write("a.parquet", rows(0))
    site.policy(HALF, target="y", guard=LINEAR | {"max_loss": 0.05})
    with monkeypatch.context() as earlier:
        earlier.setattr(reserve_update, "model_view", lambda table: table.drop_columns("product"))
        first = site("run")["impact"]["before"]
    site.hot.write("b.parquet", rows(1))
    assert first > 0.65 and abs(site("run")["impact"]["before"] - first) < 0.05


def test_the_default_guard_holds_both_models_in_both_metrics(site):
    site.hot.write("a.parquet", waves(4000))
    impact = site.policy("auto", target="y", guard={"max_loss": 0.04})("run")["impact"]
    checks = {(check["model"], check["metric"]): check["loss_bound"] for check in impact["checks"]}
    assert set(checks) == {(model, metric) for model in ("gbm", "logistic") for metric in ("accuracy", "auc")}
    assert impact["loss_bound"] == max(checks.values()) <= 0.04
    assert impact["share_shift"] < 0.005 and len(left(site)) < 1400


def test_a_model_that_learns_nothing_neither_blocks_nor_vouches(site):
    table = waves(3000)
    site.hot.write("a.parquet", with_column(table, "y", table["a"].to_numpy() * table["b"].to_numpy() > 0))
    impact = site.policy(HALF, target="y", guard=QUICK | {"models": ["knn", "logistic"]})("run")["impact"]
    assert [check["model"] for check in impact["checks"]] == ["knn"]


@pytest.mark.parametrize("kind", ["number", "text", "sentence", "list", "vector"])
@pytest.mark.slow
def test_signal_that_trees_cannot_read_is_guarded(site, kind):
    table = purchases(4000, 300)
    product = table["product"].to_numpy()
    column = {
        "number": product,
        "text": [f"p{number}" for number in product],
        "sentence": [f"order {row} is of item{number}" for row, number in enumerate(product)],
        "list": [[f"p{number}", "sale"] for number in product],
        "vector": list(np.eye(300, dtype=np.float32)[product]),
    }[kind]
    site.hot.write("a.parquet", with_column(table, "product", column))
    site.policy([{"selector": "balanced", "fraction": 0.9}], target="y", guard=LINEAR)
    result = site("run", code=3)
    assert result["impact"]["before"] - result["impact"]["after"] > 0.03 and result["impact"]["unread"] == []


def test_beyond_the_sample_the_linear_model_learns_from_every_row(site, monkeypatch):
    """The sample has each product less than once, and alone would let nearly all rows go."""
    monkeypatch.setattr(read, "_MAX_ROWS", 5000)
    whole, test = purchases(80_000, 8000), purchases(50_000, 8000, seed=1)
    for number in range(2):
        site.hot.write(f"{number}.parquet", whole.slice(40_000 * number, 40_000))
    result = site.policy("auto", target="y", guard=LINEAR | {"max_loss": 0.05})("run")
    assert result["impact"]["kind"] == "extrapolated" and 0.2 < len(left(site)) / 80_000 < 0.9
    assert one_hot_accuracy(whole, test) - one_hot_accuracy(left(site), test) < 0.05


def test_a_large_source_keeps_what_a_model_needs_and_not_a_share_of_the_sample(site, monkeypatch):
    monkeypatch.setattr(read, "_MAX_ROWS", 4000)
    site.hot.write("a.parquet", waves(100_000))
    for forget in ("auto", [{"selector": "coreset"}]):
        result = site.policy(forget, target="y", guard=QUICK)("plan")
        assert result["rows"]["after"] < 25_000
    assert said(result, "`coreset` chooses rows as `balanced` does")


@pytest.mark.parametrize("encode", [bytes, bytes.hex])
@pytest.mark.slow
def test_max_takes_nothing_while_much_of_the_data_is_unread(site, encode):
    table = with_column(
        waves(3000), "image", [encode(np.random.default_rng(row).bytes(40)) for row in range(3000)]
    )
    site.hot.write("a.parquet", table)
    for _ in range(2):
        result = site.policy("auto", target="y", guard=QUICK)("run")
        assert (result["status"], result["impact"]["unread"]) == ("nothing_to_do", ["image"])
        assert "no guarded model can read 'image'" in result["reason"]
    assert site.policy("auto", target="y", guard=QUICK, ignore=["image"])("run")["rows"]["after"] < 1500


@pytest.mark.slow
def test_each_target_has_its_own_budget_in_every_run(site):
    def rows(seed):
        table = waves(4000, seed)
        return with_column(table, "z", np.sin(3 * table["c"].to_numpy()) * table["d"].to_numpy())

    site.hot.write("a.parquet", rows(0))
    alone = site.policy("auto", target="y", ignore=["z"], guard=QUICK)("plan")["rows"]["after"]
    targets = [{"column": "y", "ignore": ["c"]}, {"column": "z", "max_loss": 0.06}]
    site.policy("auto", target=targets, guard=QUICK)
    result = site("run")
    found = [(one["target"], one["metric"], one["max_loss"]) for one in result["impact"]["targets"]]
    assert found == [("y", "accuracy", 0.05), ("z", "r2", 0.06)]
    assert result["impact"]["target"] == "z" and said(result, "of r2 for 'z'")
    assert 2 * alone < result["rows"]["after"] < 4000
    site.hot.write("b.parquet", rows(1))
    site.lose_state()
    later = site("run")
    assert all(one["loss_bound"] <= one["max_loss"] for one in later["impact"]["targets"])
    assert not said(later, "has changed")


def test_a_coreset_says_first_how_far_it_moves_shares_and_validation(site):
    table = waves(4000)
    site.hot.write("a.parquet", with_column(table, "y", table["y"].to_numpy() & (table["a"].to_numpy() > 0)))
    site.policy([{"selector": "coreset", "fraction": 0.9}], target="y", guard=QUICK | {"enforce": False})
    result = site("run")
    moved = abs(
        pc.mean(left(site)["y"]).as_py() - (table["y"].to_numpy() & (table["a"].to_numpy() > 0)).mean()
    )
    assert result["notes"][0].startswith("The rows that stay are not a fair sample")
    assert result["impact"]["share_shift"] == pytest.approx(moved) and moved > 0.05
    assert result["impact"]["validation_shift"] < -0.02
