"""Multilinear factorization machines (Lu et al. 2017), their Gibbs twin, and the baselines FM and TF."""

from typing import Any

import numpy as np

from mlmtl_cli.dataset import Dataset
from mlmtl_cli.methods.base import Context, Family, Method, Parameter, Params, choice, number, whole
from mlmtl_cli.methods.tuning import Search

# The solvers are imported on use: they load numba, which listing the methods does not need.
from mlmtl_cli.solvers.machines.start import K
from mlmtl_cli.solvers.result import Fit

RANK = 20
RATIO, RUNGS = 3.0, 9  # of the path of λ
TUNED_TOL, ROUGH_PASSES = 5e-3, 20


def _one_rank(value: Any) -> int:
    ranks = set(value) if isinstance(value, list | tuple) else {value}
    if len(ranks) != 1:
        raise ValueError(f"expected one number, since all views share the rank, not {value!r}")
    return whole()(ranks.pop())


RANKS = {"ranks": Parameter(f"the number of components (default {RANK})", _one_rank)}
DESCENT = {
    "penalty": Parameter("λ, on the factors", number()),
    **RANKS,
    "tol": Parameter("stop when a pass lowers the objective by less than this share", number()),
    "max_iter": Parameter("the most passes", whole()),
}
LINEAR = {"linear_penalty": Parameter("γ, on the linear weights", number())}
SOLVER = {"solver": Parameter("cd (coordinate descent, the default) or adagrad", choice("cd", "adagrad"))}
OBJECTIVE = {
    "objective": Parameter("published (the default) or anchored", choice("published", "anchored")),
    "anchor": Parameter("the anchored objective's pull on task factors and constants", number()),
}


class Descent(Method):
    family = Family.POSTER
    losses = ("squared", "logistic")
    takes_views = True
    transfers = True

    def __init__(
        self, name: str, summary: str, parameters: Params, form: str = "published", grouped: bool = False
    ) -> None:
        self.name, self.summary, self.parameters, self.form, self.grouped = (
            name,
            summary,
            parameters,
            form,
            grouped,
        )

    def search(self, search: Search) -> None:
        start = self._first_penalties(search.data, search.params, search.context)
        search.default(**start)
        if start.keys() <= search.fixed.keys():
            return
        if search.is_open("penalty"):
            _descend_from_above(search)
        else:
            search.ladder("penalty", RATIO)
        for name in "anchor", "linear_penalty":
            if name in start:
                search.ladder(name, 6.0, patience=1, low=start[name] / 2000)
        search.ladder("penalty", RATIO**0.5, patience=1, low=search.params["penalty"] / RATIO)

    def _first_penalties(self, data: Dataset, params: Params, context: Context) -> dict[str, float]:
        """Where the search sets out: λ on the high side, and the others worth some tens of rows."""
        from mlmtl_cli.solvers.machines.design import design_of

        form, design = params.get("objective", self.form), design_of(data)
        scaled = context.intercept or form == "anchored"
        size = 1.0 if scaled else max((block.size for block in design.views), default=1.0)
        if context.loss == "logistic":
            row, spread = K.get("lr", 0.03), K.get("ls", 0.2)
        else:
            row, spread = 1.0, float(np.var(design.y)) or 1.0
        penalty = 90 * row
        if form in ("published", "highest"):  # each task, not each row, has the weight 1
            row *= len(design.tasks) / design.weights.sum()
            penalty = K.get("p0", 0.015) * len(design.tasks) * spread
        start = {"penalty": float(penalty)}
        if "linear_penalty" in self.parameters:
            start["linear_penalty"] = float(
                (3 if form == "pairwise" else 18) * row * size ** (1 - self.grouped / 2)
            )
        return start | {"anchor": 300 * row} if form == "anchored" else start

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        from mlmtl_cli.solvers.machines.adagrad import fit_adagrad
        from mlmtl_cli.solvers.machines.descent import fit_descent
        from mlmtl_cli.solvers.machines.start import Objective

        penalties = self._first_penalties(data, params, context)
        form = params.get("objective", self.form)
        objective = Objective(
            form,
            params.get("ranks", RANK),
            grouped=self.grouped,
            logistic=context.loss == "logistic",
            unit_rows=context.intercept or form == "anchored",
            **{name: params.get(name, value) for name, value in penalties.items()},
        )
        limits = {name: params[name] for name in ("tol", "max_iter") if name in params}
        if params.get("solver") == "adagrad":
            return fit_adagrad(data, objective, seed=context.seed, **limits)
        # A tuned fit stops where its validated fits did: further passes cost much and predict no better.
        if context.rough:
            limits = {"tol": K.get("tol", TUNED_TOL), "max_iter": K.get("mi", ROUGH_PASSES)} | limits
        elif warm is not None:
            limits = {"tol": K.get("tol", TUNED_TOL)} | limits
        fit = fit_descent(data, objective, seed=context.seed, warm=warm.state if warm else None, **limits)
        K.setdefault("log", []).append(({n: params[n] for n in penalties}, fit))
        return fit


def _descend_from_above(search: Search) -> None:
    """Lower λ until the error rises. An error that stays level only means that the factors are still zero."""
    start, fits = search.params["penalty"], search.fits
    for rung in range(RUNGS):
        error, fits = search.attempt({"penalty": start / RATIO**rung}, fits)
        if error > search.error * 1.003:
            break
    if search.params["penalty"] == start:
        search.line("penalty", (start * RATIO**rung for rung in range(1, RUNGS)), patience=1)


class Sampler(Method):
    name = "mfm-bayes"
    summary = "mfm-f as a hierarchical model, averaged over Gibbs draws; nothing to tune"
    family = Family.OURS
    parameters = RANKS | {
        "sweeps": Parameter("Gibbs sweeps, of which the first fifth is dropped (default 100)", whole()),
        "draws": Parameter("the most draws to keep (default 40); fewer if they would pass 500 MB", whole()),
    }
    losses = ("squared", "logistic")
    takes_views = True
    transfers = True
    iterative = False

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        from mlmtl_cli.solvers.machines.gibbs import fit_gibbs

        lengths = {name: params[name] for name in ("sweeps", "draws") if name in params}
        logistic = context.loss == "logistic"
        return fit_gibbs(
            data, rank=params.get("ranks", RANK), logistic=logistic, seed=context.seed, **lengths
        )


MULTILINEAR = DESCENT | SOLVER | OBJECTIVE
METHODS = (
    Descent(
        "mfm-t", "Multilinear factorization machine: every order of interaction between views", MULTILINEAR
    ),
    Descent("mfm-f", "mfm-t plus a linear model for each task", MULTILINEAR | LINEAR),
    Descent(
        "mfm-f-s", "mfm-f whose linear models select features jointly", MULTILINEAR | LINEAR, grouped=True
    ),
    Sampler(),
    Descent(
        "fm", "Factorization machine: all pairs of features and task levels", DESCENT | LINEAR, "pairwise"
    ),
    Descent(
        "tf", "Tensor factorization: only the interaction of all views at once", DESCENT | SOLVER, "highest"
    ),
)
