"""Multilinear factorization machines (Lu et al. 2017), their Gibbs twin, and the baselines FM and TF."""

from typing import Any

import numpy as np

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Logistic, Squared
from mlmtl_cli.methods.base import Context, Family, Method, Parameter, Params, choice, number, whole
from mlmtl_cli.methods.tuning import Search
from mlmtl_cli.solvers.result import Fit

# The solvers are imported on use: they load numba, which listing the methods does not need.

RANK = 20
RATIO, RUNGS = 3.0, 9  # of the path of λ


def _one_rank(value: Any) -> int:
    ranks = set(value) if isinstance(value, list | tuple) else {value}
    if len(ranks) != 1:
        raise ValueError(f"expected one number, since all views share the rank, not {value!r}")
    return whole()(ranks.pop())


RANKS = {"ranks": Parameter(f"the number of components (default {RANK})", _one_rank, per_mode=True)}
DESCENT = {
    "penalty": Parameter("λ, on the factors", number()),
    **RANKS,
    "tol": Parameter("stop when passes lower the objective by less than this share each", number()),
    "max_iter": Parameter("the most passes", whole()),
}
LINEAR = {"linear_penalty": Parameter("γ, on the linear weights", number())}
PRODUCT = {
    "solver": Parameter("cd (coordinate descent, the default) or adagrad", choice("cd", "adagrad")),
    "intercept": Parameter(
        "add an offset for each level (default: if the table is preprocessed)", choice(True, False)
    ),
}
OBJECTIVE = {
    "objective": Parameter("published (the default) or anchored", choice("published", "anchored")),
    "anchor": Parameter("the anchored objective's pull on task factors and constants", number()),
}


class Descent(Method):
    family = Family.POSTER
    likelihoods = Squared, Logistic
    takes_views = True
    transfers = True
    iterative = False  # the objective has many minima, so every fit sets out from the same start

    def __init__(
        self, name: str, summary: str, parameters: Params, form: str = "published", grouped: bool = False
    ) -> None:
        self.name, self.summary, self.parameters = name, summary, parameters
        self.form, self.grouped = form, grouped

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
        search.line("penalty", [search.params["penalty"] * RATIO**half for half in (-0.5, 0.5)])

    def _first_penalties(self, data: Dataset, params: Params, context: Context) -> dict[str, float]:
        """Where the search sets out: λ on the high side, and the others worth some tens of rows."""
        from mlmtl_cli.solvers.machines.design import design_of

        form, design = params.get("objective", self.form), design_of(data)
        size = 1.0 if _unit_rows(form, context) else max((block.size for block in design.views), default=1.0)
        if context.likelihood.classifies:
            row, spread = 0.03, 2.0
        else:
            row, spread = 1.0, float(np.var(design.y)) or 1.0
        penalty = 90 * row
        if form in ("published", "highest"):  # each task, not each row, has the weight 1
            row *= len(design.tasks) / design.weights.sum()
            penalty = 0.015 * len(design.tasks) * spread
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
        chosen: dict[str, Any] = {name: params.get(name, value) for name, value in penalties.items()}
        objective = Objective(
            form,
            params.get("ranks", RANK),
            grouped=self.grouped,
            logistic=context.likelihood.classifies,
            unit_rows=_unit_rows(form, context),
            intercept=params.get("intercept", context.intercept),
            **chosen,
        )
        limits = {name: params[name] for name in ("tol", "max_iter") if name in params}
        solve = fit_adagrad if params.get("solver") == "adagrad" else fit_descent
        return solve(data, objective, seed=context.seed, **limits)


def _unit_rows(form: str, context: Context) -> bool:
    """Only the published objectives, on rows as they were given, let a view's scale weigh on its penalty."""
    return context.intercept or form in ("anchored", "pairwise")


def _descend_from_above(search: Search) -> None:
    """Lower λ until the error has risen twice. A level error may only mean that the factors are zero."""
    start = search.params["penalty"]
    last_level = 0  # the last rung that was about as good as any before it
    for rung in range(RUNGS):
        error, _ = search.attempt({"penalty": start / RATIO**rung})
        if error <= search.error * 1.003:
            last_level = rung
        elif rung == last_level + 2:
            break
    if search.params["penalty"] != start:
        return
    if last_level:  # a narrow optimum may lie just where the factors come alive
        search.line("penalty", [start / RATIO ** (last_level + half) for half in (-0.5, 0.5)])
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
    likelihoods = Squared, Logistic
    takes_views = True
    transfers = True
    iterative = False

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        from mlmtl_cli.solvers.machines.gibbs import fit_gibbs

        lengths = {name: params[name] for name in ("sweeps", "draws") if name in params}
        logistic = context.likelihood.classifies
        return fit_gibbs(
            data, rank=params.get("ranks", RANK), logistic=logistic, seed=context.seed, **lengths
        )


MULTILINEAR = DESCENT | PRODUCT | OBJECTIVE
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
        "tf", "Tensor factorization: only the interaction of all views at once", DESCENT | PRODUCT, "highest"
    ),
)
