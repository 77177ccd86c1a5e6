import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import FitError, InputError
from mlmtl_cli.methods import get_method
from mlmtl_cli.model import file as model_file
from mlmtl_cli.model.file import load_model, save_model
from mlmtl_cli.model.fitted import SOME_THAT_TRANSFER

MODELS = Path(__file__).parents[1] / "fixtures" / "models"
TUCKER = MODELS / "mlmtl-nc.mlmtl"


def rewritten(path, header=None, arrays=None):
    with zipfile.ZipFile(TUCKER) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            content = source.read(name)
            if name == "model.json" and header:
                content = json.dumps(header(json.loads(content)))
            elif name != "model.json" and arrays:
                np.save(buffer := io.BytesIO(), arrays(np.load(io.BytesIO(content))))
                content = buffer.getvalue()
            copy.writestr(name, content)
    return path


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.mlmtl")), ids=lambda path: path.stem)
def test_format_1_models_still_predict_the_same(mlmtl, path):
    expected = pd.read_csv(path.with_suffix(".csv"))
    result = mlmtl(
        "predict", path, MODELS / "rows.csv", *([] if "probability" in expected else ["--interval", 0.8])
    )
    written = pd.read_csv(io.StringIO(result.stdout)).drop(columns="caution")
    pd.testing.assert_frame_equal(written, expected, rtol=1e-6)
    assert json.loads(mlmtl("inspect", path, "--json").stdout)["method"] in mlmtl("inspect", path).stdout


def test_saving_what_was_loaded_is_stable(tmp_path):
    save_model(load_model(TUCKER), tmp_path / "a")
    save_model(load_model(tmp_path / "a"), tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_cut_or_flipped_file_is_refused_or_unharmed(tmp_path):
    original, path = TUCKER.read_bytes(), tmp_path / "m"
    save_model(load_model(TUCKER), path)
    expected = path.read_bytes()
    for place in range(50, len(original), len(original) // 150):
        path.write_bytes(original[:place])
        with pytest.raises(InputError, match="damaged"):
            load_model(path)
        path.write_bytes(original[:place] + bytes([original[place] ^ 16]) + original[place + 1 :])
        try:
            save_model(load_model(path), path)
        except InputError:
            continue
        assert path.read_bytes() == expected  # the byte was one that zip readers ignore


def test_foreign_files_are_named_as_such(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    (tmp_path / "empty").touch()
    other = rewritten(tmp_path / "other", header=lambda header: {"layers": 3})
    for path in tmp_path / "arrays.npz", tmp_path / "empty", other, MODELS / "rows.csv":
        with pytest.raises(InputError, match="not an mlmtl model"):
            load_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": lambda header: header | {"mlmtl_model_format": 99}}, "format 99.*Upgrade"),
        ({"header": lambda header: header | {"predictor": {"kind": "new", "fields": {}}}}, "'new'.*Upgrade"),
        ({"header": lambda header: header | {"encoder": {}}}, "damaged"),
        ({"arrays": lambda array: array.astype(object)}, "damaged"),
        ({"arrays": lambda array: array[:1]}, "damaged"),
    ],
)
def test_newer_and_inconsistent_files_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load_model(rewritten(tmp_path / "m", **change))


def test_an_oversized_model_is_neither_read_nor_written(tmp_path, monkeypatch):
    model = load_model(TUCKER)
    monkeypatch.setattr(model_file, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="limit"):
        load_model(TUCKER)
    with pytest.raises(InputError, match="limit"):
        save_model(model, tmp_path / "m")


def test_a_diverged_model_is_not_saved(tmp_path):
    model = load_model(TUCKER)
    broken = replace(model.predictor, features=model.predictor.features * np.nan)
    with pytest.raises(FitError, match="diverged"):
        save_model(replace(model, predictor=broken), tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_the_methods_that_predict_recommends_do_transfer():
    assert all(get_method(name).transfers for name in SOME_THAT_TRANSFER)


def test_an_array_that_was_cut_short_is_refused(tmp_path):
    save_model(load_model(TUCKER), tmp_path / "whole.mlmtl")
    with zipfile.ZipFile(tmp_path / "whole.mlmtl") as source:
        parts = {name: source.read(name) for name in source.namelist()}
    for cut in parts.keys() - {"model.json"}:
        if not (array := np.load(io.BytesIO(parts[cut]))).size:
            continue
        np.save(buffer := io.BytesIO(), array[:-1])
        with zipfile.ZipFile(tmp_path / "cut.mlmtl", "w") as copy:
            for name, content in (parts | {cut: buffer.getvalue()}).items():
                copy.writestr(name, content)
        with pytest.raises(InputError, match="damaged"):
            load_model(tmp_path / "cut.mlmtl")
