"""Every example of the README and the manual, run as it is written unless `follow` says otherwise."""

import ast
import hashlib
import io
import os
import re
import runpy
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
import yaml

from mlmtl_cli.cli import main
from mlmtl_cli.experiment.datasets.catalog import get_entry
from mlmtl_cli.experiment.loading import load_spec

ROOT = Path(__file__).parent.parent
PAGES = {
    path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# The readers' own files and downloads. An example that names one can only have its options checked.
ABSENT = "saved.zip", "sales.parquet", "data/parkinsons/parkinsons_updrs.data"
SMALLER = "--quick", "--set", "trials=1"
ADDED = {"run": (*SMALLER, "--jobs", "1"), "timing": SMALLER, "compare": ("--jobs", "1")}


def blocks(page):
    """The language and the text of each block."""
    return re.findall(r"^ *```(\w*)\n(.*?)```", PAGES[page], re.DOTALL | re.MULTILINE)


def check_options(command, words):
    while isinstance(command, click.Group):
        command, words = command.get_command(None, words[0]), words[1:]
    return command.make_context(command.name, list(words)).params


def check_spec(text):
    """A block may show only some of a spec's keys."""
    rest = {"sizes": [750], "data": {"kind": "synthetic"}, "methods": ["rr", "mlmtl-c", "mlmtl-nc"]}
    Path("block.yaml").write_text(yaml.safe_dump(rest | yaml.safe_load(text)))
    load_spec(Path("block.yaml"))


@pytest.fixture
def follow(mlmtl, tmp_path_factory, monkeypatch):
    """Follow a page from top to bottom. Gives the names that its Python sets, and what each command printed.

    Experiments are run small, and a fit that several pages show is made once.
    """
    fits = tmp_path_factory.getbasetemp()
    fits = fits.parent if "PYTEST_XDIST_WORKER" in os.environ else fits
    monkeypatch.setenv("MLMTL_DATA", "data")
    Path("data/parkinsons").mkdir(parents=True)
    for path in (ROOT / "data").glob("*.csv"):
        shutil.copy(path, "data")

    def run(words):
        result = mlmtl(*words, *ADDED.get(words[0], ()))
        assert result.exit_code == 0, (words, result.stderr)
        return result.stdout

    def fit(words):
        kept = fits / hashlib.sha256(shlex.join(words).encode()).hexdigest()
        if not kept.exists():
            run(words)
            Path(words[words.index("-o") + 1]).replace(kept)
        shutil.copy(kept, words[words.index("-o") + 1])

    def shell(program, *words):
        if program == "make":
            assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
        elif program == "dask":
            check_options(import_module(f"distributed.cli.dask_{words[0]}").main, words[1:])
        elif program != "mlmtl":
            assert (program, *words) == ("pip", "install", ".")  # .ci/run installs the package
        elif words[:2] == ("data", "fetch") or {"--scheduler", *ABSENT} & set(words):
            for name in set(ABSENT) & set(words):
                Path(name).touch()
            options = check_options(main, words)
            if words[0] == "data":
                get_entry(options["name"])
        else:
            return fit(words) if words[0] == "fit" else run(words)
        return None

    def page(name):
        names, printed = {}, []
        for language, text in blocks(name):
            if language == "yaml":
                check_spec(text)
            elif language != "python":
                for line in text.splitlines():
                    printed.append(shell(*shlex.split(line.removesuffix("&"), comments=True)))
            elif "SLURMCluster" in text:
                (call,) = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.List))
                shell(*(word.value if isinstance(word, ast.Constant) else "" for word in call.elts))
            elif file := re.match(r"# (\w+\.py)\n", text):
                Path(file[1]).write_text(text)
            else:
                exec(text, names)
        return names, printed

    return page


def test_the_readme_and_the_tutorial(follow):
    in_python = follow("README.md")[0]["forecast"]
    follow("tutorial.md")

    forecast, extended = pd.read_csv("forecast.csv"), pd.read_csv("extended.csv")
    assert set(forecast.task_status) == {"seen", "new_combination", "new_level"}
    assert ((forecast.lower < forecast.prediction) & (forecast.prediction < forecast.upper)).all()
    assert "new_level" not in set(extended.task_status)
    old = extended["shop"] != "Riverside"
    np.testing.assert_allclose(extended.prediction[old], in_python[old], rtol=1e-6)
    assert "What each feature does to units" in Path("sales.html").read_text(encoding="utf-8")
    assert (pd.read_csv("weights.csv").price < 0).all()


