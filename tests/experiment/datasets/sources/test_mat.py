import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import MissingDataError
from mlmtl_cli.experiment.datasets.sources.mat import MatSource


def cells(items):
    column = np.empty((len(items), 1), dtype=object)
    for index, item in enumerate(items):
        column[index, 0] = item
    return column


def write_draw(path, seed=0, **changes):
    """Two tasks, the second one sparse, with views of 2 and 3 features. The label is the first one's sign."""
    rng, content = np.random.default_rng(seed), {"view_index": np.array([[2, 5]], dtype=np.uint8)}
    for side in "train", "valid", "test":
        first, second = rng.normal(size=(5, 20)), rng.normal(size=(5, 30))
        content[f"{side}_data"] = cells([first, sparse.csc_matrix(second)])
        content[f"{side}_label"] = cells([np.sign(block[:1]).astype(np.int8) for block in (first, second)])
    io.savemat(path, {name: value for name, value in (content | changes).items() if value is not None})
    return content


def test_labels_may_be_sparse(tmp_path):
    labels = [cell.astype(float) for cell in write_draw(tmp_path / "fox-t2-1.mat")["test_label"].ravel()]
    write_draw(tmp_path / "fox-t2-1.mat", test_label=cells([*map(sparse.csc_matrix, labels)]))
    test = MatSource(folder=tmp_path, prefix="fox").load(tmp_path).draw_trial(0.2, 0, 0).test
    np.testing.assert_array_equal(test.y, np.hstack(labels)[0])


def test_each_trial_reads_its_own_file(tmp_path):
    written = [write_draw(tmp_path / f"fox-t2-{draw}.mat", draw) for draw in (1, 2)]
    loaded = MatSource(folder=tmp_path, prefix="fox").load(tmp_path)

    for trial, content in enumerate(written):
        test = loaded.draw_trial(0.2, trial, 0).test
        x = np.hstack([content["test_data"][0, 0], content["test_data"][1, 0].toarray()]).T
        np.testing.assert_array_equal(test.views["view1"].toarray(), x[:, :2])
        np.testing.assert_array_equal(test.views["view2"].toarray(), x[:, 2:])
        np.testing.assert_array_equal(test.y, np.sign(x[:, 0]))
        assert np.bincount(test.tasks[:, 0]).tolist() == [20, 30]
    with pytest.raises(InputError, match=r"fox-t2-3\.mat"):
        loaded.draw_trial(0.2, 2, 0)
    write_draw(tmp_path / "fox-t2-2.mat", 3)
    assert MatSource(folder=tmp_path, prefix="fox").load(tmp_path).digest != loaded.digest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"valid_label": None}, "no variable valid_label"),
        ({"view_index": [2, 6]}, r"train_data\{1\} is \(5, 20\)"),
        ({"view_index": [5, 2]}, "rising ends"),
        ({"test_label": np.ones((2, 20))}, "not a cell array"),
        ({"test_label": cells([np.full(20, 3.0), np.ones(30)])}, "targets: ratings"),
        (None, "cannot be read"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, changes, message):
    path = tmp_path / "fox-t1-1.mat"
    write_draw(path, **changes) if changes else path.write_text("not MATLAB " * 20)
    with pytest.raises(InputError, match=message):
        MatSource(folder=tmp_path, prefix="fox").load(tmp_path).draw_trial(0.1, 0, 0)


def test_absent_files_are_missing_data(tmp_path):
    with pytest.raises(MissingDataError, match=r"fox-t1-1\.mat"):
        MatSource(folder=tmp_path, prefix="fox").load(tmp_path)


def test_a_spec_runs_on_the_files(mlmtl, tmp_path):
    for draw in 1, 2:
        write_draw(tmp_path / f"fox-t1-{draw}.mat", draw)
    (tmp_path / "fox.yaml").write_text(
        "trials: 2\nsizes: [0.1]\nmetrics: [auc]\nmethods: [pooled]\n"
        "data: {kind: mat, folder: ., prefix: fox}"
    )
    result = mlmtl("run", "fox.yaml", "--out", "out", "--jobs", 1)

    assert result.exit_code == 0, result.stderr
    assert pd.read_csv("out/trials.csv").auc.min() > 0.9
