"""`--invariant` and `samebits run` say what ran beside them."""

import json
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer

import samebits as sb
from samebits._audit.uncovered import watching
from samebits._cli import main
from samebits.sklearn import wrap

MIXED = """
import numpy as np, pandas as pd, torch
from sklearn.preprocessing import StandardScaler

rows = np.dot(np.arange(12.0).reshape(4, 3), np.eye(3))
pd.Series(rows[0]).rolling(2).std()
scaler = StandardScaler().fit(rows)

def predict(x):
    return torch.from_numpy(scaler.transform(np.asarray(x))).exp()

predict(rows)
"""
NOTES = [
    "not covered: scikit-learn's 'StandardScaler.fit', 'StandardScaler.transform' ran unwrapped; "
    "use samebits.sklearn.wrap",
    "not covered: pandas' rolling 'std' ran; use samebits.rolling",
    "not covered: the source uses 'numpy.dot'; use samebits.matmul and samebits.linalg",
]


@pytest.fixture(autouse=True)
def _without_tensorflow(monkeypatch):
    for name in ("tensorflow", "samebits.tensorflow"):
        monkeypatch.delitem(sys.modules, name, raising=False)


def test_run_watches_libraries_that_the_script_imports(python, tmp_path):
    (tmp_path / "script.py").write_text(MIXED)
    result = python("-m", "samebits", "run", "script.py")
    assert (result.returncode, result.stderr.splitlines()) == (0, [f"samebits run: {note}" for note in NOTES])


@pytest.mark.parametrize("command", ["check", "locate", "snoop"])
def test_the_notes_come_with_invariant_and_change_no_status(command, tmp_path, capsys):
    (tmp_path / "mixed.py").write_text(MIXED)
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(12, 3)))
    arguments = [command, f"{tmp_path}/mixed.py:predict", f"{tmp_path}/rows.npy", "--json"]
    for flags, expected in [(["--invariant"], NOTES), ([], [])]:
        status = main([*arguments, *flags])
        notes = json.loads(capsys.readouterr().out)["notes"]
        assert [note for note in notes if note.startswith("not covered")] == expected
        assert status == 0 or not flags


def test_what_is_covered_or_exact_gets_no_note_and_the_watch_leaves_no_trace():
    x = np.random.default_rng(0).normal(size=(20, 3))
    before = BaseEstimator.__sklearn_tags__, list(sys.meta_path)
    with watching() as watch:
        GridSearchCV(wrap(Ridge()), {"alpha": [1, 2]}, cv=2).fit(x, x[:, 0]).predict(x)
        wrap(RandomForestRegressor(2, n_jobs=2)).fit(x, x[:, 0]).predict(x)
        sb.rolling(pd.DataFrame(x), 3).mean()
        pd.DataFrame(x).rolling(3).max()
        assert watch.notes(None) == []
        GridSearchCV(Ridge(), {"alpha": [1]}, cv=2).fit(x, x[:, 0])
        assert "'Ridge.fit', 'Ridge.predict' ran" in watch.notes(None)[0]
    assert before == (BaseEstimator.__sklearn_tags__, sys.meta_path)


def test_allowed_estimators_and_ewm_are_noted():
    x = np.random.default_rng(0).normal(size=(20, 3))
    model = wrap(make_pipeline(PowerTransformer(), Ridge(positive=True)), allow=[PowerTransformer, Ridge])
    with watching() as watch:
        model.fit(x, x[:, 0]).predict(x)
        pd.Series(x[:, 0]).ewm(3).mean()
    assert watch.notes(None) == [
        "not covered: scikit-learn's 'PowerTransformer.fit_transform', 'PowerTransformer.transform', "
        "'Ridge.fit' ran on stock, by allow=",
        "not covered: pandas' ewm 'mean' ran, which depends on where the data starts",
    ]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from numpy.linalg import solve as s; s(a, b)", "numpy.linalg.solve"),
        ("import numpy.linalg as la; la.inv(a).T", "numpy.linalg.inv"),
        ("import numpy.random; numpy.dot(a, b)", "numpy.dot"),
        ("from scipy import linalg; linalg.eigh(a)", "scipy.linalg.eigh"),
        ("import numpy as np; from samebits import linalg; linalg.inv(a); np.linalg.LinAlgError", None),
    ],
)
def test_products_are_seen_however_they_are_imported(source, name, tmp_path):
    (tmp_path / "script.py").write_text(source)
    with watching() as watch:
        notes = watch.notes(str(tmp_path / "script.py"))
    assert [note.split("'")[1] for note in notes] == ([name] if name else [])


def test_tensorflow_is_noted_unless_its_front_end_is_in_use(monkeypatch):
    with watching() as watch:
        monkeypatch.setitem(sys.modules, "tensorflow", ModuleType("tensorflow"))
        assert "use samebits.tensorflow" in watch.notes(None)[0]
        monkeypatch.setitem(sys.modules, "samebits.tensorflow", ModuleType("samebits.tensorflow"))
        assert watch.notes(None) == []
