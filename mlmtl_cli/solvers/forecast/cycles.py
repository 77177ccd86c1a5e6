"""Which cycles a panel may have."""

import numpy as np

from mlmtl_cli.solvers.forecast.panel import Panel

USUAL = 4, 7, 12, 24, 48, 52, 168, 365  # lengths of a season
ENOUGH_CELLS = 4000  # to find it


def cycles_of(panel: Panel) -> tuple[float, ...]:
    """The user's season, or else the calendar's cycles, or else what the history shows. Shortest first."""
    calendar, season = panel.calendar, panel.data.schema.season if panel.data.schema else None
    if season is None and calendar.unit == "number":
        season = _found_season(panel)
    if season is None:
        return calendar.cycles
    # A year of weeks is not quite 52 of them.
    return tuple(each for each in calendar.cycles if round(each) == season) or (float(season),) * (season > 1)


def season_of(cycles: tuple[float, ...]) -> int:
    return round(cycles[0]) if cycles else 1


def _found_season(panel: Panel) -> int:
    """For plain period numbers: the length after which deviations from a moving mean repeat best, or 1."""
    panel = panel.take(panel.series % -(-len(panel.series) // ENOUGH_CELLS) == 0)
    values, best, most = panel.cell_means(panel.data.y), 1, 0.0
    for length in sorted({*range(2, 32), *USUAL}):
        if (repeats := panel.length - length) < max(4, length / 2):
            break
        left = values - panel.moving_mean(values, panel.weights, length)
        left -= panel.series_means(left, panel.weights)[panel.series]
        left /= np.sqrt(panel.variances(left**2, panel.weights))[panel.series]
        earlier, later = (left[cells] for cells in panel.pairs(length))
        agreement = earlier @ later / ((earlier @ earlier + later @ later) / 2 + 1e-9)
        # Series may share their noise, so only periods count as evidence. A multiple must do clearly better.
        is_clear = agreement * np.sqrt(repeats) > (2.0 if length in USUAL else 3.5)
        if is_clear and agreement > most * (1.15 if length % best == 0 else 1.0):
            best, most = length, float(agreement)
    return best
