"""Generate the example tables beside this file: python data/make_example.py [FOLDER]

The sales are invented. A shop is urban or rural, a product a staple or a treat, and a pair's base sales
and its responses to price and promotion multiply the two, so the true weight tensor has low rank.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

SHOPS = {  # how urban
    "Airport": 1.0, "Central": 0.95, "Harbour": 0.75, "Market": 0.85, "Station": 0.9, "University": 0.8,
    "Farmgate": 0.0, "Hillside": 0.2, "Lakeside": 0.25, "Meadow": 0.05, "Orchard": 0.1, "Village": 0.15,
    "Riverside": 0.85,
}  # fmt: skip
PRODUCTS = {  # how much of a treat, and the usual price
    "bread": (0.05, 2.4), "eggs": (0.1, 2.9), "milk": (0.0, 2.0), "rice": (0.15, 2.2), "tea": (0.4, 3.0),
    "cake": (0.95, 3.6), "chocolate": (1.0, 2.7), "coffee": (0.7, 3.8), "crisps": (0.85, 2.1),
    "juice": (0.6, 2.6),
}  # fmt: skip
NEW_SHOP = "Riverside"
WEEKS = pd.date_range("2025-01-06", periods=13, freq="7D").strftime("%Y-%m-%d")
MONTHS = pd.period_range("2020-01", periods=66, freq="M").strftime("%Y-%m")
GROWTH = {"Airport": 0.14, "Central": 0.05, "Lakeside": 0.08, "Village": -0.02, NEW_SHOP: 0.1}  # a year
PEAKS = {"chocolate": 1, "crisps": 6, "juice": 7, "tea": 12}  # the best month


def monthly_tables(seed: int) -> dict[str, pd.DataFrame]:
    """Five years in which each product has its season, shops grow or shrink, and one opens late."""
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([GROWTH, PEAKS, MONTHS], names=["shop", "product", "month"])
    table = rows.to_frame(index=False)
    month = np.tile(np.arange(len(MONTHS)), len(GROWTH) * len(PEAKS))
    treat, usual_price = np.array(table["product"].map(PRODUCTS).tolist()).T
    table["price"] = (usual_price * 1.03 ** (month / 12) * rng.uniform(0.9, 1.1, len(table))).round(2)
    season = 0.3 * np.cos(2 * np.pi * (month + 1 - table["product"].map(PEAKS)) / 12)
    season += 0.35 * treat * (month % 12 == 11)
    wandering = rng.normal(0, 0.015, (len(GROWTH) * len(PEAKS), len(MONTHS))).cumsum(axis=1).ravel()
    level = np.log(250 + 500 * table["shop"].map(SHOPS)) + table["shop"].map(GROWTH) * month / 12 + wandering
    logs = level + season - 1.2 * np.log(table["price"] / 2.7) + rng.normal(0, 0.04, len(table))
    table["units"] = rng.poisson(np.exp(logs))
    is_open, is_planned = (table["shop"] != NEW_SHOP) | (month >= 52), month >= 60
    return {
        "monthly_sales.csv": table[is_open & ~is_planned],
        "price_plan.csv": table[is_planned].drop(columns="units"),
    }


def trial_tables(seed: int) -> dict[str, pd.DataFrame]:
    """Half of a grid of varieties and sites. Early varieties suit dry sites, and six were never sown."""
    rng, count = np.random.default_rng(seed), 36
    rain = pd.Series(
        [380, 450, 520, 600, 680, 760, 850, 940],
        ["Dunes", "Plain", "Ridge", "Heath", "Vale", "Brook", "Fen", "Coast"],
    )
    days, height = rng.integers(95, 136, count), rng.integers(70, 111, count)
    rust, mildew = rng.random((2, count)) < 0.5
    varieties = pd.DataFrame(
        {
            "variety": [f"V{number:02}" for number in range(1, count + 1)],
            "days_to_ripen": days,
            "height": height,
            "resists": np.array(["lodging", "rust", "mildew", "rust|mildew"])[rust + 2 * mildew],
        }
    )
    wet, late = (rain.to_numpy() - 650) / 200, (days[:, None] - 115) / 12
    own = 0.4 * mildew - 0.02 * (height - 90) + rng.normal(0, 0.15, count)
    grid = 6 + own[:, None] + 0.5 * wet + 0.5 * late * wet + 0.3 * rust[:, None] * (1 + wet)
    rows = pd.MultiIndex.from_product([varieties["variety"], rain.index], names=["variety", "site"])
    table = rows.to_frame(index=False)
    table["yield"] = (grid + rng.normal(0, 0.2, grid.shape)).ravel().round(2)
    is_sown = (rng.random(len(table)) < 0.5) & (table["variety"] <= "V30")
    return {"yields.csv": table[is_sown], "varieties.csv": varieties}


def generate(seed: int = 0) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([SHOPS, PRODUCTS, WEEKS], names=["shop", "product", "date"])
    table = rows.to_frame(index=False)
    urban = table["shop"].map(SHOPS).to_numpy()
    treat, usual_price = np.array(table["product"].map(PRODUCTS).tolist()).T
    table["price"] = (usual_price * rng.uniform(0.75, 1.25, len(table))).round(2)
    promoted = rng.random(len(table)) < 0.25
    table["promotion"] = np.where(promoted, "yes", "no")
    base = 70 + 10 * urban - 25 * treat + 45 * urban * treat
    per_price = -4 - 10 * treat * (1 - urban) - 3 * urban
    per_promotion = 4 + 22 * urban * treat + 6 * (1 - urban) * (1 - treat)
    units = (
        base + per_price * (table["price"] - 2.7) + per_promotion * promoted + rng.normal(0, 3, len(table))
    )
    table["units"] = units.round().astype(int)

    stocked = np.repeat(rng.random(len(SHOPS) * len(PRODUCTS)) > 0.15, len(WEEKS))
    recorded = stocked & (rng.random(len(table)) < 0.7)
    is_new, is_next = table["shop"] == NEW_SHOP, table["date"] == WEEKS[-1]
    weekly = {
        "sales.csv": table[recorded & ~is_new & ~is_next],
        "next_week.csv": table[is_next].drop(columns="units"),
        "new_shop.csv": table[recorded & is_new & table["date"].isin(WEEKS[-3:-1])],
    }
    return weekly | monthly_tables(seed) | trial_tables(seed)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for name, table in generate().items():
        table.to_csv(folder / name, index=False, float_format="%.2f", lineterminator="\n")
