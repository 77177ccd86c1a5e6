import multiprocessing
import os

import pytest

from mlmtl_cli.core.cluster import Workers
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.threads import using_cores


@pytest.fixture
def files(tmp_path):
    for number in range(6):
        (tmp_path / str(number)).write_text(str(number))
    return sorted(tmp_path.iterdir())


def test_helpers_share_the_files_keep_their_order_and_end_with_the_work(files):
    with using_cores(2), Workers.started(None, len(files), int) as workers:
        numbers, processes = zip(*workers.map(lambda text: (int(text), os.getpid()), files), strict=True)
    assert numbers == tuple(range(6))
    assert processes[0] != os.getpid()
    assert processes[0] not in [each.pid for each in multiprocessing.active_children()]


def test_a_helper_that_dies_is_a_clear_error(files):
    parent = os.getpid()
    with (
        pytest.raises(FitError, match="fewer --jobs"),
        using_cores(2),
        Workers.started(None, 2, int) as workers,
    ):
        list(workers.map(lambda _: os.getpid() == parent or os._exit(1), files))
