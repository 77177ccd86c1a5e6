"""Small tables, under limits that make them count as large."""

import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import load
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model import fitting, large_panels
from mlmtl_cli.solvers.forecast.members import Members
from tests.panels import covered, fit, grid, relative_error, split


@pytest.fixture(scope="module")
def shops():
    rng, frame = np.random.default_rng(0), grid(pd.date_range("2024-01-01", periods=77), 2, 30)
    frame["promoted"] = rng.random(len(frame)) < 0.2
    weekend = (frame.step % 7 > 4) * frame.p / 30
    frame["truth"] = 100 * (1 + frame.s) * (1 + frame.p % 7) * (1 + weekend) * (1 + frame.promoted)
    past, future = split(frame.assign(y=rng.poisson(frame.truth)), 7)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "WHOLE_ROWS", 1000)
        patch.setattr(large_panels, "BLOCK_ROWS", 1100)
        yield past, future, fit(past, "promoted", n_jobs=1)


def test_every_series_is_forecast_from_a_saved_model_that_keeps_only_its_latest_periods(shops, tmp_path):
    past, future, model = shops
    model.save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.model_.record.rows == model.model_.overview.rows == len(past)
    assert relative_error(model, future) < 0.03
    assert 0.83 < covered(model, future).mean() < 0.97
    assert relative_error(model, past[past.step > 60]) < 0.05
    with pytest.raises(InputError, match="row 1: this row is earlier"):
        model.predict(past)


@pytest.mark.parametrize("jobs", [2, 3])
def test_more_cores_give_the_same_model_as_one(shops, jobs):
    past, future, alone = shops
    model = fit(past, "promoted", n_jobs=jobs)
    np.testing.assert_array_equal(model.predict_interval(future), alone.predict_interval(future))
    np.testing.assert_array_equal(model.predict(future), alone.predict(future))


def test_a_block_is_freed_without_waiting_for_the_garbage_collector(shops):
    gc.collect()
    gc.disable()
    try:
        fit(shops[0], "promoted", holidays="DE", intervals=False, n_jobs=1)
        assert not any(type(each) is Members for each in gc.get_objects())
    finally:
        gc.enable()


def test_a_lost_dask_worker_costs_only_its_block(shops, tmp_path):
    """The first worker ends itself as soon as it is given a block."""
    distributed = pytest.importorskip("distributed")
    past, future, alone = shops
    (tmp_path / "doomed.py").write_text(
        "import os\nfrom mlmtl_cli.core import cluster\ncluster._run = lambda *_: os._exit(9)\n"
    )
    with ExitStack() as stack:
        options = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "protocol": "tcp",
            "processes": False,
        }
        local = stack.enter_context(distributed.LocalCluster(n_workers=0, threads_per_worker=1, **options))
        address, preload = local.scheduler_address, str(tmp_path / "doomed.py")
        with pytest.raises(InputError, match="no workers"):
            fit(past, "promoted", scheduler=address, intervals=False)
        command = ["-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--nthreads", "1"]
        doomed = subprocess.Popen(
            [sys.executable, *command, "--no-nanny", "--no-dashboard", "--preload", preload]
        )
        stack.callback(doomed.kill)
        while not local.scheduler.workers and doomed.poll() is None:
            time.sleep(0.05)
        fitted = stack.enter_context(ThreadPoolExecutor(1)).submit(fit, past, "promoted", scheduler=address)
        while doomed.poll() is None:
            assert not fitted.done(), fitted.exception()
            time.sleep(0.05)
        local.scale(1)
        model = fitted.result(120)
    np.testing.assert_array_equal(model.predict_interval(future), alone.predict_interval(future))
    np.testing.assert_array_equal(model.predict(future), alone.predict(future))
