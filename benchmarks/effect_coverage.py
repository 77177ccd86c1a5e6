"""How often the 95% intervals of effects and what-ifs hold the truth. See docs/explaining.md."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import print_table
from mlmtl_cli import MultilinearClassifier, MultilinearRegressor

SEEDS = range(10_000, 10_500)  # nothing was developed on these
KINDS = "normal", "count", "yes or no"
MEANS = {"normal": lambda scores: scores, "count": np.exp, "yes or no": expit}
FEATURES = "price", "display", "trained"


@dataclass(frozen=True)
class Shops:
    """Shops crossed with items. `price` and `display` go with the levels' own effects, `trained` is given by
    shop, and in half of the tables each shop has its own response to price."""

    kind: str
    rows: pd.DataFrame
    levels: np.ndarray  # what each row's shop and item add to its score
    slopes: dict[str, float]
    own_slopes: np.ndarray
    noise: np.ndarray  # grows with price, and differs by item

    @classmethod
    def drawn(cls, kind: str, rng: np.random.Generator) -> "Shops":
        shops, items, count = rng.integers(12, 50), rng.integers(5, 16), rng.integers(250, 600)
        shop, item = rng.integers(shops, size=count), rng.integers(items, size=count)
        of_shop, of_item, price = rng.normal(size=shops), rng.normal(size=items), rng.normal(size=count)
        usual = (0.7 * of_item + 0.7 * rng.normal(size=items))[item] + 0.4 * of_shop[shop]
        rows = pd.DataFrame({"shop": shop, "item": item, "price": usual + price})
        rows["display"] = 1 * (rng.random(count) < expit(of_shop[shop] - 0.5))
        rows["trained"] = (rng.permutation(shops) % 2)[shop]
        size = 0.5 if kind == "count" else 1.0
        spreads = size * rng.uniform(0.4, 1.2, 2)
        return cls(
            kind,
            rows,
            (kind == "count") + spreads[0] * of_shop[shop] + spreads[1] * of_item[item],
            dict(zip(FEATURES, size * rng.uniform([-0.8, 0, 0], [0, 1, 1]), strict=True)),
            size * rng.choice([0, 0.2]) * rng.normal(size=shops)[shop],
            np.exp(0.3 * price + 0.3 * rng.normal(size=items)[item]),
        )

    def expected(self, **changed: object) -> pd.Series:
        rows = self.rows.assign(**changed)
        scores = self.levels + self.own_slopes * rows.price + rows[list(FEATURES)] @ pd.Series(self.slopes)
        return MEANS[self.kind](scores)

    def targets(self, rng: np.random.Generator) -> pd.Series:
        means = self.expected()
        if self.kind == "normal":
            return means + self.noise * rng.normal(size=len(means))
        if self.kind == "count":
            shape = 6 / self.noise**2
            return pd.Series(rng.poisson(means * rng.gamma(shape, 1 / shape)))
        return pd.Series(np.where(rng.random(len(means)) < means, "yes", "no"))

    def effect(self, feature: str, link: str) -> float:
        """A model of counts may choose effects that add up. The truth is then the mean slope."""
        if self.kind != "count" or link == "log":
            return self.slopes[feature]
        if feature == "price":
            return (self.expected() * (self.slopes[feature] + self.own_slopes)).mean()
        return (self.expected(**{feature: 1}) - self.expected(**{feature: 0})).mean()


def fitted(kind: str, seed: int) -> tuple[Shops, MultilinearClassifier | MultilinearRegressor]:
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    table = Shops.drawn(kind, rng)
    estimator = MultilinearClassifier if kind == "yes or no" else MultilinearRegressor
    return table, estimator(["shop", "item"], intervals=False).fit(table.rows, table.targets(rng))


def intervals(
    table: Shops, model: MultilinearClassifier | MultilinearRegressor
) -> Iterator[tuple[str, str, float, float, float]]:
    """What was asked, of which feature, the bounds and the truth."""
    rows = table.rows
    overall = model.effects_.query("term == 'overall'").set_index("feature")
    for feature in FEATURES:
        estimate, reach = overall.estimate[feature], 1.96 * overall.std_error[feature]
        truth = table.effect(feature, model.model_.likelihood.link_name)
        yield "effect", feature, estimate - reach, estimate + reach, truth
    cheaper = table.expected(price=rows.price - 0.5) - table.expected()
    found = model.what_if(rows, {"price": "-0.5"}).iloc[0]
    yield "what-if", "price", found.lower, found.upper, cheaper.mean()
    for feature in FEATURES[1:]:
        found = model.what_if(rows, {feature: 1}, {feature: 0}).iloc[0]
        truth = (table.expected(**{feature: 1}) - table.expected(**{feature: 0})).mean()
        yield "what-if", feature, found.lower, found.upper, truth
    found = model.what_if(rows, {"price": "-0.5"}, by="shop").iloc[0]
    yield "what-if", "price in one shop", found.lower, found.upper, cheaper[rows.shop == found.shop].mean()


def report(found: Iterable[tuple[str, str, str, float, float, float]]) -> None:
    frame = pd.DataFrame(found, columns=["kind", "asked", "feature", "lower", "upper", "truth"])
    frame["held"] = frame.truth.between(frame.lower, frame.upper)
    frame = pd.concat([frame.assign(feature="all kinds"), frame]).sort_values("asked", kind="stable")
    shares = frame.pivot_table("held", ["asked", "feature"], "kind", sort=False)
    print_table(
        "95% intervals that hold the truth",
        ["Interval", *shares],
        ([" of ".join(name), *map("{:.1%}".format, row)] for name, row in shares.iterrows()),
    )


def main() -> None:
    report((kind, *each) for kind in KINDS for seed in SEEDS for each in intervals(*fitted(kind, seed)))
