import shutil

import pytest

from mlmtl_cli.experiment.report import page

SCORES = {"mlmtl-nc": {10: [1.0, 1.1, 1.2]}, "rr": {10: [2.0, 2.2, 2.2]}}
CLAIMS = [
    {"says": "Sharing helps | a lot", "order": ["mlmtl-nc", "rr"], "source": "Ames (2001)"},
    {"says": "Ridge wins", "order": ["rr", "mlmtl-nc"], "headline": True},
]


@pytest.fixture(autouse=True)
def _blank_figures(monkeypatch):
    monkeypatch.setattr(
        page, "draw_figure", lambda results, summary, path, **_: path.write_text(str(len(results.trials)))
    )


def line_with(text, words):
    return next(line for line in text.splitlines() if words in line)


def test_the_page_has_figures_verdicts_and_skipped_specs(mlmtl, make_run, tmp_path):
    make_run(SCORES, "results/mine", claims=CLAIMS, note="A stand-in.")
    make_run(SCORES, "results/synthetic-quick", name="synthetic", quick=True)

    result = mlmtl("report")

    assert result.exit_code == 0 and "Quick runs left out: synthetic-quick" in result.stdout
    text = (tmp_path / "results/README.md").read_text()
    assert line_with(text, r"Sharing helps \| a lot").endswith("**holds** |")
    assert line_with(text, "| Ridge wins").endswith("**does not hold** |")
    assert text.count("A stand-in.") == 1
    assert text.index("**Does not hold:** “Ridge wins”") < text.index("## mine") < text.index("<details>")
    assert "| Ames (2001) | 1 | 0 | 0 | 0 |" in text and "| Our own questions | 0 | 1 | 0 |" in text
    assert "(skipped)" in line_with(text, "[synthetic]")
    assert "mlmtl data fetch restaurant" in text and "signed agreement" in text
    assert str(tmp_path) not in text
    assert [path.name for path in (tmp_path / "results/figures").iterdir()] == ["mine.png"]


def test_quick_runs_never_replace_a_full_report(mlmtl, make_run, tmp_path):
    full = make_run(SCORES, "results/mine")
    mlmtl("report")
    before = (tmp_path / "results/README.md").read_text()
    full.rename(tmp_path / "elsewhere")
    make_run(SCORES, "results/mine-quick", quick=True)
    make_run(SCORES, "results/quick/mine", quick=True)

    assert mlmtl("report").exit_code == 2
    assert mlmtl("report", "results/quick").exit_code == 0

    assert (tmp_path / "results/README.md").read_text() == before
    assert (tmp_path / "results/figures/mine.png").exists()
    assert "This is a quick report" in (tmp_path / "results/quick/README.md").read_text()


def test_one_run_is_reported_in_its_own_folder(mlmtl, make_run):
    folder = make_run(SCORES, claims=CLAIMS)
    assert mlmtl("report", folder).exit_code == 0
    text = (folder / "README.md").read_text()
    assert "**holds**" in text and "skipped" not in text


def test_nothing_is_removed_and_only_our_own_page_is_replaced(mlmtl, make_run, tmp_path):
    old = make_run(SCORES, "results/old")
    mlmtl("report")
    (tmp_path / "results/figures/theirs.png").touch()
    old.rename(tmp_path / "results/new")
    mlmtl("report")
    assert {path.name for path in (tmp_path / "results/figures").iterdir()} == {
        "old.png",
        "new.png",
        "theirs.png",
    }

    (tmp_path / "results/README.md").write_text("My notes")
    assert mlmtl("report").exit_code == 2
    assert (tmp_path / "results/README.md").read_text() == "My notes"


def published(tmp_path):
    files = [
        tmp_path / "results/README.md",
        *tmp_path.glob("results/figures/*"),
        *tmp_path.glob("results/scores/*/*"),
    ]
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def clone(mlmtl, make_run, tmp_path):
    """A report of two runs, without the runs' own folders."""
    folders = [
        make_run(SCORES, f"results/{name}", claims=CLAIMS, data={"noise": 1})
        for name in ("synthetic", "mine")
    ]
    mlmtl("report")
    for folder in folders:
        shutil.rmtree(folder)
    return published(tmp_path)


def test_the_page_is_rebuilt_from_the_committed_scores_alone(mlmtl, clone, tmp_path):
    (tmp_path / "results/README.md").unlink()
    shutil.rmtree(tmp_path / "results/figures")
    assert mlmtl("report").exit_code == 0
    assert published(tmp_path) == clone


@pytest.mark.parametrize(
    ("trials", "noise", "reason"), [(2, 1, "lacks 2 of the 6"), (3, 2, "data or settings")]
)
def test_a_smaller_or_different_run_replaces_nothing_unasked(
    mlmtl, make_run, clone, tmp_path, trials, noise, reason
):
    scores = {label: {10: [5.0] * trials} for label in SCORES}
    make_run(scores, "results/synthetic", data={"noise": noise})
    assert reason in " ".join(mlmtl("report").stdout.split())
    assert published(tmp_path) == clone
    mlmtl("report", "--replace")
    assert "5.000" in (tmp_path / "results/README.md").read_text()


def test_a_larger_run_replaces_only_its_own_section(mlmtl, make_run, clone, tmp_path):
    make_run({label: {10: [5.0] * 4} for label in SCORES}, "results/mine")
    mlmtl("report")
    changed = {path.name for path, content in published(tmp_path).items() if content != clone[path]}
    assert changed == {"README.md", "mine.png", "manifest.json", "trials.csv.gz"}
    assert "2.133" in (tmp_path / "results/README.md").read_text()


def test_a_section_whose_scores_were_never_kept_stays_on_the_page(mlmtl, make_run, clone, tmp_path):
    shutil.rmtree(tmp_path / "results/scores")
    make_run({"rr": {10: [5.0]}}, "results/other")
    mlmtl("report")
    mlmtl("report")
    text = (tmp_path / "results/README.md").read_text()
    assert text.count("2.133 ±") == 2 and "kept from an earlier report" in line_with(text, "[synthetic](")


def test_a_changed_run_of_a_shipped_spec_is_marked_and_not_counted(mlmtl, tmp_path):
    changes = "trials=3", "sizes=[10]", "methods=[rr, mlmtl-nc]", "title=Mine"
    mlmtl("run", "synthetic", "--jobs", 1, *(f"--set={change}" for change in changes))
    mlmtl("report")
    text = (tmp_path / "results/README.md").read_text()
    assert "not counted" in line_with(text, "[synthetic](")
    assert "trials=3" in line_with(text, "not the spec as written") and "title=" not in text


def test_a_folder_without_runs_is_refused(mlmtl):
    result = mlmtl("report")
    assert result.exit_code == 2 and "mlmtl run" in result.stderr