def test_the_forecasting_page(follow):
    names, _ = follow("forecasting.md")

    next_year = pd.read_csv("next_year.csv")
    assert (len(next_year), set(next_year.month.str[:4])) == (5 * 4 * 12, {"2025"})
    np.testing.assert_allclose(names["ahead"].prediction, next_year.prediction, rtol=1e-6)
    juice = next_year.query("shop == 'Riverside' and product == 'juice'").prediction.to_numpy()
    assert juice[6] > 1.5 * juice[0]
    price = pd.read_csv("effects.csv").query("term == 'overall' and feature == 'price'").estimate.item()
    assert round(100 * np.expm1(price)) in (-34, -35, -36)
    assert Path("forecast.png").stat().st_size


def test_the_explaining_page(follow):
    _, printed = follow("explaining.md")

    assert "The model " in printed[-1]
    cut = pd.read_csv("cut.csv")
    assert list(cut["product"]) == sorted(set(pd.read_csv("data/next_week.csv")["product"]))
    assert ((cut.lower > 0) & (cut.lower < cut.change) & (cut.change < cut.upper)).all()
    page = (ROOT / "docs" / "explaining.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name in [*cut.columns[1:], *pd.read_csv("effects.csv")])


def test_the_page_on_totals(follow, capsys):
    follow("intervals.md")

    order = pd.read_csv("orders.csv").query("shop == 'Airport' and product == 'chocolate'")
    stated = re.search(
        r"sell about ([\d,]+) units of chocolate, and needs about ([\d,]+)", PAGES["intervals.md"]
    )
    np.testing.assert_allclose(
        order[["prediction", "quantile_0.95"]].to_numpy()[0],
        [int(each.replace(",", "")) for each in stated.groups()],
        rtol=0.03,
    )
    assert {"country", "town"} <= set(capsys.readouterr().out.split())


def test_the_page_on_untried_combinations(follow):
    follow("untried.md")

    batch, tried = pd.read_csv("next_trials.csv"), pd.read_csv("data/yields.csv")
    assert len(batch.drop_duplicates(["variety", "site"])) == 8
    assert batch.merge(tried, on=["variety", "site"]).empty


def test_the_page_on_views(follow):
    rng = np.random.default_rng(0)
    liked = rng.random(120) < 0.5
    reviews = pd.DataFrame(
        {
            "shop": rng.choice(["north", "south"], 120),
            "user_id": rng.integers(10, size=120),
            "title": rng.choice(["my visit", "our lunch"], 120),
            "review": np.where(liked, "very good food", "rather cold food"),
            "stars": 1 + 3 * liked + rng.integers(2, size=120),
        }
    )
    reviews.to_csv("reviews.csv", index=False)
    reviews.drop(columns="stars").to_csv("new_reviews.csv", index=False)

    _, printed = follow("multiview.md")

    np.testing.assert_array_equal(pd.read_csv(io.StringIO(printed[-1])).prediction > 3, liked)


def test_the_page_on_reproducing(follow):
    shutil.copytree(ROOT / "results/scores/restaurant", "results/scores/restaurant")
    follow("reproducing.md")

    assert set(pd.read_csv("results/noise/trials.csv")["data.noise"]) == {0.1, 0.3, 1}


FOLLOWED = "README tutorial forecasting explaining intervals untried multiview reproducing"


@pytest.mark.parametrize(
    "page", sorted(page for page in PAGES if blocks(page) and Path(page).stem not in FOLLOWED.split())
)
def test_the_examples_of_any_other_page_run(follow, page):
    follow(page)


def test_the_example_tables_are_those_of_their_generator():
    for name, table in runpy.run_path(ROOT / "data" / "make_example.py")["generate"]().items():
        pd.testing.assert_frame_equal(pd.read_csv(ROOT / "data" / name), table.reset_index(drop=True))


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data/README.md"]:
        text = page.read_text(encoding="utf-8")
        for name, anchor in re.findall(r'(?:]\(|src=")(?!http)([^)"#\s]*)#?([^)"\s]*)[)"]', text):
            path = page.parent / name if name else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append((page.name, name, anchor))
    assert not broken


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_help_gives_each_summary_whole_at_80_columns():
    for group in main, main.get_command(None, "data"):
        context = click.Context(group, terminal_width=78)  # what click makes of 80 columns
        shown = " ".join(group.get_help(context).split())
        for name in group.list_commands(context):
            summary = group.get_command(context, name).help.split("\n\n")[0]
            assert f"{name} {' '.join(summary.split())}" in shown
