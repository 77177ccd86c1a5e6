from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.model.fitting import fit_model
from mlmtl_cli.model.predicting import Request, write_predictions
from mlmtl_cli.model.settings import Settings
from mlmtl_cli.model.stream import reduce_chunks
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.reading import reader
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.writing import output_to

ROLES = Roles(targets=("y",), tasks=("a", "b"), features=("u", "v"))


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 4000
    a, b, u, v = rng.integers(12, size=n), rng.geometric(0.4, size=n), *rng.normal(size=(2, n))
    y = 50 + a + u * (a - 5) * b / 4 + v + rng.normal(size=n)
    columns = {"day": rng.integers(100, size=n), "visit": rng.integers(300, size=n)}
    return pd.DataFrame({"a": a, "b": b, "u": u, "v": v, "y": y, "z": 100 * y + u, **columns})


def pieces(frame, size=700):
    return [Table.from_frame(frame.iloc[start : start + size]) for start in range(0, len(frame), size)]


@pytest.mark.parametrize("roles", [ROLES, replace(ROLES, targets=("y", "z"))], ids=["long", "wide"])
@pytest.mark.parametrize("method", ["rr", "pooled", "task-mean"])
def test_chunks_give_the_model_of_the_whole_table(frame, roles, method):
    settings = Settings(method, {} if method == "task-mean" else {"penalty": 2.0})
    whole = Table.from_frame(frame)
    streamed, loaded = (fit_model(chunks, roles, settings) for chunks in (pieces(frame), [whole]))
    predictions = streamed.predict(whole, 0.9)
    targets = frame[list(roles.targets)].to_numpy()
    np.testing.assert_allclose(predictions.scores, loaded.predict(whole).scores, rtol=1e-8)
    assert streamed.record.training_error == pytest.approx(np.mean((predictions.scores - targets) ** 2))
    assert 0.86 < np.mean((predictions.bounds[0] < targets) & (targets < predictions.bounds[1])) < 0.95


def test_a_tuned_stream_reports_the_noise_and_ignores_row_order(frame):
    settings = Settings("mlmtl-nc")
    forwards, backwards = (fit_model(pieces(rows), ROLES, settings).record for rows in (frame, frame[::-1]))
    assert 0.9 < forwards.validation_error < 1.3
    assert backwards.validation_error == pytest.approx(forwards.validation_error, rel=1e-4)


def reduced(frame, roles):
    chunks = pieces(frame)
    return reduce_chunks(chunks, fit_encoder(chunks, roles), 0, len(frame))


def test_a_stream_holds_out_the_latest_rows_even_if_early_chunks_have_no_targets(frame):
    frame = frame.assign(y=frame.y.where(frame.index >= 1400))
    result = reduced(frame, replace(ROLES, time="day"))
    days = frame.dropna().day
    assert len(result.plan.final) == len(days)
    assert len(result.plan.holdouts[0].valid) == (days > np.quantile(days, 0.8, method="lower")).sum()
    assert result.sample.time.min() > 75


def test_a_large_frame_is_reduced_in_pieces_like_a_file(frame, monkeypatch):
    frame, settings = frame[frame.b < 4], Settings("rr")
    whole = fit_model([Table.from_frame(frame)], ROLES, settings).record
    monkeypatch.setattr(reader, "WHOLE_ROWS", 1400)
    cut = fit_model([Table.from_frame(frame)], ROLES, settings).record
    assert cut.validation_error == pytest.approx(
        fit_model(pieces(frame), ROLES, settings).record.validation_error
    )
    assert cut.validation_error != pytest.approx(whole.validation_error)


def test_auto_keeps_the_rows_when_it_validates_by_time(frame):
    frame, roles = frame[frame.a < 3], replace(ROLES, time="day")
    whole, chunked = (fit_model(pieces(frame, size), roles, Settings("auto")).record for size in (9999, 300))
    assert chunked.validation_error == pytest.approx(whole.validation_error)


def test_a_stream_keeps_groups_on_one_side(frame):
    result = reduced(frame.assign(a=frame.visit, b=0), replace(ROLES, group=("visit",)))
    holdout = result.plan.holdouts[0]
    assert 40 < len(holdout.valid.tasks) < 80
    assert not set(holdout.valid.tasks[:, 0]) & set(holdout.train.tasks[:, 0])


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_streamed_predictions_keep_their_order(frame, tmp_path, name):
    model = fit_model(pieces(frame), ROLES, Settings("rr", {"penalty": 1.0}))
    result = write_predictions(model, pieces(frame, 300), output_to(tmp_path / name), Request())
    written = (pd.read_csv if name == "out.csv" else pd.read_parquet)(tmp_path / name)
    pd.testing.assert_frame_equal(written[frame.columns], frame)
    np.testing.assert_allclose(written.prediction, model.predict(Table.from_frame(frame)).scores[:, 0])
    assert result.status_counts.tolist() == [len(frame), 0, 0]
