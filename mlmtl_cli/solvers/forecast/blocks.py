"""A large panel's forecast, from that of a sample of its series and one pass over blocks of the others."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.forecast import Forecast, SeriesHistory, Spreads
from mlmtl_cli.predictors.series import LEAST_FACTOR, Holidays, Season, Smoother
from mlmtl_cli.predictors.series_trees import TreeSmoother
from mlmtl_cli.solvers.forecast.effects import usual_features
from mlmtl_cli.solvers.forecast.forecaster import prepared, with_history
from mlmtl_cli.solvers.forecast.members import TREES, Members, Shared
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.strays import refuse_stray_times

PROFILES = 24  # a longer cycle is held as a mix of that many, which the sample gives
KEPT_TURNS, KEPT_CELLS = 4, 28  # of a series' history: turns of its short cycle, and the fewest cells


@dataclass(frozen=True, eq=False)
class BlockFit:
    """Fits any series as the `sample` was fitted."""

    shared: Shared
    sample: Forecast  # as small as a block's
    shares: Floats  # (members,)

    @classmethod
    def of(cls, forecast: Forecast, shared: Shared, shares: Floats) -> "BlockFit":
        """Members without a share are left out, unless they hold the holidays of their scale."""
        kept = np.array(
            [
                share > 0 or name.endswith("smoothing")
                for name, share in zip(forecast.members, shares, strict=True)
            ]
        )
        members = {
            name: _compact(each, None)
            for (name, each), wanted in zip(forecast.members.items(), kept, strict=True)
            if wanted
        }
        sample = _with_latest(replace(forecast, members=members, shares=forecast.shares[:, kept]))
        return cls(replace(shared, sample=sample, trees=members.get(TREES)), sample, shares[kept])  # type: ignore[arg-type]

    def __call__(self, data: Dataset) -> Forecast:
        refuse_stray_times(panel := Panel.of(data, self.sample.calendar))
        history, live = prepared(panel, self.shared.closures)
        shared = replace(self.shared, learned=dict(self.shared.learned))  # no block may teach another
        forecast = with_history(Members(live, shared).fit(0), history).blended(self.shares)
        members = {name: _compact(each, self.sample.members[name]) for name, each in forecast.members.items()}
        usual, traits = usual_features(panel)
        return _with_latest(replace(forecast, members=members, usual=usual, traits=traits, effects={}))


def joined(parts: list[Forecast]) -> Forecast:
    """The first of the `parts`, with the series of all."""
    first, histories = parts[0], [each.history for each in parts]
    counts = np.concatenate([np.diff(each.starts) for each in histories])
    history = _stacked(histories, "tasks", "periods", "values", "levels")
    shares = np.vstack([each.shares for each in parts])
    is_used = shares.any(axis=0) | (np.array(list(first.members)) == first.main)
    names = [name for name, used in zip(first.members, is_used, strict=True) if used]
    return replace(
        first,
        history=replace(history, starts=np.append(0, counts.cumsum())),
        members={name: _joined_members([each.members[name] for each in parts]) for name in names},
        shares=shares[:, is_used],
        errors={name: first.errors[name] for name in names},
        spreads=_stacked([each.spreads for each in parts], *(each.name for each in fields(Spreads))),
        usual={name: np.vstack([each.usual[name] for each in parts]) for name in first.usual},
        traits=tuple(name for name in first.traits if all(name in each.traits for each in parts)),
    )


def _stacked(parts: list[Any], *names: str) -> Any:
    return replace(
        parts[0], **{name: np.concatenate([getattr(each, name) for each in parts]) for name in names}
    )


def _joined_members(parts: list[Any]) -> Smoother:
    seasons = tuple(
        _stacked(list(own), "table") for own in zip(*(each.seasons for each in parts), strict=True)
    )
    member = _stacked(parts, "paths", *["offsets"] * (parts[0].offsets is not None))
    if isinstance(member, TreeSmoother):
        phases = tuple(map(np.concatenate, zip(*(each.phases for each in parts), strict=True)))
        member = replace(_stacked(parts, "paths", "tasks", "steps", "states"), phases=phases)
    return replace(member, seasons=seasons)


def _compact(member: Smoother, like: Smoother | None) -> Smoother:
    """With a row of each season for every series, and the long ones as mixes of the profiles of `like`."""
    seasons: list[Season | Holidays] = []
    for at, season in enumerate(member.seasons):
        table = np.broadcast_to(season.table, (len(member.paths), season.table.shape[1]))
        if isinstance(season, Season) and table.shape[1] > PROFILES:
            profiles = getattr(like.seasons[at], "profiles") if like else _main_profiles(table)  # noqa: B009
            least = LEAST_FACTOR - 1 if member.scale == "ratio" else None
            season, table = replace(season, profiles=profiles, least=least), table @ profiles.T
        seasons.append(replace(season, table=table.astype(np.float32)))
    return replace(member, seasons=tuple(seasons))


def _main_profiles(table: Floats) -> Floats:
    shapes = table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-300)
    return np.linalg.svd(shapes, full_matrices=False)[2][:PROFILES]


def _with_latest(forecast: Forecast) -> Forecast:
    """Enough of the history to tell on which days a series has rows, and whether it has stopped."""
    history, calendar = forecast.history, forecast.calendar
    short = max((round(each) for each in calendar.cycles if not calendar.is_year(each)), default=1)
    counts = np.diff(history.starts)
    most = np.minimum(counts, max(KEPT_TURNS * short, KEPT_CELLS))
    kept: Mask = np.arange(counts.sum()) >= np.repeat(history.starts[1:] - most, counts)
    cells = history.periods[kept], history.values[kept], history.levels[kept]
    return replace(
        forecast, history=SeriesHistory(history.tasks, np.append(0, most.cumsum()), *cells, is_whole=False)
    )
