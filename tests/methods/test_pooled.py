import numpy as np

import mlmtl_cli
from mlmtl_cli import MultilinearClassifier


def test_each_of_three_classes_has_its_own_weights(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    X, y = np.column_stack([rng.integers(4, size=300), x]), x.argmax(axis=1)

    MultilinearClassifier([0], "pooled", penalty=0.1).fit(X[:200], y[:200]).save(tmp_path / "model")

    assert mlmtl_cli.load(tmp_path / "model").score(X[200:], y[200:]) > 0.85
