import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.report import figures
from mlmtl_cli.experiment.report.outputs import write_outputs
from mlmtl_cli.experiment.report.statistics import holm
from mlmtl_cli.experiment.report.style import LOOKS, line_styles
from mlmtl_cli.methods import NAMES


@pytest.fixture
def drawn(monkeypatch):
    """The figures that would have been saved."""
    kept = []
    monkeypatch.setattr(figures, "save_figure", lambda figure, *paths: kept.append(figure))
    return kept


def test_summary_and_tests_agree_with_scipy(make_run, drawn):
    a, b, c = np.random.default_rng(0).normal([[1.0], [1.3], [2.0]], 0.3, (3, 8))
    folder = make_run({"rr": {10: a}, "mtl-c": {10: [*b[:-1], None]}, "cp": {10: c}})

    text = write_outputs(folder)

    summary = pd.read_csv(folder / "summary.csv").set_index("method")
    np.testing.assert_allclose(summary["mean"], [a.mean(), b[:-1].mean(), c.mean()])
    np.testing.assert_allclose(summary["sem"], [stats.sem(a), stats.sem(b[:-1]), stats.sem(c)])
    assert summary[["trials", "failed"]].values.tolist() == [[8, 0], [7, 1], [8, 0]]
    assert "(1 failed)" in text
    tests = pd.read_csv(folder / "tests.csv")
    expected = [stats.ttest_rel(*pair).pvalue for pair in [(a[:-1], b[:-1]), (a, c), (b[:-1], c[:-1])]]
    np.testing.assert_allclose(tests["p"], expected)
    assert tests["p_holm"].min() == pytest.approx(3 * min(expected))


def test_holm_steps_down_and_ignores_missing_tests():
    corrected = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    np.testing.assert_allclose(corrected, [0.09, np.nan, 0.04, 0.09, 0.6])


def test_the_best_is_marked_by_the_metrics_direction_and_never_for_a_partial_mean(make_run, drawn):
    scores = {"rr": {10: [0.7, 0.7]}, "cp": {10: [0.8, 0.8]}, "fm": {10: [0.99, None]}}
    folder = make_run(scores, metric="auc")
    write_outputs(folder)
    marked = [line for line in (folder / "table.md").read_text().splitlines() if "**" in line]
    assert [line.split()[1] for line in marked] == ["cp"]


@pytest.mark.parametrize("sizes", [[10], [10, 20]])
def test_hostile_labels_stay_text_with_one_trial(make_run, sizes):
    labels = ["=cmd|x", r"$\frac{$ <b>&_%", "NA", "007", "店\x1b[31m" + "w" * 300]
    scores = {label: {size: [index + 1.0] for size in sizes} for index, label in enumerate(labels)}
    folder = make_run(scores, title="$x^$", note="a stand-in, 100% $y_$")

    text = write_outputs(folder)

    written = pd.read_csv(folder / "summary.csv", dtype=str, keep_default_na=False)["label"]
    assert set(written) == {"'=cmd|x", *labels[1:]}
    assert r"=cmd\|x" in (folder / "table.md").read_text()
    latex = (folder / "table.tex").read_text()
    assert r"\$\textbackslash{}frac\{\$" in latex and r"100\%" in latex
    assert "\x1b" not in text and "a stand-in" in text
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "curve.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("sizes", [[10], [10, 20]])
def test_a_run_in_which_everything_failed_still_has_outputs(make_run, sizes):
    folder = make_run({"rr": {size: [None, None] for size in sizes}}, figure={"floor": 0.01})
    assert "(2 failed)" in write_outputs(folder)


def test_a_floor_plots_the_excess_on_a_log_axis(make_run, drawn):
    scores = {"rr": {10: [0.03], 20: [0.02]}, "cp": {10: [0.5], 20: [0.5]}}
    hidden = [{"name": "cp", "label": "cp", "in_figure": False}]
    text = write_outputs(make_run(scores, figure={"floor": 0.01}, methods=hidden, note="A stand-in."))
    (axes,) = drawn[0].axes
    (line,) = axes.lines
    assert axes.get_yscale() == "log"
    np.testing.assert_allclose(line.get_ydata(), [0.02, 0.01])
    assert "A stand-in." in drawn[0].get_supxlabel()
    assert "cp" in text


