import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from retention_agent.features.encoder import Encoder
from retention_agent.features.linear_model import fit_linear_model
from retention_agent.features.matrix import Labels, Matrix
from retention_agent.features.sparse import SparseEncoder
from retention_agent.features.tokens import word_tokens


def words(text):
    return word_tokens(pa.array([text])).hashes.tolist()


def test_words_and_their_pairs_are_tokens_in_any_case_and_script():
    assert words("Très BIEN, merci") == words(" très bien merci!")
    assert len(words("très bien merci")) == 5
    assert set(words("東京")) < set(words("東京都 a"))
    assert words("") == words(None) == words("?!") == []


def test_only_what_a_matrix_lacks_is_encoded():
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            "number": rng.random(3000),
            "small": rng.choice(["a", "b"], 3000),
            "product": rng.integers(500, size=3000),
            "unique": [f"k{i}" for i in range(3000)],
            "text": [f"word {i % 50} of {i}" for i in range(3000)],
            "tags": [["x", f"t{i % 7}"][: i % 3] or None for i in range(3000)],
            "vector": pa.array(
                [None if i % 5 == 0 else [i, 1.5] for i in range(3000)], pa.list_(pa.float32())
            ),
        }
    )
    encoder = SparseEncoder.fit(table, Encoder.fit(table).features, np.zeros(3000, bool), 10**6)
    assert encoder.names == ["product", "text", "tags", "vector"]
    rows = encoder.transform(table)
    assert np.isfinite(rows.to_csr().data).all()
    tags = rows.without(["product", "text", "vector"]).rows(slice(0, 3)).to_csr()
    assert tags.sum(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_linear_model_agrees_with_scikit_learn(classes):
    rng = np.random.default_rng(0)
    x = StandardScaler().fit_transform(rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4)))
    signal = x[:, 0] - x[:, 2] + rng.normal(size=2000)
    y = np.searchsorted([0, 1, 2][: classes - 1], signal) if classes else signal
    ours = fit_linear_model(Matrix.of(x), Labels(y, classes)).predict(Matrix.of(x))
    theirs = (
        LogisticRegression(tol=1e-8).fit(x, y).predict_proba(x) if classes else Ridge().fit(x, y).predict(x)
    )
    assert np.abs(ours - theirs).max() < 0.02
