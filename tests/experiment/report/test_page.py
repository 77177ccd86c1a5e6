import pytest

from mlmtl_cli.experiment.report import page

SCORES = {"mlmtl-nc": {10: [1.0, 1.1]}, "rr": {10: [2.0, 2.2]}}
CLAIMS = [
    {"says": "Sharing helps | a lot", "order": ["mlmtl-nc", "rr"]},
    {"says": "Ridge wins", "order": ["rr", "mlmtl-nc"]},
]


@pytest.fixture(autouse=True)
def _blank_figures(monkeypatch):
    monkeypatch.setattr(page, "draw_figure", lambda results, summary, path: path.touch())


def line_with(text, words):
    return next(line for line in text.splitlines() if words in line)


def test_the_page_has_figures_verdicts_and_skipped_specs(mlmtl, make_run, tmp_path):
    make_run(SCORES, "results/mine", claims=CLAIMS, note="A stand-in.")
    make_run(SCORES, "results/synthetic-quick", name="synthetic", quick=True)

    result = mlmtl("report")

    assert result.exit_code == 0 and "Quick runs left out: synthetic-quick" in result.stdout
    text = (tmp_path / "results/README.md").read_text()
    assert line_with(text, r"Sharing helps \| a lot").endswith("**holds** |")
    assert line_with(text, "Ridge wins").endswith("**does not hold** |")
    assert "A stand-in." in line_with(text, "[mine]")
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


def test_only_our_own_files_are_replaced_or_removed(mlmtl, make_run, tmp_path):
    old = make_run(SCORES, "results/old")
    mlmtl("report")
    (tmp_path / "results/figures/theirs.png").touch()
    old.rename(tmp_path / "results/new")
    mlmtl("report")
    assert {path.name for path in (tmp_path / "results/figures").iterdir()} == {"new.png", "theirs.png"}

    (tmp_path / "results/README.md").write_text("My notes")
    assert mlmtl("report").exit_code == 2
    assert (tmp_path / "results/README.md").read_text() == "My notes"


def test_a_folder_without_runs_is_refused(mlmtl):
    result = mlmtl("report")
    assert result.exit_code == 2 and "mlmtl run" in result.stderr
