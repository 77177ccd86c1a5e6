"""Figure 5 of Romera-Paredes et al. (2013): subjects × action units, scored on tasks without rows."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import Source, Split
from mlmtl_cli.experiment.sections import Guessed

if TYPE_CHECKING:
    import pandas as pd

HELD_CLIPS = 0.25  # the share of a subject's clips set aside for testing, and again for validation
TRAIN, VALID, TEST = range(3)


class FacesSource(Source):
    units: tuple[int, ...] = Field((4, 6, 7, 10, 12), min_length=2)
    subjects: int | tuple[Guessed, ...] = 5  # names, or how many of those who show the units most
    target_tasks: PositiveInt = 2
    validation_tasks: PositiveInt = 2

    @property
    def modes(self) -> int:
        return 2

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        for listed in self.units, self.subjects:
            if isinstance(listed, tuple) and len(set(map(str, listed))) < len(listed):
                raise ValueError(f"{list(listed)} repeats an entry; list each once")
        shape = self.subjects if isinstance(self.subjects, int) else len(self.subjects), len(self.units)
        if self.target_tasks + self.validation_tasks > (min(shape) - 1) * max(shape):
            raise ValueError(
                f"{shape[0]} subjects × {shape[1]} units cannot spare that many target and validation tasks; "
                "every subject and unit needs a task with training rows"
            )
        return self

    def select(self, frames: "pd.DataFrame", digest: str, name: str) -> "Faces":
        """`frames` has the columns subject, clip, x_0…, y_0…, and AU04 and the like."""
        columns = [f"AU{unit:02}" for unit in self.units]
        if absent := [column for column in columns if column not in frames]:
            graded = ", ".join(column[2:].lstrip("0") for column in frames.filter(regex="^AU"))
            raise InputError(f"{name}: there is no intensity for {absent[0]}. Choose `units` from {graded}.")
        ranked = frames.groupby("subject")[columns].mean().sum(axis=1).sort_values(ascending=False).index
        if isinstance(self.subjects, int):
            subjects, wanted = sorted(ranked[: self.subjects]), self.subjects
        else:
            subjects, wanted = [str(s) for s in self.subjects if str(s) in ranked], len(self.subjects)
        if len(subjects) < wanted:
            raise InputError(
                f"{name}: `subjects` asks for {self.subjects}, but the data has {', '.join(sorted(ranked))}. "
                "Choose among those."
            )
        frames = frames[frames.subject.isin(subjects)]
        clips = frames.groupby("subject")["clip"].nunique()
        if clips.min() < 3:
            raise InputError(
                f"{name}: subject {clips.idxmin()} has {clips.min()} clip(s), but training, validation and "
                "testing need one each. Name other `subjects`."
            )
        points = frames.filter(regex=r"^x_").to_numpy() + 1j * frames.filter(regex=r"^y_").to_numpy()
        return Faces(
            source=self,
            subjects=tuple(subjects),
            points=points,
            intensities=frames[columns].to_numpy(),
            subject=frames.subject.map({s: code for code, s in enumerate(subjects)}).to_numpy(int),
            clip=frames.groupby(["subject", "clip"]).ngroup().to_numpy(),
            digest=digest,
        )


@dataclass(frozen=True, eq=False)
class Faces:
    source: FacesSource
    subjects: tuple[str, ...]
    points: np.ndarray  # (frames, landmarks), x + iy
    intensities: Floats  # (frames, units)
    subject: Ints  # (frames,)
    clip: Ints  # (frames,)
    digest: str

    def draw(self, size: float, rng: np.random.Generator) -> Split:
        """`size` frames for each training task, and the held-out clips' frames for each other task."""
        task_side = self._task_sides(rng)
        frame_side = self._frame_sides(task_side, rng)
        frames: list[list[Ints]] = [[], [], []]
        units: list[list[Ints]] = [[], [], []]
        for (subject, unit), side in np.ndenumerate(task_side):
            pool = np.flatnonzero((self.subject == subject) & (frame_side == side))
            if side == TRAIN:
                if not 0 < size <= len(pool):
                    raise InputError(
                        f"subject {self.subjects[subject]} has {len(pool)} frames in training clips, "
                        f"so a task cannot have {size:g} training rows. Choose smaller sizes."
                    )
                pool = rng.permutation(pool)[: int(size)]
            frames[side].append(pool)
            units[side].append(np.full(len(pool), unit))
        sides = [(np.concatenate(f), np.concatenate(u)) for f, u in zip(frames, units, strict=True)]

        aligned = procrustes(self.points, sides[TRAIN][0])
        seen, targets = aligned[sides[TRAIN][0]], self.intensities[sides[TRAIN]]
        x = (aligned - seen.mean(axis=0)) / np.maximum(seen.std(axis=0), 1e-9)
        x = np.column_stack([x, np.ones(len(x))])
        centre, spread = float(targets.mean()), float(targets.std()) or 1.0
        train, valid, test = (
            Dataset(
                x=x[frame],
                y=(self.intensities[frame, unit] - centre) / spread,
                tasks=np.column_stack([self.subject[frame], unit]),
                shape=task_side.shape,
                groups=self.clip[frame],
            )
            for frame, unit in sides
        )
        return Split(train, valid, test, intercept=True, restore=partial(_restore, centre, spread))

    def _task_sides(self, rng: np.random.Generator) -> Ints:
        """(subjects, units): each task's side, drawn until every level has a training task."""
        shape = len(self.subjects), len(self.source.units)
        held = [TEST] * self.source.target_tasks + [VALID] * self.source.validation_tasks
        sides = np.array(held + [TRAIN] * (shape[0] * shape[1] - len(held)))
        for _ in range(10_000):
            drawn = rng.permutation(sides).reshape(shape)
            if (drawn == TRAIN).any(axis=0).all() and (drawn == TRAIN).any(axis=1).all():
                return drawn
        raise InputError("no draw left every subject and unit a training task. Hold out fewer tasks.")

    def _frame_sides(self, task_side: Ints, rng: np.random.Generator) -> Ints:
        """(frames,): a subject gives up whole clips to each side on which they have a task."""
        side_of_clip = np.full(self.clip.max() + 1, TRAIN)
        for subject, sides in enumerate(task_side):
            clips = rng.permutation(np.unique(self.clip[self.subject == subject]))
            count = max(1, round(HELD_CLIPS * len(clips)))
            for side, held in (VALID, clips[:count]), (TEST, clips[-count:]):
                if side in sides:
                    side_of_clip[held] = side
        return side_of_clip[self.clip]


def procrustes(points: np.ndarray, reference_rows: Ints) -> Floats:
    """Shift, scale and turn each shape (x + iy) onto the mean shape of `reference_rows`, as [x, y]."""
    shapes = points - points.mean(axis=1, keepdims=True)
    shapes /= np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-300)
    chosen = shapes[reference_rows]
    # The Procrustes mean of plane shapes is this leading eigenvector, up to a turn.
    mean = np.linalg.eigh(chosen.T @ chosen.conj())[1][:, -1]
    mean *= np.exp(1j * np.angle(np.vdot(mean, chosen.sum(axis=0))))  # upright, as the faces are on average
    shapes *= np.exp(-1j * np.angle(shapes @ mean.conj()))[:, None]
    return np.hstack([shapes.real, shapes.imag])


def _restore(centre: float, spread: float, values: Floats, tasks: Ints) -> Floats:
    return centre + spread * values
