import base64
import hashlib
import html
import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.model.explain import page

FIXTURES = Path(__file__).parents[1] / "fixtures"
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
needs_browser = pytest.mark.skipif(BROWSER is None, reason="there is no Chromium or Chrome on the PATH")

SCRIPT = "</script><script>document.title='ran'</script><!--"
LONG = "The northern regional distribution and retail centre "
SHOPS = [LONG + "one", SCRIPT, "متجر", "Zürich", "Quay", LONG + "two"]
PRICES = {"bread": 2.5, "cake": 7.25, "tea": 4.0, "jam": 5.5}
DRIVER = """
const texts = (row) => [...row.cells].map((cell) => cell.textContent);
const cells = (selector) => [...document.querySelectorAll(selector)].map(texts);
const text = (selector) => document.querySelector(selector).textContent;
function type(selector, words, event = "input") {
  document.querySelector(selector).value = words;
  document.querySelector(selector).dispatchEvent(new Event(event));
}
const seen = {};
%s
document.body.textContent = JSON.stringify(seen);
"""


def driven(steps):
    """What `steps` put into `seen`, in a copy of p.html whose policy lets in only that one further script."""
    script, text = DRIVER % steps, Path("p.html").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = text.replace("script-src ", f"script-src 'sha256-{digest}' ", 1)
    (copy := Path("driven.html").resolve()).write_text(f"{text}<script>{script}</script>", encoding="utf-8")
    options = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={copy.parent / 'profile'}"]
    options += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        [BROWSER, *options, "--dump-dom", copy.as_uri()], capture_output=True, encoding="utf-8", timeout=300
    )
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.DOTALL)[1]))


def written(mlmtl, table, *options):
    Path("folder").mkdir()
    table.to_csv("folder/t.csv", index=False)
    assert mlmtl("fit", Path("folder/t.csv").resolve(), *options, "-o", "m").exit_code == 0
    return page_of(mlmtl, "m")


def page_of(mlmtl, model):
    """The words that need no script, and the data."""
    assert mlmtl("inspect", model, "--html", "p.html").stderr == "Wrote p.html\n"
    text = Path("p.html").read_text(encoding="utf-8")
    body, data = re.search(r'<body>(.*?)<script id="data"[^>]*>(.*?)</script>', text, re.DOTALL).groups()
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split()), json.loads(data)


def predicted(mlmtl, rows, *options):
    rows.to_csv("rows.csv", index=False)
    return pd.read_csv(io.StringIO(mlmtl("predict", "m", "rows.csv", "--interval", 0.9, *options).stdout))


def whole_effects(mlmtl, model, term):
    mlmtl("inspect", model, "--effects", "e.csv")
    return pd.read_csv("e.csv").query("term == @term and feature == '(whole effect)'").set_index("level")


def assert_shown(cells, values):
    """Each number in the cells is its value, rounded to the digits that it shows."""
    numbers = re.findall(r"[-+]?\d+\.?\d*", " ".join(cells).replace(",", ""))
    for number, value in zip(numbers, np.ravel(values), strict=True):
        assert float(number) == pytest.approx(value, abs=0.51 * 10 ** -len(number.partition(".")[2]))


def sales():
    """Quay never sold tea."""
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([SHOPS, PRICES, range(9)], names=["shop", "product", "day"]).to_frame()
    rows = rows.reset_index(drop=True).query("shop != 'Quay' or product != 'tea'")
    rows = rows.assign(
        price=rows["product"].map(PRICES) + (rows.day % 3 - 1) / 4,
        offer=np.where(rows.day % 4 == 1, "yes", "no"),
        day=pd.Timestamp("2024-03-02") + pd.to_timedelta(rows.day, "D"),
    )
    size = rows.shop.map({name: -8 * at for at, name in enumerate(SHOPS)})
    return rows.assign(units=size - 3 * rows.price + 6 * (rows.offer == "yes") + rng.normal(size=len(rows)))


