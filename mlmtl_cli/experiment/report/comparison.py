"""What `mlmtl compare` prints: a ranking, its breakdown, and one sentence on what won."""

import numpy as np
import pandas as pd

from mlmtl_cli.experiment.report.layout import Best, Grid, as_text, number, p_text, p_value, printable
from mlmtl_cli.experiment.report.results import Results, metric_name, sign
from mlmtl_cli.experiment.report.statistics import LEVEL, holm, paired_t
from mlmtl_cli.experiment.report.tables import score_cells, table_notes

COLUMNS_ACROSS = 6


def comparison_text(results: Results, summary: pd.DataFrame) -> str:
    metric = results.metrics[0]
    scores = results.scores(metric, results.conditions[0])
    # A method that failed in some trials may have been spared the hard ones, so it ranks after the others.
    ranking = pd.DataFrame({"missing": scores.isna().sum(), "mean": sign(metric) * scores.mean()})
    scores = scores[ranking.sort_values(["missing", "mean"], kind="stable").index]
    first, *others = scores
    units, independent = results.evidence(metric, results.conditions[0])
    pairs = paired_t(units[others].to_numpy(float), units[[first]].to_numpy(float), independent)
    p = pd.Series(holm(pairs[2]), others)
    grids = [_ranking(results, summary, p, list(scores)), *_breakdowns(results, list(scores))]
    over = "the trials" if independent == results.independent_trials else "the series"
    test = f"p: paired t-test over {over} against the first method, Holm-corrected."
    notes = [*table_notes(results, summary), test]
    return f"{as_text(grids, notes)}\n\n{printable(conclusion(results, scores, p))}"


def _ranking(results: Results, summary: pd.DataFrame, p: pd.Series, labels: list[str]) -> Grid:
    metrics = [name for name in results.metrics if results.trials[name].notna().any()] or results.metrics[:1]
    columns = [
        score_cells(summary[summary["metric"] == metric].set_index("label").loc[labels], metric)
        for metric in metrics
    ]
    names = [
        f"{rank:>2} {label}" + " (baseline)" * _is_baseline(results, label)
        for rank, label in enumerate(labels, 1)
    ]
    header = ["   method", *map(metric_name, metrics), "p"]
    return Grid("", header, list(zip(names, *columns, ["", *map(p_value, p)], strict=True)))


def _breakdowns(results: Results, labels: list[str]) -> list[Grid]:
    metric = results.metrics[0]
    parts = [column for column in results.trials if column.startswith(f"{metric}:")]
    means = results.trials.groupby("label")[parts].mean().reindex(labels).dropna(axis=1, how="all")
    subjects: dict[str, list[str]] = {}
    for column in means:  # such as mse:seen, mse:target=units and mase:horizon=2
        subject, equals, _ = column.removeprefix(f"{metric}:").partition("=")
        subjects.setdefault(subject if equals else "task status", []).append(column)
    subjects.pop("series", None)  # these only serve the tests
    grids = []
    for subject, columns in subjects.items():
        caption = f"Test {metric_name(metric)} for each {subject}"
        for start in range(0, len(columns), COLUMNS_ACROSS):
            shown = columns[start : start + COLUMNS_ACROSS]
            header = [column.removeprefix(f"{metric}:").removeprefix(f"{subject}=") for column in shown]
            rows = zip(labels, *(_mean_cells(means[column], metric) for column in shown), strict=True)
            grids.append(Grid(caption * (not start), ["method", *header], list(rows)))
    return grids


def _mean_cells(means: pd.Series, metric: str) -> list[str]:
    best = sign(metric) * (sign(metric) * means).min()
    return [Best(number(mean, best)) if mean == best else number(mean, best) for mean in means]


def conclusion(results: Results, scores: pd.DataFrame, against_first: pd.Series) -> str:
    """`scores` are trials × labels, best first. `against_first` holds the p-values that the ranking shows."""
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
    rival = baselines[0] if baselines and contenders else others[0]
    p, tests = against_first[rival], int(against_first.count())
    evidence = p_text(p) + f", allowing for {tests} comparisons" * (tests > 1)
    share = abs(means[winner] - means[rival]) / (abs(means[rival]) or 1)
    kind = "the best baseline" if baselines and contenders else "the runner-up"
    lead = f"{score}, {share:.1%} better than {kind}, {rival}"
    if np.isnan(p):
        return f"{winner} came first with {lead}, but one test cannot tell that from chance."
    if p < LEVEL:
        return f"{winner} won with {lead} ({evidence})."
    opening = "Nothing clearly beat the baseline" if baselines and contenders else "No method clearly won"
    ahead = (
        f"was ahead in {(sign(metric) * (scores[rival] - scores[winner]) > 0).sum()} of {len(scores)} trials"
    )
    return f"{opening}: {winner} came first with {lead}, and {ahead}, which could be chance ({evidence})."


def _is_baseline(results: Results, label: str) -> bool:
    return results.families.get(label) == "baseline"
