"""Downloads come from a server on loopback: every address in the catalog is replaced by one of its own."""

import re
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.experiment.datasets import catalog, fetching
from mlmtl_cli.experiment.datasets.catalog import CATALOG
from mlmtl_cli.experiment.datasets.loaders import digest, is_like, sketch
from mlmtl_cli.experiment.datasets.sources.base import MissingDataError

RECORDINGS = "subject#,age\n1,70\n2,65\n"


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    root, requests, faults = tmp_path / "served", [], []
    monkeypatch.setattr(fetching, "PAUSES", (0, 0))
    root.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not faults:
                super().do_GET()
            elif (status := faults.pop(0)) == "cut short":
                self.send_response(200)
                self.send_header("Content-Length", "1000")
                self.end_headers()
            else:
                self.send_error(status)

        def log_request(self, *_):
            requests.append(self.path)

        def log_message(self, *_):
            pass

    def publish(name, files):
        with zipfile.ZipFile(root / f"{name}.zip", "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        return root / f"{name}.zip"

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as http:
        for name, entry in CATALOG.items():
            url = entry.url and f"http://127.0.0.1:{http.server_port}/{name}.zip"
            monkeypatch.setitem(CATALOG, name, replace(entry, url=url))
        monkeypatch.delenv("MLMTL_OFFLINE", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=http.serve_forever, args=(0.005,), daemon=True).start()
        yield SimpleNamespace(publish=publish, requests=requests, root=root, faults=faults)
        http.shutdown()


@pytest.fixture
def small_parkinsons(server, monkeypatch):
    """A two-row table, published and expected in place of the real one."""
    expected = digest({"recordings": pd.DataFrame({"subject#": [1, 2], "age": [70, 65]})})
    monkeypatch.setitem(CATALOG, "parkinsons", replace(CATALOG["parkinsons"], digest=expected))
    return server.publish("parkinsons", {"parkinsons_updrs.data": RECORDINGS})


def restaurant_as_published(folder):
    texts = {path.name: path.read_text("utf-8") for path in folder.glob("*.csv") if "paper" not in path.name}
    texts["geoplaces2.csv"] = texts["geoplaces2.csv"].replace("\ufffd", "é")
    return {name: text.replace("\n", "\r\n").encode("latin-1", "replace") for name, text in texts.items()}


def mfeat_as_published(folder):
    files = {}
    for path in folder.glob("mfeat-*.csv"):
        rows = [line.split(",")[:-1] for line in path.read_text().splitlines()[1:]]
        if path.stem == "mfeat-mor":  # with more digits than the CSV form keeps
            rows = [[f"{float(cell) * (1 + 2e-6):.8f}" for cell in row] for row in rows]
        if path.stem == "mfeat-kar":
            rows[161][38], rows[575][41], rows[1952][36] = "0.00001824", "-0.00003056", "-0.00002456"
        files[path.stem] = "".join("  " + "  ".join(row) + "\n" for row in rows)
    return files


def movielens_as_published(folder):
    return {f"ml-latest-small/{path.name}": path.read_text("utf-8") for path in folder.iterdir()}


def parkinsons_as_published(folder):
    return {path.name: path.read_bytes().replace(b"\n", b"\r\n") for path in folder.glob("parkinsons*")}


@pytest.mark.parametrize(
    ("name", "as_published"),
    [
        ("restaurant", restaurant_as_published),
        ("mfeat", mfeat_as_published),
        ("ml-latest-small", movielens_as_published),
        ("parkinsons", parkinsons_as_published),
    ],
)
def test_the_publishers_form_gives_the_same_tables(name, as_published, public_data, server, mlmtl, tmp_path):
    server.publish(name, as_published(public_data(name)))

    result = mlmtl("data", "fetch", name, "--data-dir", tmp_path / "data")

    assert result.exit_code == 0, result.stderr
    assert result.stdout.strip() == str(tmp_path / "data" / name)
    fetched, ours = (CATALOG[name].read(folder) for folder in (tmp_path / "data" / name, public_data(name)))
    for table in ours:
        assert fetched[table].equals(ours[table])


def test_raw_ravdess_clips_give_the_packed_table(public_data, server, tmp_path, monkeypatch):
    folder, clip = public_data("ravdess_landmarks"), "01-01-03-01-01-01-01"
    entry = CATALOG["ravdess_landmarks"]
    ours = entry.read(folder)
    assert digest(ours) == entry.digest
    expected = ours["frames"][ours["frames"]["clip"] == clip].reset_index(drop=True)
    raw = (folder / "openface_sample.csv").read_text().replace(",", ", ")
    angry, other_actor = "01-01-05-01-01-01-01", "01-01-03-01-01-01-13"
    server.publish(entry.name, {f"Tracking/{name}.csv": raw for name in (clip, angry, other_actor)})

    fetching.fetch(replace(entry, digest=digest({"frames": expected})), tmp_path)

    assert [path.stem for path in (tmp_path / entry.name).iterdir()] == [clip]
    pd.testing.assert_frame_equal(entry.read(tmp_path / entry.name)["frames"], expected)


@pytest.mark.parametrize("name", [name for name, entry in CATALOG.items() if entry.digest])
def test_each_set_is_known_despite_rounding_but_not_after_an_edit(name, public_data):
    tables = CATALOG[name].read(public_data(name))
    frame, column = next(
        (f, c) for f in tables.values() for c in f.select_dtypes("float") if (f[c] % 1).any()
    )
    rows = frame.index[frame[column] % 1 != 0][:3]
    frame.loc[rows, column] *= 1 + 6e-5
    assert is_like(sketch(tables), CATALOG[name].sketch)
    frame.loc[rows[0], column] += frame[column].abs().max() / 100
    assert not is_like(sketch(tables), CATALOG[name].sketch)


@pytest.mark.parametrize(("faults", "exit_code"), [([503, "cut short"], 0), ([429, 500, 502], 2)])
def test_a_download_is_tried_again_after_a_passing_fault(faults, exit_code, small_parkinsons, server, mlmtl):
    server.faults += faults
    assert mlmtl("data", "fetch", "parkinsons", "--data-dir", "data").exit_code == exit_code
    assert len(server.requests) == 3


def test_a_small_open_set_is_downloaded_once(small_parkinsons, server, tmp_path):
    for _ in range(2):
        tables, _ = fetching.load("parkinsons", tmp_path / "data")
        assert tables["recordings"].age.tolist() == [70, 65]
    assert server.requests == ["/parkinsons.zip"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("movielens", "mlmtl data fetch ml-latest-small"),
        ("ravdess", "mlmtl data fetch ravdess_landmarks"),
        ("shoulder_pain", "signed agreement"),
    ],
)
def test_a_restricted_set_is_never_downloaded_unasked(name, advice, server, tmp_path):
    with pytest.raises(MissingDataError, match=advice):
        fetching.load(name, tmp_path)
    assert not server.requests


