"""What `mlmtl compare` prints: a ranking, its breakdown, and one sentence on what won."""

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.experiment.report.layout import Best, Grid, as_text, number, p_text, p_value, printable
from mlmtl_cli.experiment.report.results import Results, metric_name, sign
from mlmtl_cli.experiment.report.statistics import LEVEL, holm, paired_t
from mlmtl_cli.experiment.report.tables import score_cells, table_notes

COLUMNS_ACROSS = 6


def comparison_text(results: Results, summary: pd.DataFrame) -> str:
    metric = results.metrics[0]
    scores = results.scores(metric, results.variants[0], results.sizes[0])
    # A method that failed in some trials may have been spared the hard ones, so it ranks after the others.
    ranking = pd.DataFrame({"missing": scores.isna().sum(), "mean": sign(metric) * scores.mean()})
    scores = scores[ranking.sort_values(["missing", "mean"], kind="stable").index]
    grids = [_ranking(results, summary, scores), *_breakdowns(results, list(scores))]
    notes = [*table_notes(results, summary), "p: paired t-test against the first method, Holm-corrected."]
    return f"{as_text(grids, notes)}\n\n{printable(conclusion(results, scores))}"


def _ranking(results: Results, summary: pd.DataFrame, scores: pd.DataFrame) -> Grid:
    labels = list(scores)
    columns = [
        score_cells(summary[summary["metric"] == metric].set_index("label").loc[labels], metric)
        for metric in results.metrics
    ]
    p = ["", *map(p_value, _p_against(scores, labels[0], labels[1:]))]
    names = [
        f"{rank:>2} {label}" + " (baseline)" * _is_baseline(results, label)
        for rank, label in enumerate(labels, 1)
    ]
    header = ["   method", *map(metric_name, results.metrics), "p"]
    return Grid("", header, list(zip(names, *columns, p, strict=True)))


def _breakdowns(results: Results, labels: list[str]) -> list[Grid]:
    metric = results.metrics[0]
    parts = [column for column in results.trials if column.startswith(f"{metric}:")]
    means = results.trials.groupby("label")[parts].mean().reindex(labels).dropna(axis=1, how="all")
    targets = [column for column in means if column.startswith(f"{metric}:target=")]
    statuses = [column for column in means if column not in targets]
    grids = []
    for subject, columns in ("task status", statuses), ("target", targets):
        for start in range(0, len(columns), COLUMNS_ACROSS):
            shown = columns[start : start + COLUMNS_ACROSS]
            header = [column.removeprefix(f"{metric}:").removeprefix("target=") for column in shown]
            rows = zip(labels, *(_mean_cells(means[column], metric) for column in shown), strict=True)
            grids.append(Grid(f"{metric_name(metric)} for each {subject}", ["method", *header], list(rows)))
    return grids


def _mean_cells(means: pd.Series, metric: str) -> list[str]:
    best = sign(metric) * (sign(metric) * means).min()
    return [Best(number(mean, best)) if mean == best else number(mean, best) for mean in means]


def conclusion(results: Results, scores: pd.DataFrame) -> str:
    """`scores` are trials × labels, best first."""
    scores = scores.loc[:, scores.count() == scores.count().max()]
    if not scores.count().any():
        return "Every method failed, so nothing won; trials.csv has the reasons."
    metric, means = results.metrics[0], scores.mean()
    winner, *others = scores
    baselines = [label for label in scores if _is_baseline(results, label)]
    contenders = [label for label in scores if label not in baselines]
    score = f"{metric_name(metric)} {number(means[winner])}"
    if not others:
        return f"{winner} scored {score}, with no other method to compare."
    if winner in baselines and contenders:
        return (
            f"Nothing beat the baseline {winner}: it scored {score}, against {number(means[contenders[0]])} "
            f"for {contenders[0]}, the best of the other methods."
        )
    # The winner was picked from several, so its test is corrected for all that might have won.
    rival, family = (
        (baselines[0], contenders) if baselines and contenders else (others[0], [winner, *others[1:]])
    )
    p = _p_against(scores, rival, family)[0]
    evidence = p_text(p) + f", allowing for {len(family)} contenders" * (len(family) > 1)
    share = abs(means[winner] - means[rival]) / (abs(means[rival]) or 1)
    kind = "the best baseline" if baselines and contenders else "the runner-up"
    lead = f"{score}, {share:.1%} better than {kind}, {rival}"
    if np.isnan(p):
        return f"{winner} came first with {lead}, but one trial cannot tell that from chance."
    if p < LEVEL:
        return f"{winner} won with {lead} ({evidence})."
    opening = "Nothing clearly beat the baseline" if baselines and contenders else "No method clearly won"
    return f"{opening}: {winner} came first with {lead}, which could be chance ({evidence})."


def _p_against(scores: pd.DataFrame, reference: str, labels: list[str]) -> Floats:
    return holm(paired_t(scores[labels].to_numpy(float), scores[[reference]].to_numpy(float))[2])


def _is_baseline(results: Results, label: str) -> bool:
    return results.families.get(label) == "baseline"
