"""Means with their standard errors, and paired t-tests."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtr

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.experiment.report.results import Condition, Results

LEVEL = 0.05  # of significance, where none is given


def summarise(results: Results) -> pd.DataFrame:
    """A row for each condition, label and metric. `trials` counts the scores behind the mean."""
    rows = results.trials.assign(unconverged=results.trials["converged"].astype(str).str.lower() == "false")
    grouped = rows.groupby([*Condition._fields, "method", "label"], sort=False)
    parts = [
        grouped.agg(
            mean=(metric, "mean"),
            sem=(metric, _deviation),
            trials=(metric, "count"),
            failed=("error", lambda errors: int((errors != "").sum())),
            unconverged=("unconverged", "sum"),
        ).assign(metric=metric)
        for metric in results.metrics
    ]
    summary = pd.concat(parts).set_index("metric", append=True).reset_index()
    return summary.assign(
        sem=summary["sem"] / summary["trials"].clip(upper=results.independent_trials) ** 0.5
    )


def _deviation(scores: pd.Series) -> float:
    unit = scores.abs().max() or 1.0  # the square of a large target's MSE would overflow
    return (scores / unit).std() * unit


def rows_at(summary: pd.DataFrame, condition: Condition, metric: str) -> pd.DataFrame:
    """The summary of one condition and metric, by label."""
    chosen = (summary[[*Condition._fields, "metric"]] == [*condition, metric]).all(axis=1)
    return summary[chosen].set_index("label")


def paired_t(
    first: Floats, second: Floats, independent: int | None = None
) -> tuple[Floats, Floats, Floats, Ints]:
    """The mean difference, t, two-sided p and count of each column of (trials, k) scores.

    A trial counts where both have a score; t and p are NaN with fewer than two. Trials past `independent`
    sharpen the mean and the variance, but are no further evidence.
    """
    differences = first - second
    count = np.isfinite(differences).sum(axis=0)
    evidence = np.minimum(count, independent or count)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.nansum(differences, axis=0) / count
        variance = np.nansum((differences / mean - 1) ** 2, axis=0) / (count - 1)
        # Methods that agree but for rounding do not differ, however steadily they round.
        equal = np.abs(mean) * count <= 1e-12 * np.nansum(np.abs(first), axis=0)
        t = np.where(count < 2, np.nan, np.where(equal, 0.0, np.sign(mean) / np.sqrt(variance / evidence)))
    return mean, t, 2 * stdtr(evidence - 1, -np.abs(t)), count


def holm(p: Floats) -> Floats:
    """Holm's step-down correction. NaNs are no tests, and stay NaN."""
    tests = int(np.isfinite(p).sum())
    order = np.argsort(p)[:tests]
    corrected = np.full(len(p), np.nan)
    corrected[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(tests, 0, -1)))
    return corrected


def paired_tests(results: Results) -> pd.DataFrame:
    """Every pair of labels; Holm's correction is over the pairs of one condition and metric."""
    labels, methods = np.array(list(results.methods)), np.array(list(results.methods.values()))
    a, b = np.triu_indices(len(labels), 1)
    parts = []
    for condition, metric in product(results.conditions, results.metrics):
        evidence, independent = results.evidence(metric, condition)
        scores = evidence.to_numpy(float)
        difference, t, p, count = paired_t(scores[:, a], scores[:, b], independent)
        place = condition._asdict() | {"metric": metric}
        pair = {"method_a": methods[a], "method_b": methods[b], "label_a": labels[a], "label_b": labels[b]}
        test = {"difference": difference, "t": t, "p": p, "p_holm": holm(p), "trials": count}
        parts.append(pd.DataFrame(place | pair | test))
    return pd.concat(parts)
