"""What an analyst would use in place of mlmtl. Each takes training rows, new rows and their RealTable."""

import numpy as np
import pandas as pd

from benchmarks.real_tables import RealTable

LEAVES = 7, 31, 63


def targets(rows: pd.DataFrame, table: RealTable) -> np.ndarray:
    column = rows[table.target]
    return (column == "yes" if table.kind == "binary" else column).to_numpy(float)


def _columns(train: pd.DataFrame, new: pd.DataFrame, table: RealTable) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Labels as categories, and a date as its day number, its day of the year and its weekday."""
    both = pd.concat([train, new], ignore_index=True).drop(columns=table.target)
    for name in both.select_dtypes(exclude=["number", "bool"]):
        if name == "date":
            days = pd.to_datetime(both.pop(name)).dt
            both = both.assign(
                date=days.date.map(lambda day: day.toordinal()),
                yearday=days.day_of_year,
                weekday=days.weekday,
            )
        else:
            both[name] = both[name].fillna("(blank)").astype("category")
    return both.iloc[: len(train)], both.iloc[len(train) :]


def _watched(train: pd.DataFrame, table: RealTable) -> np.ndarray:
    """A fifth of the training rows, hidden as the test rows were."""
    unit = table.units(train)
    return (np.random.default_rng(0).permutation(unit.max() + 1) % 5 == 0)[unit]


def lightgbm(train: pd.DataFrame, new: pd.DataFrame, table: RealTable) -> np.ndarray:
    """The best of three tree sizes, each stopped early, and then refitted."""
    import lightgbm as lgb

    (x, asked), y, watched = _columns(train, new, table), targets(train, table), _watched(train, table)
    loss = {"number": "l2", "count": "poisson", "binary": "binary"}[table.kind]
    common = {
        "objective": loss,
        "learning_rate": 0.05,
        "min_data_in_leaf": 10,
        "num_threads": 1,
        "verbose": -1,
    }
    results = {}
    for leaves in LEAVES:
        sides = [lgb.Dataset(x[side], y[side]) for side in (~watched, watched)]
        stop = [lgb.early_stopping(50, verbose=False)]
        grown = lgb.train(common | {"num_leaves": leaves}, sides[0], 2000, sides[1:], callbacks=stop)
        results[leaves, grown.best_iteration] = min(grown.best_score["valid_0"].values())
    leaves, rounds = min(results, key=results.__getitem__)
    return lgb.train(common | {"num_leaves": leaves}, lgb.Dataset(x, y), rounds).predict(asked)


def catboost(train: pd.DataFrame, new: pd.DataFrame, table: RealTable) -> np.ndarray:
    """With its defaults, and the loss that suits the target."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    (x, asked), y = _columns(train, new, table), targets(train, table)
    options = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    options["cat_features"] = list(x.select_dtypes("category"))
    if table.kind == "binary":
        return CatBoostClassifier(**options).fit(x, y).predict_proba(asked, thread_count=1)[:, 1]
    if table.kind == "count":  # it starts from a mean of 1
        return y.mean() * CatBoostRegressor(loss_function="Poisson", **options).fit(x, y / y.mean()).predict(
            asked, thread_count=1
        )
    return CatBoostRegressor(**options).fit(x, y).predict(asked, thread_count=1)


def _mixed_model(levels: np.ndarray, table: RealTable) -> object:
    import gpboost

    likelihood = {"number": "gaussian", "count": "poisson", "binary": "bernoulli_logit"}[table.kind]
    return gpboost.GPModel(group_data=levels, likelihood=likelihood, num_parallel_threads=1)


def _levels_apart(
    train: pd.DataFrame, new: pd.DataFrame, table: RealTable
) -> list[tuple[pd.DataFrame, np.ndarray]]:
    grouping = [*table.tasks.split(), *(name for name in table.labels.split() if train[name].nunique() > 100)]
    return [
        (side.drop(columns=grouping), np.column_stack([side[name].cat.codes for name in grouping]))
        for side in _columns(train, new, table)
    ]


def gpboost(train: pd.DataFrame, new: pd.DataFrame, table: RealTable) -> np.ndarray:
    """Trees beside a random intercept for each task column, stopped early and then refitted."""
    import gpboost as gpb

    (x, levels), (asked, new_levels) = _levels_apart(train, new, table)
    y, watched = targets(train, table), _watched(train, table)
    centre, unit = (y.mean(), y.std()) if table.kind == "number" else (0.0, 1.0)
    y = (y - centre) / unit
    settings = {
        "learning_rate": 0.1,
        "num_leaves": 15,
        "min_data_in_leaf": 10,
        "num_threads": 1,
        "verbose": -1,
    }
    settings["line_search_step_length"] = True
    mixed, rows = _mixed_model(levels[~watched], table), gpb.Dataset(x[~watched], y[~watched])
    mixed.set_prediction_data(group_data_pred=levels[watched])
    valid = gpb.Dataset(x[watched], y[watched], reference=rows)
    first = gpb.train(
        settings, rows, 300, gp_model=mixed, valid_sets=valid, early_stopping_rounds=15, verbose_eval=False
    )
    final = gpb.train(settings, gpb.Dataset(x, y), first.best_iteration, gp_model=_mixed_model(levels, table))
    return centre + unit * final.predict(asked, group_data_pred=new_levels)["response_mean"]


def linear_mixed_model(train: pd.DataFrame, new: pd.DataFrame, table: RealTable) -> np.ndarray:
    """GPBoost's, with linear features and a random intercept for each task column."""
    (x, levels), (asked, new_levels) = _levels_apart(train, new, table)
    columns = [
        pd.get_dummies(side, drop_first=True).assign(constant=1).to_numpy(float) for side in (x, asked)
    ]
    model = _mixed_model(levels, table)
    model.fit(targets(train, table), X=columns[0])
    return model.predict(group_data_pred=new_levels, X_pred=columns[1])["mu"]
