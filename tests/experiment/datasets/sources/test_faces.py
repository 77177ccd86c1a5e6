import pickle
import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orthogonal_procrustes

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.loaders import ravdess, shoulder_pain
from mlmtl_cli.experiment.datasets.sources.faces import procrustes
from mlmtl_cli.experiment.datasets.sources.ravdess import RavdessSource
from mlmtl_cli.experiment.datasets.sources.shoulder_pain import ShoulderPainSource

UNITS = (4, 6, 7, 10, 12)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A data directory in the archive's layout, and what was written. Patient 0 never moves a muscle."""
    root, rng = tmp_path_factory.mktemp("data") / "shoulder_pain", np.random.default_rng(0)
    face, motion = rng.normal(size=(66, 2)) * 40, rng.normal(size=(66, 2, 5))
    written = {}
    for patient, sequence, frame in np.ndindex(6, 4, 6):
        subject, clip = f"04{patient}-ll04{patient}", f"ll04{patient}t{sequence}aaaff"
        levels = rng.integers(6, size=5) * (patient > 0)
        points = (face + motion @ levels + rng.normal(size=2) * 20 + 160).round(3)
        active = [(unit, level) for unit, level in zip(UNITS, levels, strict=True) if level]
        active += [(43, 1), (50, 0)] * (patient > 0)
        for folder, ending, lines in (
            ("AAM_landmarks", "aam", points),
            ("Frame_Labels/FACS", "facs", [(*pair, 0, 0) for pair in active]),
        ):
            path = root / folder / subject / clip / f"{clip}{frame + 1:03}_{ending}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join("".join(f"   {cell:.7e}" for cell in line) + "\n" for line in lines))
        written[subject, clip, f"{clip}{frame + 1:03}"] = points, levels
    return root.parent, written


@pytest.fixture(scope="module")
def patients(archive):
    return ShoulderPainSource().load(archive[0])


def test_the_loader_reads_what_was_written_and_skips_broken_frames(archive, tmp_path, caplog):
    root = shutil.copytree(archive[0] / "shoulder_pain", tmp_path / "copy")
    landmarks, codes = sorted(root.rglob("*_aam.txt")), sorted(root.rglob("*_facs.txt"))
    landmarks[0].unlink()
    codes[1].unlink()
    landmarks[2].write_text("1 2\n3 4\n")
    for name in ".DS_Store", f"._{landmarks[3].name}":
        landmarks[3].with_name(name).write_bytes(b"\0\xff")

    frames = shoulder_pain.read(root)["frames"]

    keys = sorted(archive[1])[3:]
    points, levels = (np.array([archive[1][key][part] for key in keys]) for part in (0, 1))
    assert list(frames[["subject", "clip", "frame"]].itertuples(index=False, name=None)) == keys
    np.testing.assert_allclose(frames.filter(regex="^x_"), points[..., 0])
    np.testing.assert_allclose(frames.filter(regex="^y_"), points[..., 1])
    np.testing.assert_array_equal(frames[[f"AU{unit:02}" for unit in UNITS]], levels)
    assert "skipped 3 frame" in caplog.text

    codes[9].write_text("4 9 0 0\n")
    with pytest.raises(InputError, match=codes[9].name):
        shoulder_pain.read(root)


@pytest.mark.parametrize("seed", range(10))
def test_held_out_tasks_and_their_clips_stay_out_of_training(patients, seed):
    split = pickle.loads(pickle.dumps(patients.draw(10, np.random.default_rng(seed))))
    parts = split.train, split.valid, split.test

    assert [len(part.task_index[0]) for part in parts] == [21, 2, 2]
    assert (np.bincount(split.train.task_index[1]) == 10).all()
    assert split.train.x.shape[1] == 132 + 1
    for first, second in combinations(parts, 2):
        assert not set(map(tuple, first.tasks)) & set(map(tuple, second.tasks))
        assert not set(first.groups) & set(second.groups)
        assert not set(map(bytes, first.x)) & set(map(bytes, second.x))
    (subject, unit), clip = split.test.tasks[0], split.test.groups[0]
    mine = (split.test.groups == clip) & (split.test.tasks == (subject, unit)).all(axis=1)
    restored = split.restore(split.test.y, split.test.tasks)[mine]
    np.testing.assert_allclose(restored, patients.intensities[patients.clip == clip, unit], atol=1e-12)