@needs_browser
def test_a_reader_finds_the_figures_of_predict_and_effects(mlmtl):
    table = sales()
    options = "--target", "units", "--tasks", "shop,product", "--method", "effects", "--loss", "squared"
    words, _ = written(mlmtl, table, *options)
    seen = driven("""
        type("#finder input", "tea QUA"); seen.task = cells("#finder tr");
        type("#finder input", "zurich"); seen.level = cells("#finder tr");
        type("#finder input", "<!--"); seen.script = cells("#finder tr")[1][0];
        type("#finder input", "nowhere"); seen.none = text("#finder .status");
        seen.grid = cells(".heat tr");
        Object.assign(seen, { title: document.title, scripts: document.scripts.length });
    """)
    assert "assume offer = no, day = 2024-03-06 and each product’s own usual price" in words
    rows = pd.MultiIndex.from_product([SHOPS, PRICES], names=["shop", "product"]).to_frame(index=False)
    rows = rows.assign(price=rows["product"].map(PRICES), offer="no", day="2024-03-06")
    expected = predicted(mlmtl, rows).set_index(["shop", "product"])[["prediction", "lower", "upper"]]

    _, (name, *figures, mark) = seen["task"]
    assert (name, mark) == ("Quay · teaat price = 4", "no rows")
    assert_shown(figures, expected.loc["Quay", "tea"])

    name, *figures, effect, interval, rank, count = seen["level"][1]
    assert (name, rank, count) == ("Zürich", "4 of 6", "36")
    seen_rows = rows.query("shop != 'Quay' or product != 'tea'").sort_values(["shop", "product"])
    total = predicted(mlmtl, seen_rows, "--sum-by", "shop").set_index("shop").loc["Zürich"]
    assert_shown(figures[:1], total.prediction / 4)
    bounds = np.array(figures[1].split(" to "), dtype=float)  # the order of the rows moves the draws
    np.testing.assert_allclose(bounds, total[["lower", "upper"]] / 4, atol=0.25)
    own = whole_effects(mlmtl, "m", "shop").loc["Zürich"]
    assert_shown([effect, interval], own.estimate + own.std_error * np.array([0, -1.96, 1.96]))

    (_, *products), *lines = seen["grid"]
    assert [line[0] for line in lines] == [name.replace("متجر", "\u2068متجر\u2069") for name in SHOPS]
    for shop, (_, *cells) in zip(SHOPS, lines, strict=True):
        assert_shown(cells, expected.prediction[shop][products])
        assert [cell.endswith("*") for cell in cells] == [
            (shop, each) == ("Quay", "tea") for each in products
        ]

    assert seen["script"] == SCRIPT and seen["scripts"] == 3 and seen["title"].startswith("A model of units")
    assert "Nothing" in seen["none"]


@needs_browser
def test_a_forecast_assumes_values_that_occur_and_has_the_totals_of_predict(mlmtl):
    rng, keys = np.random.default_rng(0), ["shop", "product", "week"]
    table = pd.MultiIndex.from_product([["East", "West"], ["jam", "tea"], range(1, 31)], names=keys)
    table = table.to_frame(index=False)
    table["price"] = table["product"].map(PRICES) * np.where(table.week % 5 == 0, 0.5, 1)  # the last is cut
    table["units"] = 900 / table.price * (1 + (table.shop == "East")) + rng.normal(0, 5, len(table))
    options = "--target", "units", "--tasks", "shop,product", "--time", "week", "--horizon", 3
    words, _ = written(mlmtl, table, *options)
    seen = driven("""
        seen.all = cells("#forecast tr");
        type("#forecast input", "total west"); seen.west = cells("#forecast tr");
        type("#forecast input", "jam");
        const buttons = [...document.querySelectorAll("#forecast button")];
        buttons.find((each) => each.textContent === "West · jam").click();
        Object.assign(seen, { one: cells("#forecast tr"), assumed: text("#forecast .assumed") });
    """)
    assert seen["assumed"] == "This assumes price = 5.5."
    future = table.query("week <= 3").drop(columns="units").assign(week=lambda rows: rows.week + 30)
    for name, expected in {
        "all": predicted(mlmtl, future, "--sum-by", "week"),
        "west": predicted(mlmtl, future, "--sum-by", "shop,week").query("shop == 'West'"),
        "one": predicted(mlmtl, future).query("shop == 'West' and product == 'jam'"),
    }.items():
        assert_shown(np.ravel(seen[name][1:]), expected[["week", "prediction", "lower", "upper"]])
    assert f"For week 31, the total forecast of units is {seen['all'][1][1]}" in words
    assert "highest shop is East" in words and "their average" not in words


