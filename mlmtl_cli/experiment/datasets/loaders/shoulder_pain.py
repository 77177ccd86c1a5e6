"""The UNBC-McMaster shoulder pain archive (Lucey et al. 2011).

Written from the layout that public loaders read, and tested on a generated tree.
It has not met the real files.
"""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.loaders import Tables

POINTS = 66
UNITS = (4, 6, 7, 9, 10, 12, 20, 25, 26)  # those graded from 0 to 5
COLUMNS = [f"{axis}_{point}" for axis in "xy" for point in range(POINTS)] + [f"AU{u:02}" for u in UNITS]


def read(folder: Path) -> Tables:
    """The frames that have both files, and landmarks of the right shape."""
    landmarks = _frame_files(folder / "AAM_landmarks", "_aam.txt")
    codes = _frame_files(folder / "Frame_Labels" / "FACS", "_facs.txt")
    labels, values = [], []
    for frame in sorted(landmarks.keys() & codes.keys()):
        points = _numbers(landmarks[frame])
        if len(points) == 2 * POINTS and np.isfinite(points).all() and np.ptp(points) > 0:
            labels.append(frame)
            values.append(np.concatenate([points[0::2], points[1::2], _intensities(codes[frame])]))
    if not labels:
        raise InputError(
            f"{folder}: no frame has both AAM_landmarks/<subject>/<sequence>/*_aam.txt, of {POINTS} points, "
            "and Frame_Labels/FACS/<subject>/<sequence>/*_facs.txt. Unpack the archive there."
        )
    if skipped := len(landmarks.keys() | codes.keys()) - len(labels):
        logging.getLogger(__name__).warning(
            "%s: skipped %d frame(s) with a file missing or without %d landmarks.", folder, skipped, POINTS
        )
    parts = pd.DataFrame(labels, columns=["subject", "clip", "frame"]), pd.DataFrame(values, columns=COLUMNS)
    return {"frames": pd.concat(parts, axis=1)}


def _frame_files(root: Path, ending: str) -> dict[tuple[str, str, str], Path]:
    return {
        (path.parent.parent.name, path.parent.name, path.name.removesuffix(ending)): path
        for path in root.glob(f"*/*/[!.]*{ending}")
    }


def _numbers(path: Path) -> Floats:
    try:
        return np.array(path.read_bytes().split(), dtype=float)
    except ValueError as error:
        raise InputError(
            f"{path}: holds something other than numbers. Restore or remove the file."
        ) from error


def _intensities(path: Path) -> list[float]:
    numbers = _numbers(path)
    active = dict(zip(numbers[0::4], numbers[1::4], strict=False))
    intensities = [active.get(unit, 0.0) for unit in UNITS]
    if len(numbers) % 4 or not all(0 <= intensity <= 5 for intensity in intensities):
        raise InputError(
            f"{path}: expected four numbers a line, an action unit and its intensity (0 to 5) first. "
            "Restore or remove the file."
        )
    return intensities
