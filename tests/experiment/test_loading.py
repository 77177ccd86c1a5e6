import json
from pathlib import Path

import pytest
import yaml

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.loading import load_spec, spec_from_mapping
from mlmtl_cli.experiment.shipped import shipped_specs
from mlmtl_cli.methods import get_method

BASE = "sizes: [20]\ndata:\n  kind: synthetic\nmethods:\n  - rr\n"  # five lines
BOMB = "title:\n  - &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"  - &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]\n" for level in range(12)
)


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, **options):
        (tmp_path / "s.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_spec(tmp_path / "s.yaml", overrides=overrides, **options)

    return load


def settings(spec):
    return {entry.label: entry.settings(get_method(entry.name)) for entry in spec.methods}


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ("trails: 3", r"s.yaml:6: unknown key 'trails'.*'trials'"),
        ("  - name: mlmtl-c\n    max_itre: 10", r"s.yaml:7: unknown key 'max_itre'.*'max_iter'"),
        ("trials: 1\ntrials: 2", r"s.yaml:7: 'trials' is given twice.*s.yaml:6"),
        ("trials: 1\nTrials: 2", r"s.yaml:7: 'trials' is given twice.*s.yaml:6"),
        ("trials: true", r"s.yaml:6: trials: .*integer"),
        ("trials: 0", r"s.yaml:6: trials: .*greater than 0"),
        ("  - mlmtl-ncc", r"s.yaml:6: .*'mlmtl-nc'"),
        ("  - RR", r"s.yaml:6: .*two are labelled 'rr'"),
        ("  - mlmtl-nc\nranks: [3, 3]", r"s.yaml:7: ranks.*3 modes"),
        ("  - mlmtl-nc\nranks: 0", r"s.yaml:7: ranks.*at least 1"),
        ("penalty: [1, .nan]", r"s.yaml:6: penalty.*'.nan'"),
        ("penalty: 1, 10", r"s.yaml:6: penalty.*brackets"),
        ("metrics: [auc]", r"s.yaml:6: metrics: .*not classes"),
        ("variants:\n  loud:\n    nois: 1", r"s.yaml:8: unknown key 'nois'.*'noise'"),
        ("claims:\n  - says: x\n    ordr: [a, b]", r"s.yaml:8: unknown key 'ordr'.*'order'"),
        ("claims:\n  - says: x\n    order: [rr, maen]", r"s.yaml:7: claims: .*'maen'.*'mean'"),
        ("claims:\n  - {says: x, value: rr, at_most: 1, variant: a}", r"s.yaml:7: claims: .*no variant 'a'"),
        ("sweep:\n  data.nois: [1, 2]", r"s.yaml:7: unknown key 'nois'.*'noise'"),
        ("sweep:\n  data.noise: [1, -2]", r"s.yaml:7: noise: .*not '-2'"),
        ("sweep:\n  ranks: [1, 2]", r"s.yaml:7: sweep: no method here has"),
        ("sweep: {penalty: [1], data.noise: [1]}", r"s.yaml:6: sweep: .*one key"),
        ("figure: {metric: 'mse:seen'}", r"s.yaml:6: figure.metric: .*breakdown"),
        ("convergence: {seconds: 1}", r"s.yaml:6: convergence: rr has no published algorithm"),
        ("quick: {trails: 1}", r"s.yaml:6: unknown key 'trails'"),
        ("\ttrials: 3", r"s.yaml:6: not valid YAML.*spaces"),
        ("seed: !!python/object/apply:os.getpid []", r"s.yaml:6: .*only plain values"),
        ("trials: 2000000", r"s.yaml:6: trials: .*limit of 1,000,000"),
        ("quick: &a {figure: *a}", r"s.yaml:6: .*alias inside itself"),
        pytest.param("title: " + "[" * 5000, r"s.yaml:6: .*20 levels", id="deep"),
        pytest.param(BOMB, r"over 20,000 values", id="aliases"),
        pytest.param("#" * 300_000, r"256 kB", id="long"),
    ],
)
def test_a_wrong_spec_is_named_with_its_line(load, addition, expected):
    with pytest.raises(InputError, match=expected) as caught:
        load(BASE + addition)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_reads_the_same_however_it_is_typed_and_saved(load, encoding):
    clean = load(BASE + "  - {name: mlmtl-c, max_iter: 10}\ntrials: 3\npenalty: [0.001, 1000.0]\nrefit: true")
    typed = (
        "Sizes: '20'\nDATA:\n  Kind: Synthetic\nMethods:\n  - RR\n  - {Name: MLMTL-C, Max-Iter: '10'}\n"
        'Trials: "3"\nPenalty: [1e-3, 1.0e3]\nRefit: Yes\nMetrics: MSE\nclaims:\n'
    )
    assert load(typed.replace("\n", "\r\n").encode(encoding)) == clean
    assert settings(clean)["rr"] == ({}, {"penalty": [0.001, 1000.0]})
    assert yaml.safe_load("a: 1e3") == {"a": "1e3"}


def test_text_stays_as_typed_and_a_table_is_found_beside_the_spec(load, tmp_path):
    spec = load("name: 007\nmethods: rr\ndata: {kind: table, path: t.csv, target: 1e3, tasks: [no, 010]}")
    assert (spec.name, spec.data.target, spec.data.tasks) == ("007", ("1e3",), ("no", "010"))
    assert (spec.data.path, spec.sizes) == (tmp_path / "t.csv", (1,))


def test_a_merge_may_be_overridden(load):
    spec = load(BASE + "  - &a {name: mlmtl-nc, ranks: 2, penalty: 1}\n  - {<<: *a, label: b, Ranks: 4}")
    assert settings(spec)["b"] == ({"ranks": 4, "penalty": 1}, {})


def test_top_level_ranks_and_penalty_reach_only_the_methods_that_they_suit(load):
    entries = "  - mlmtl-nc\n  - {name: mlmtl-nc, label: free, ranks: tune}\n  - mean\n  - latent\n"
    assert settings(load(BASE + entries + "ranks: [2, 3, 4]\npenalty: [1, 2]")) == {
        "rr": ({}, {"penalty": [1, 2]}),
        "mlmtl-nc": ({"ranks": (2, 3, 4)}, {"penalty": [1, 2]}),
        "free": ({}, {"penalty": [1, 2]}),
        "mean": ({}, {}),
        "latent": ({}, {}),
    }


def test_set_reaches_nested_keys_and_wins_over_quick(load):
    text = BASE.replace("[20]", "[5, 10, 20, 40, 80]") + "trials: 9\nquick: {data: {test_rows: 7}}"
    quick = load(text, quick=True)
    assert (quick.trials, quick.sizes, quick.data.test_rows) == (2, (5, 20), 7)
    spec = load(text, "trials=3", "Data.noise=1e-2", "methods.rr.penalty=4", quick=True)
    assert (spec.trials, spec.data.noise, settings(spec)["rr"][0]) == (3, 0.01, {"penalty": 4})
    for wrong, expected in ("trails=3", "--set trails=3.*'trials'"), ("trials", "KEY=VALUE"):
        with pytest.raises(InputError, match=expected):
            load(text, wrong)


@pytest.mark.parametrize("name", shipped_specs())
def test_shipped_specs_load_and_their_resolved_form_loads_again(name):
    path = shipped_specs()[name]
    spec, quick = load_spec(path), load_spec(path, quick=True)
    assert spec.name == Path(path).stem
    assert quick.trials * len(quick.sizes) < spec.trials * len(spec.sizes)
    resolved = json.loads(spec.model_dump_json())
    assert json.loads(spec_from_mapping(resolved).model_dump_json()) == resolved