def test_the_top_needs_no_script_and_counts_each_row_once(mlmtl):
    table = sales().assign(takings=lambda rows: 2 * rows.units).rename(columns={"price": "<b>price"})
    words, data = written(
        mlmtl, table, "--target", "units,takings", "--tasks", "shop,product", "--method", "rr"
    )
    assert "It learned from 207 rows of t.csv, with day from 2024-03-02 to 2024-03-10." in words
    assert f"where the average is {table.units.mean():.1f}" in words
    assert re.search(f"highest shop is {LONG}one .*? lowest is {LONG}two", words)
    assert "95%" not in words and "<b>price" in words and SCRIPT in data["columns"][0]["names"]
    assert not re.search("seen tasks|held-out|period\\(s\\)|component", words)
    text = Path("p.html").read_text(encoding="utf-8")
    assert text.count("<script") == 2 and "<b>" not in text and not re.search(r"(src|href)=|url\(", text)
    assert b"folder" not in Path("m").read_bytes()


def test_a_share_of_right_answers_stands_beside_that_of_the_usual_answer(mlmtl):
    table = pd.DataFrame({"shop": np.arange(200) % 7, "left": np.where(np.arange(200) % 10, "no", "yes")})
    words, _ = written(mlmtl, table, "--target", "left", "--tasks", "shop", "--method", "task-mean")
    assert "Always answering “no” would be right 90% of the time." in words
    assert not re.search("combination|pairing|feature", words)


def test_a_page_that_would_be_too_large_keeps_the_levels_with_most_rows(mlmtl, monkeypatch):
    level = np.r_[np.arange(400), np.arange(390, 400).repeat(3)]
    table = pd.DataFrame({"shop": [f"{LONG * 4}{each}" for each in level], "y": np.sin(level)})
    words, data = written(mlmtl, table, "--target", "y", "--tasks", "shop", "--method", "task-mean")
    assert len(data["columns"][0]["names"]) == 400 and "this page keeps" not in words
    monkeypatch.setattr(page, "MOST_BYTES", 90_000)
    words, data = page_of(mlmtl, "m")
    names = data["columns"][0]["names"]
    assert Path("p.html").stat().st_size <= 90_000 and set(table.shop[-30:]) < set(names)
    assert f"Of the 400 names in shop, this page keeps the {len(names)} with most rows." in words


def test_several_rows_in_a_period_are_said_to_be_averaged(mlmtl):
    table = pd.DataFrame({"shop": "only", "t": np.arange(40) // 2, "y": np.sin(np.arange(40))})
    options = "--target", "y", "--tasks", "shop", "--time", "t", "--method", "seasonal-naive"
    assert "the chart shows their average" in written(mlmtl, table, *options)[0]


@pytest.mark.parametrize("name", ["models/auto", "models/wide", "models/classes", "format_2/identity"])
def test_a_model_of_an_earlier_format_has_the_page_s_effects_in_its_file(mlmtl, name):
    words, data = page_of(mlmtl, model := FIXTURES / f"{name}.mlmtl")
    shops = data["columns"][0]
    own = whole_effects(mlmtl, model, shops["name"]).groupby("level").estimate.first()[shops["names"]]
    assert_shown(shops["effects"][0]["change"], np.exp(own) if data["areChances"] else own)
    assert "The numbers are averages" in words and ("95%" in words) == name.startswith("format_2")


def test_an_earlier_forecast_is_not_drawn_at_means_of_its_features(mlmtl):
    words, data = page_of(mlmtl, FIXTURES / "format_2" / "forecast_with_features.mlmtl")
    assert data["forecast"] is None and "Fit it again to see its forecasts" in words
    assert page_of(mlmtl, FIXTURES / "format_2" / "forecast.mlmtl")[1]["forecast"]["curves"]
