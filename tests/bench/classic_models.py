"""Trains scikit-learn, XGBoost, LightGBM and CatBoost models on seeded data, and exports each with its own converter.

Needs: scikit-learn skl2onnx onnxmltools xgboost lightgbm catboost pandas
"""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxmltools
import pandas as pd
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types

warnings.simplefilter("ignore")


@dataclass
class Export:
    model: bytes
    feed: dict
    trained: object  # the library's own model
    rows: object  # the feed, as the library takes it


def table(rows, features=12, classes=0, targets=1, missing=0.0, dtype=np.float32, seed=0):
    """Features, of which the first is a small integer, and a noisy nonlinear target: labels if there are classes."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features))
    x[:, 0] = random.integers(0, 9, rows)
    mix = np.random.default_rng(features).normal(size=(features, max(classes, targets)))
    y = np.sin(x) @ mix + (x[:, 1] * x[:, 2] + x[:, 0] % 3)[:, None] * mix[0] + random.normal(size=(rows, len(mix.T)))
    x[:, 1:][random.random((rows, features - 1)) < missing] = np.nan
    return x.astype(dtype), (y - y.mean(0)).argmax(1) if classes else y.squeeze()


def input_types(rows):
    if isinstance(rows, pd.DataFrame):
        kinds = {"f": data_types.FloatTensorType, "i": data_types.Int64TensorType, "O": data_types.StringTensorType}
        return [(name, kinds[rows[name].to_numpy().dtype.kind]([None, 1])) for name in rows]
    if isinstance(rows, list):
        return [("x", data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1])))]
    if rows.dtype == object:
        return [("x", data_types.StringTensorType([None, *rows.shape[1:]]))]
    return [("x", data_types.guess_data_type(rows)[0][1].__class__([None, rows.shape[1]]))]


def converted(trained, rows, zipmap=True, **options):
    library = type(trained).__module__.split(".")[0]
    floats = [("x", FloatTensorType([None, np.shape(rows)[-1]]))]
    if library == "xgboost":
        return onnxmltools.convert_xgboost(trained, initial_types=floats).SerializeToString()
    if library == "lightgbm":
        return onnxmltools.convert_lightgbm(trained, initial_types=floats, zipmap=zipmap, **options).SerializeToString()
    if library == "catboost":
        with tempfile.TemporaryDirectory() as folder:
            trained.save_model(f"{folder}/model.onnx", format="onnx")
            return Path(folder, "model.onnx").read_bytes()
    options = options if zipmap else {"zipmap": False, **options}
    settings = {"initial_types": input_types(rows), "options": options, "target_opset": {"": 18, "ai.onnx.ml": 3}}
    return skl2onnx.convert_sklearn(trained, **settings).SerializeToString()


def feed_of(trained, rows):
    if isinstance(rows, pd.DataFrame):
        return {name: rows[[name]].to_numpy() for name in rows}
    if isinstance(rows, list):
        return {"x": rows[0]}
    return {"features" if "catboost" in type(trained).__module__ else "x": rows}


def export(estimator, x, y, rows, fit=None, **options):
    estimator.fit(x, y, **(fit or {}))
    return Export(converted(estimator, rows, **options), feed_of(estimator, rows), estimator, rows)