def test_a_mean_below_the_floor_lies_off_the_scale(make_run, drawn):
    write_outputs(make_run({"rr": {10: [0.03], 20: [0.02], 30: [0.009]}}, figure={"floor": 0.01}))
    low, high = drawn[0].axes[0].get_ylim()
    assert 0 < low < 0.01 and 0.02 < high < 0.03
    assert "off the scale" in drawn[0].get_supxlabel()


def test_an_outlier_leaves_the_scale_and_variants_get_panels(make_run, drawn):
    means = {"rr": 50, "mtl-c": 1.2, "mlmtl-c": 1.1, "mlmtl-nc": 1.0}
    scores = {label: {10: [mean], 20: [mean]} for label, mean in means.items()}
    write_outputs(make_run(scores, variants=["whole", "holes"]))
    assert [axes.get_title() for axes in drawn[0].axes] == ["whole", "holes"]
    assert 1.2 < drawn[0].axes[0].get_ylim()[1] < 1.3
    assert "off the scale" in drawn[0].get_supxlabel()
    assert not [line for line in drawn[0].axes[0].lines if 1.21 < max(line.get_ydata()) < 50]
    assert "rr (off scale)" in [text.get_text() for text in drawn[0].legends[0].get_texts()]


def test_a_figure_for_a_paper_is_bare_and_of_its_width_and_has_maths_only_if_asked(make_run, drawn):
    scores = {label: {10: [1.0], 20: [0.5]} for label in (r"$\gamma = 1$", r"$\frac{$")}
    write_outputs(make_run(scores, figure={"bare": True, "width": 3.25, "math": True}, note="A note."))
    write_outputs(make_run(scores))
    paper, plain = ([text.get_text() for text in figure.legends[0].get_texts()] for figure in drawn)
    assert (paper, plain[0]) == ([r"$\gamma = 1$", r"\$\frac{\$"], r"\$\gamma = 1\$")
    assert (drawn[0].get_figwidth(), drawn[0].texts) == (3.25, [])


def test_trials_that_use_the_rows_again_narrow_no_standard_error(make_run, drawn):
    a, b = np.random.default_rng(0).normal([[1.0], [1.3]], 0.3, (2, 20))
    folder = make_run({"rr": {10: a}, "cp": {10: b}})
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"independent_trials": 5}))
    write_outputs(folder)
    assert pd.read_csv(folder / "summary.csv")["sem"][0] == pytest.approx(2 * stats.sem(a))
    t = stats.ttest_rel(a, b).statistic / 2
    assert pd.read_csv(folder / "tests.csv")["p"][0] == pytest.approx(2 * stats.t.sf(abs(t), 4))


def test_every_method_has_its_own_look_and_repeats_differ():
    assert set(LOOKS) == set(NAMES)
    assert len(set(LOOKS.values())) == len(LOOKS)
    styles = line_styles({f"rank {rank}": "mlmtl-nc" for rank in range(6)}, {})
    assert len({(style["color"], style["fillstyle"]) for style in styles.values()}) == 6
    assert {style["marker"] for style in styles.values()} == {LOOKS["mlmtl-nc"][1]}


def test_timings_stand_beside_the_papers(tmp_path, drawn):
    (tmp_path / "timing.csv").write_text(
        "method,dim,seconds,paper_seconds\nrr,20,0.002,0.0163\nrr,50,0.01,\n"
    )
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 1, "spec": {"name": "timing"}}))
    text = write_outputs(tmp_path)
    assert "0.0163" in text and "other hardware" in text
    assert len(drawn[0].axes) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("manifest.json", '{"format": 99}', "newer"),
        ("manifest.json", "{", "damaged"),
        ("trials.csv", "a\n1\n", "damaged"),
    ],
)
def test_unreadable_results_are_refused(make_run, name, content, message):
    folder = make_run({"rr": {10: [1.0]}})
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        write_outputs(folder)
