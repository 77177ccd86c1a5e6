"""Refits of a trained method on holdouts."""

from collections.abc import Sequence
from dataclasses import replace

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Sample
from mlmtl_cli.methods.base import Method
from mlmtl_cli.solvers.additive.hierarchical import Settings
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.tuning import (
    Trained,
)


def refit(method: Method, trained: Trained, data: Sample, context: Context) -> Fit:
    """A rough fit of the trained settings. It starts cold, since the trained weights have seen the rows that
    `data` leaves out; only learned variances are handed on."""
    warm = trained.fit if isinstance(trained.fit.state, Settings) else None
    return method.fit(data, trained.params, replace(context, rough=True), warm)


def trains_on_stats(methods: Sequence[Method], data: Sample, context: Context) -> bool:
    """Whether `methods` fit the statistics of `data` just as they fit its rows."""
    plain = context.likelihood.quadratic and context.intercept and getattr(data, "groups", None) is None
    return plain and not any(method.needs_rows for method in methods)