@pytest.mark.parametrize("cause", ["HTTP 404", "MLMTL_OFFLINE"])
def test_a_failed_download_says_what_to_get_and_where_to_put_it(cause, server, mlmtl, tmp_path, monkeypatch):
    if cause == "MLMTL_OFFLINE":
        monkeypatch.setenv(cause, "1")
    result = mlmtl("data", "fetch", "restaurant", "--data-dir", tmp_path / "data")

    assert result.exit_code == 2
    for fact in cause, CATALOG["restaurant"].url, "rating_final.csv", str(tmp_path / "data" / "restaurant"):
        assert fact in result.stderr
    assert len(server.requests) == (cause == "HTTP 404")
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize("fault", ["edited", "unparsable", "file missing", "cut short", "too large"])
def test_a_wrong_archive_leaves_nothing_behind(fault, small_parkinsons, server, mlmtl, tmp_path, monkeypatch):
    if fault == "cut short":
        small_parkinsons.write_bytes(small_parkinsons.read_bytes()[:60])
    elif fault == "too large":
        monkeypatch.setattr(fetching, "MAX_UNPACKED", 10)
    elif fault == "file missing":
        server.publish("parkinsons", {"other.data": RECORDINGS})
    else:
        cell = "71" if fault == "edited" else "old"
        server.publish("parkinsons", {"parkinsons_updrs.data": RECORDINGS.replace("70", cell)})

    result = mlmtl("data", "fetch", "parkinsons", "--data-dir", tmp_path / "data")

    assert result.exit_code == 2
    assert "nothing was kept" in result.stderr
    assert not list((tmp_path / "data").iterdir())


def test_an_archive_on_disk_is_unpacked_inside_the_folder(small_parkinsons, server, mlmtl, tmp_path):
    archive = server.publish("local", {"../../parkinsons_updrs.data": RECORDINGS, "../extra.txt": ""})

    assert mlmtl("data", "fetch", "parkinsons", "--archive", archive, "--data-dir", "data").exit_code == 0

    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.parent != server.root]
    assert files == [tmp_path / "data" / "parkinsons" / "parkinsons_updrs.data"]
    assert not server.requests


def test_list_follows_the_state_and_an_edited_copy_is_kept(small_parkinsons, mlmtl, tmp_path, caplog):
    def state():
        return re.search(r"^parkinsons: (\w+)", mlmtl("data", "list", "--data-dir", "data").stdout, re.M)[1]

    assert state() == "absent"
    mlmtl("data", "fetch", "parkinsons", "--data-dir", "data")
    assert state() == "ready"
    path = tmp_path / "data" / "parkinsons" / "parkinsons_updrs.data"
    path.write_text(RECORDINGS.replace("70", "71"))
    assert state() == "changed"
    assert fetching.load("parkinsons", tmp_path / "data")[1] != CATALOG["parkinsons"].digest
    assert "differs from the copy" in caplog.text
    assert mlmtl("data", "fetch", "parkinsons", "--data-dir", "data").exit_code == 2
    assert "71" in path.read_text()
    path.write_text(RECORDINGS.replace("70", str(np.inf)))
    assert state() == "unreadable"


def test_list_credits_every_set(mlmtl):
    listing = mlmtl("data", "list", "--data-dir", "data").stdout
    for entry in CATALOG.values():
        assert all(fact in listing for fact in (entry.name, entry.citation, entry.licence, entry.url or ""))


def test_a_misspelt_name_gets_the_nearest(mlmtl):
    result = mlmtl("data", "fetch", "resturant")
    assert result.exit_code == 2
    assert "'restaurant'" in result.stderr


def test_the_data_directory_is_the_variable_then_the_checkout_then_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MLMTL_DATA", str(tmp_path))
    assert catalog.default_data_dir() == tmp_path
    monkeypatch.delenv("MLMTL_DATA")
    monkeypatch.setattr(
        catalog, "__file__", str(tmp_path / "mlmtl_cli" / "experiment" / "datasets" / "catalog.py")
    )
    assert catalog.default_data_dir() == catalog.user_cache_path("mlmtl")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "experiments").mkdir()
    assert catalog.default_data_dir() == tmp_path.resolve() / "data"