def test_training_rows_owe_nothing_to_held_out_frames(patients):
    split = patients.draw(10, np.random.default_rng(0))
    held = ~np.isin(patients.clip, split.train.groups)[:, None]
    altered = replace(
        patients,
        points=np.where(held, patients.points**2, patients.points),
        intensities=patients.intensities + held,
    ).draw(10, np.random.default_rng(0))

    np.testing.assert_array_equal(altered.train.x, split.train.x)
    np.testing.assert_array_equal(altered.train.y, split.train.y)
    assert not np.allclose(altered.test.x, split.test.x)


def test_the_default_subjects_are_those_who_show_the_units_most(patients):
    assert patients.subjects == tuple(f"04{n}-ll04{n}" for n in range(1, 6))


def test_procrustes_undoes_pose_and_leaves_no_better_rotation():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8, 2)) @ [1, 1j] + 0.05 * rng.normal(size=(30, 8, 2)) @ [1, 1j]
    posed = points * rng.uniform(1, 9, (30, 1)) * np.exp(1j * rng.uniform(-1, 1, (30, 1))) + 50 - 20j
    plain, aligned = (
        procrustes(each, np.arange(30)).reshape(30, 2, 8).swapaxes(1, 2) for each in (points, posed)
    )

    turn, _ = orthogonal_procrustes(aligned[0], plain[0])  # one turn of the whole set is arbitrary
    np.testing.assert_allclose(aligned @ turn, plain, atol=1e-10)
    for shape in aligned:
        np.testing.assert_allclose(
            orthogonal_procrustes(shape, aligned.mean(axis=0))[0], np.eye(2), atol=1e-4
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": (4, 6, 43)}, "no intensity for AU43"),
        ({"subjects": 7}, "asks for 7"),
        ({"subjects": ("041-ll041", "nobody")}, "nobody"),
        ({"subjects": 2, "units": (4, 6)}, "cannot spare"),
        ({"units": (4, 4, 6)}, "repeats"),
    ],
)
def test_an_impossible_choice_is_explained(archive, options, message):
    with pytest.raises(ValueError, match=message):
        ShoulderPainSource(**options).load(archive[0])


def test_too_large_a_size_is_refused(patients):
    with pytest.raises(InputError, match="smaller sizes"):
        patients.draw(25, np.random.default_rng(0))


def test_a_folder_of_openface_files_is_read(tmp_path):
    rng = np.random.default_rng(0)
    for person, take in np.ndindex(3, 3):
        frames = pd.DataFrame(rng.random((9, len(ravdess.MEASURES))), columns=list(ravdess.MEASURES))
        frames = frames.assign(frame=range(1, 10), confidence=[0.9] * 8 + [0.0])
        path = tmp_path / f"person{person}" / f"take{take}.csv"
        path.parent.mkdir(exist_ok=True)
        path.write_text(frames.to_csv(index=False).replace(",", ", "))

    faces = RavdessSource(folder=tmp_path, subjects=3).load(tmp_path / "unused")

    assert faces.subjects == ("person0", "person1", "person2")
    assert np.bincount(faces.clip).tolist() == [2] * 9  # frames 1 and 5; the face is lost in frame 9
    np.testing.assert_allclose(faces.intensities[-2:, 0], frames.AU04_r[[0, 4]], atol=1e-6)


def test_the_shipped_spec_runs_on_a_generated_archive(archive, mlmtl):
    settings = "sizes=[12]", "trials=2", "methods=[mean, grr]"
    result = mlmtl(
        "run",
        "shoulder_pain",
        "--data-dir",
        archive[0],
        "--out",
        "out",
        "--jobs",
        1,
        *(f"--set={s}" for s in settings),
    )

    assert result.exit_code == 0, result.stderr
    mse = pd.read_csv("out/trials.csv").groupby("method").mse.mean()
    assert mse["grr"] < 0.1 * mse["mean"]  # all patients move alike, and linearly
