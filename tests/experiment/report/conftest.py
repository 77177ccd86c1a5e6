import json

import pandas as pd
import pytest


@pytest.fixture
def make_run(tmp_path):
    """Write a run's folder from {label: {size: [score of each trial]}}; a score of None is a failed trial."""

    def make(scores, folder="run", *, metric="mse", quick=False, families=None, variants=("",), **spec):
        rows = [
            {
                "variant": variant,
                "size": size,
                "trial": trial,
                "method": label.split()[0],
                "label": label,
                metric: score,
                "converged": True,
                "error": "diverged" if score is None else "",
            }
            for variant in variants
            for label, by_size in scores.items()
            for size, trials in by_size.items()
            for trial, score in enumerate(trials)
        ]
        path = tmp_path / folder
        path.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_csv(path / "trials.csv", index=False)
        manifest = {
            "format": 1,
            "spec": {"name": path.name, "metrics": [metric], **spec},
            "families": dict.fromkeys(scores, "paper") | (families or {}),
            "size_label": "Training rows, m",
            "quick": quick,
        }
        (path / "manifest.json").write_text(json.dumps(manifest))
        return path

    return make
