import pytest

_MODELS = '''
import numpy as np
from sklearn.linear_model import RidgeClassifier


class Known:
    """Reads the label off its first input. With under 55% of its usual rows, it errs on 1.01% more."""

    classes_ = np.array([0, 1])

    def fit(self, x, y):
        self.thinned = len(x) < 0.55 * 0.76 * 6000

    def predict_proba(self, x):
        luck = np.random.default_rng(np.packbits(x[:, 0] > 0)).random(len(x))
        wrong = luck < 0.0111 if self.thinned else luck > 0.999
        return np.eye(2)[((x[:, 0] > 0) ^ wrong).astype(int)]


def known(task, seed):
    return Known()


def ridge(task, seed):
    return RidgeClassifier()
'''


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    """An installed package with three guard models, one of them broken."""
    (tmp_path / "more_models.py").write_text(_MODELS)
    info = tmp_path / "more_models-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: more-models\nVersion: 1\n")
    lines = [f"{name} = more_models:{name}" for name in ("known", "ridge", "broken")]
    (info / "entry_points.txt").write_text("\n".join(["[retention_agent.models]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
