"""Small panels with a known truth."""

import numpy as np
import pandas as pd

from mlmtl_cli import MultilinearRegressor

TASKS = ["shop", "product"]


def grid(times, shops=4, products=3):
    """`step` numbers the times; `s` and `p` number the levels."""
    rows = pd.MultiIndex.from_product(
        [range(shops), range(products), range(len(times))], names=["s", "p", "step"]
    )
    frame = rows.to_frame(index=False)
    return frame.assign(
        shop="s" + frame.s.astype(str), product="p" + frame.p.astype(str), time=np.asarray(times)[frame.step]
    )


def months(count):
    return pd.date_range("2015-01-01", periods=count, freq="MS")


def seasonal_sales(count=60, shops=4, products=3, noise=0.05, seed=0):
    """Shops differ tenfold in size, and each product has its own season."""
    frame = grid(months(count), shops, products)
    season = 0.4 * np.sin(2 * np.pi * (frame.step / 12 + frame.p / products))
    frame["truth"] = (
        50 * 10 ** (frame.s / max(shops - 1, 1)) * (1 + frame.p / 2) * np.exp(season + 0.005 * frame.step)
    )
    return frame.assign(y=frame.truth * (1 + np.random.default_rng(seed).normal(0, noise, len(frame))))


def split(frame, horizon):
    is_past = frame.step <= frame.step.max() - horizon
    return frame[is_past], frame[~is_past]


def fit(frame, *features, target="y", **options):
    options = {"tasks": TASKS, "time": "time"} | options
    return MultilinearRegressor(**options).fit(frame[[*TASKS, "time", *features]], frame[target])


def relative_error(model, frame):
    return np.sqrt(np.mean((model.predict(frame) / frame.truth - 1) ** 2))


def rmse(model, frame):
    return np.sqrt(np.mean((model.predict(frame) - frame.truth) ** 2))


def covered(model, frame):
    lower, upper = model.predict_interval(frame)
    return pd.Series((lower <= frame.y) & (frame.y <= upper))
