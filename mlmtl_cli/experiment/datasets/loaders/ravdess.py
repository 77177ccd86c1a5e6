"""Faces tracked by OpenFace: the RAVDESS tracking set, or any folder of OpenFace's CSV files."""

import re
from pathlib import Path

import pandas as pd

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.catalog import CATALOG
from mlmtl_cli.experiment.datasets.loaders import Tables, read_columns

PACKED = "landmarks.csv.gz"  # the subset as one table
LANDMARKS = [f"{axis}_{point}" for axis in "xy" for point in range(68)]
UNITS = (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17, 20, 23, 25, 26, 45)
MEASURES = dict.fromkeys([*LANDMARKS, *(f"AU{unit:02}_r" for unit in UNITS)], float)
FRAME_STEP = 4  # neighbouring frames are near copies

# A clip is named modality-channel-emotion-intensity-statement-repetition-actor.
CLIP = re.compile(r"(?:\d\d-){6}(\d\d)")


def read(folder: Path) -> Tables:
    """The subset that the shipped experiment uses."""
    if not (folder / PACKED).exists():
        subset = re.compile(CATALOG["ravdess_landmarks"].members)
        return _read_clips(folder, [path for path in folder.rglob("*.csv") if subset.fullmatch(path.name)])
    frames = read_columns(folder / PACKED, {"actor": int, "clip": str, "frame": int} | MEASURES)
    frames = frames.rename(columns={"actor": "subject"})
    frames["subject"] = frames.subject.astype(str)
    return _in_order(frames)


def read_openface(folder: Path) -> Tables:
    """Every clip below `folder`. Its subject is the actor in a RAVDESS name, or else its folder."""
    return _read_clips(folder, [path for path in folder.rglob("*.csv") if not path.name.startswith(".")])


def _read_clips(folder: Path, paths: list[Path]) -> Tables:
    if not paths:
        raise InputError(f"{folder}: holds no OpenFace CSV files. Put one file for each clip below it.")
    clips = []
    for path in sorted(paths):
        frames = read_columns(path, {"frame": int, "confidence": float} | MEASURES)
        # Where it loses the face, OpenFace reports a confidence near zero and meaningless landmarks.
        frames = frames[((frames.frame - 1) % FRAME_STEP == 0) & (frames.confidence >= 0.5)]
        named = CLIP.fullmatch(path.stem)
        subject = str(int(named[1])) if named else path.parent.relative_to(folder).as_posix()
        labels = pd.DataFrame({"subject": subject, "clip": path.stem}, index=frames.index)
        clips.append(pd.concat([labels, frames.drop(columns="confidence")], axis=1))
    return _in_order(pd.concat(clips))


def _in_order(frames: pd.DataFrame) -> Tables:
    frames = frames.rename(columns=lambda name: name.removesuffix("_r")).round(6)  # drops float noise
    return {"frames": frames.sort_values(["subject", "clip", "frame"], ignore_index=True)}
