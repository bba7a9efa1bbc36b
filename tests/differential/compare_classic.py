"""Compares exports of classic models with ONNX Runtime's results, and with those of the library that trained them.

    compare_classic.py [--device host] [--keep DIR] [PATTERN...]

Needs the Python package on the path, onnxruntime, and what tests/bench/classic_models.py names. --keep stores the
exports, so that another run trains nothing.
"""

import argparse
import fnmatch
import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))

NAMES = np.array(["low", "mid", "high", "top", "très haut"], dtype=object)
TEXT = "the Quick brown fox jumps over lazy dog. 42 x_y, (cat) runs fast slow red blue"


def recipes():
    """Yields each model's name, and a function that exports it."""
    import catboost
    import lightgbm
    import pandas as pd
    import xgboost
    from classic_models import export, table
    from sklearn import (
        calibration,
        cluster,
        compose,
        decomposition,
        ensemble,
        feature_extraction,
        feature_selection,
        impute,
        linear_model,
        multiclass,
        naive_bayes,
        neighbors,
        neural_network,
        svm,
        tree,
    )
    from sklearn import preprocessing as pre
    from sklearn.feature_extraction import text
    from sklearn.pipeline import make_pipeline

    def on_table(estimator, labels=None, options=None, **shape):
        def make():
            x, y = table(300, **shape)
            rows = np.concatenate([x[:40], table(60, seed=1, **shape)[0]])
            return export(estimator(), x, y if labels is None else labels[y], rows, **(options or {}))

        return make

    def cat(kind, **settings):
        return kind(iterations=12, depth=4, verbose=0, allow_writing_files=False, thread_count=1, **settings)

    small = {"n_estimators": 12, "random_state": 0}
    lgb = {**small, "verbose": -1, "n_jobs": 1, "min_child_samples": 4}
    classifiers = {
        "tree": tree.DecisionTreeClassifier,
        "forest": lambda: ensemble.RandomForestClassifier(**small),
        "extra-trees": lambda: ensemble.ExtraTreesClassifier(**small, max_depth=5),
        "boosting": lambda: ensemble.GradientBoostingClassifier(**small),
        "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=8),
        "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=4),
        "bagging": lambda: ensemble.BaggingClassifier(n_estimators=3),
        "xgboost": lambda: xgboost.XGBClassifier(**small, n_jobs=1),
        "lightgbm": lambda: lightgbm.LGBMClassifier(**lgb),
        "catboost": lambda: cat(catboost.CatBoostClassifier),
        "logistic": linear_model.LogisticRegression,
        "sgd": lambda: linear_model.SGDClassifier(loss="log_loss", random_state=0),
        "ridge": linear_model.RidgeClassifier,
        "linear-svc": svm.LinearSVC,
        "svc": svm.SVC,
        "svc-platt": lambda: svm.SVC(probability=True, random_state=0),
        "svc-poly": lambda: svm.SVC(kernel="poly", coef0=0.5),
        "svc-sigmoid": lambda: svm.SVC(kernel="sigmoid", gamma=0.01),
        "svc-linear": lambda: svm.NuSVC(nu=0.5, kernel="linear", probability=True, random_state=0),
        "one-vs-rest": lambda: multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        "calibrated": lambda: calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        "bayes": naive_bayes.GaussianNB,
        "neighbours": neighbors.KNeighborsClassifier,
        "perceptron": lambda: neural_network.MLPClassifier(8, max_iter=20, random_state=0),
    }
    for name, estimator in classifiers.items():
        for classes in 2, 4:
            yield f"{name}-{classes}", on_table(estimator, classes=classes)
    for name in "forest", "boosting", "lightgbm", "catboost", "logistic", "svc":
        yield f"{name}-strings", on_table(classifiers[name], NAMES, classes=2)
        yield f"{name}-3-strings", on_table(classifiers[name], NAMES, classes=3)
        yield f"{name}-numbered", on_table(classifiers[name], np.array([3, 7]), classes=2)
    for name in "forest", "histogram", "xgboost", "lightgbm", "catboost":
        yield f"{name}-missing", on_table(classifiers[name], classes=3, missing=0.2)
    for name in "forest", "boosting", "logistic":
        yield f"{name}-f64", on_table(classifiers[name], classes=2, dtype=np.float64)
        yield f"{name}-i64", on_table(classifiers[name], classes=3, dtype=np.int64)
    for name in "boosting", "logistic", "svc":
        yield f"{name}-raw", on_table(classifiers[name], options={"raw_scores": True, "zipmap": False}, classes=2)
    yield "tree-paths", on_table(classifiers["tree"], options={"decision_leaf": True, "zipmap": False}, classes=2)

    regressors = {
        "tree": tree.DecisionTreeRegressor,
        "forest": lambda: ensemble.RandomForestRegressor(**small),
        "boosting": lambda: ensemble.GradientBoostingRegressor(**small),
        "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=8),
        "xgboost": lambda: xgboost.XGBRegressor(**small, n_jobs=1),
        "xgboost-forest": lambda: xgboost.XGBRFRegressor(**small, n_jobs=1),
        "lightgbm": lambda: lightgbm.LGBMRegressor(**lgb),
        "catboost": lambda: cat(catboost.CatBoostRegressor),
        "linear": linear_model.LinearRegression,
        "linear-svr": svm.LinearSVR,
        "svr": svm.SVR,
        "svr-poly": lambda: svm.NuSVR(kernel="poly", degree=2),
    }
    for name, estimator in regressors.items():
        yield f"{name}-regressor", on_table(estimator)
    for name in "forest", "linear":
        yield f"{name}-targets", on_table(regressors[name], targets=3)
        yield f"{name}-regressor-f64", on_table(regressors[name], dtype=np.float64)
    yield "lightgbm-split", on_table(regressors["lightgbm"], options={"split": 5})
    yield "lightgbm-categories", on_table(regressors["lightgbm"], options={"fit": {"categorical_feature": [0]}})
    yield "isolation", on_table(lambda: ensemble.IsolationForest(n_estimators=3, random_state=0))
    yield "one-class", on_table(svm.OneClassSVM)
    yield "k-means", on_table(lambda: cluster.KMeans(3, random_state=0))

    steps = {
        "standard": pre.StandardScaler,
        "robust": pre.RobustScaler,
        "min-max": pre.MinMaxScaler,
        "binarizer": pre.Binarizer,
        "bins": lambda: pre.KBinsDiscretizer(encode="onehot-dense"),
        "polynomial": pre.PolynomialFeatures,
        "pca": lambda: decomposition.PCA(4),
        "best": lambda: feature_selection.SelectKBest(k=4),
        **{f"norm-{norm}": lambda norm=norm: pre.Normalizer(norm) for norm in ("l1", "l2", "max")},
    }
    for name, step in steps.items():
        yield name, on_table(lambda step=step: make_pipeline(step(), linear_model.Ridge()), classes=2)
    yield "imputer", on_table(lambda: make_pipeline(impute.SimpleImputer(), svm.SVR()), missing=0.2)

    def on_frame(encoder, last):
        x, y = table(300, classes=3, missing=0.1)
        frame = pd.DataFrame({"age": x[:, 1], "fare": x[:, 2], "deck": x[:, 0].astype(np.int64)})
        frame["port"] = pd.Series(NAMES[(y + frame["deck"]) % 4], dtype=object)
        numbers = make_pipeline(impute.SimpleImputer(strategy="median"), pre.StandardScaler())
        parts = [("n", numbers, ["age", "fare"]), ("s", encoder(), ["port"]), ("i", encoder(), ["deck"])]
        return export(make_pipeline(compose.ColumnTransformer(parts), last()), frame, NAMES[y], frame[:90])

    def one_hot():
        return pre.OneHotEncoder(handle_unknown="ignore")

    yield "columns-forest", lambda: on_frame(one_hot, classifiers["forest"])
    yield "columns-logistic", lambda: on_frame(lambda: pre.OneHotEncoder(drop="first"), classifiers["logistic"])
    yield "columns-ordinal", lambda: on_frame(pre.OrdinalEncoder, classifiers["boosting"])

    def on_texts(vectoriser, column=False, **options):
        random = np.random.default_rng(0)
        lengths = [1] * 60 if column else random.integers(1, 12, 60)
        texts = np.array([" ".join(random.choice(TEXT.split(), length)) for length in lengths], dtype=object)
        texts = texts[:, None] if column else texts
        pipeline = make_pipeline(vectoriser, linear_model.LogisticRegression())
        return export(
            pipeline,
            texts,
            random.integers(0, 3, 60),
            texts[:30],
            **{f"{pipeline.steps[0][0]}__{name}": value for name, value in options.items()},
        )

    yield "text-counts", lambda: on_texts(text.CountVectorizer(), locale="C.UTF-8")
    yield "text-tf-idf", lambda: on_texts(text.TfidfVectorizer(ngram_range=(1, 2)), locale="C.UTF-8")
    yield "text-characters", lambda: on_texts(text.TfidfVectorizer(analyzer="char"), locale="C.UTF-8")
    yield "text-hashes", lambda: on_texts(feature_extraction.FeatureHasher(16, input_type="string"), column=True)

    def on_dicts():
        x, y = table(100, classes=2)
        rows = [{f"f{i}": float(value) for i, value in enumerate(row) if value > 0} for row in x]
        pipeline = make_pipeline(feature_extraction.DictVectorizer(), linear_model.LogisticRegression())
        return export(pipeline, rows, y, rows[:1])

    yield "dicts", on_dicts


def library_results(export):
    """The predictions and, if there are any, the probabilities."""
    has_chances = hasattr(export.trained, "predict_proba")
    return [export.trained.predict(export.rows), *([export.trained.predict_proba(export.rows)] if has_chances else [])]


def exports(patterns, keep):
    """Yields a name, the model, its inputs, and the library's results."""
    if keep and keep.exists():
        yield from (pickle.loads(path.read_bytes()) for path in sorted(keep.iterdir()) if matches(path.name, patterns))
        return
    for name, make in recipes():
        if not matches(name, patterns):
            continue
        try:
            export = make()
        except Exception as error:
            print(f"{name}: not exported: {str(error).splitlines()[0][:100]}")
            continue
        entry = name, export.model, export.feed, library_results(export)
        if keep:
            keep.mkdir(exist_ok=True)
            (keep / name).write_bytes(pickle.dumps(entry))
        yield entry


def matches(name, patterns):
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns or ["*"])


def as_array(value):
    return np.array([list(row.values()) for row in value]) if isinstance(value, list) else value


def agree(got, expected):
    got, expected = as_array(got), as_array(expected)
    if got.size != expected.size:
        return False
    if got.dtype.kind != "f":
        return np.array_equal(got.ravel(), expected.ravel())
    return np.allclose(got.ravel(), expected.ravel(), rtol=1e-4, atol=2e-5, equal_nan=True)


def form(value):
    return [list(row) for row in value] if isinstance(value, list) else (value.dtype, value.shape)


def judge(model, feed, library, device):
    """A verdict, and whether it is a pass. Where the two references differ, it is enough to agree with either."""
    import tessera

    session = tessera.InferenceSession(model, device=device, threads=2)
    ours = session.run(None, feed)
    as_library = [agree(got, expected) for got, expected in zip(ours, library, strict=False)]
    try:
        peer = onnxruntime.InferenceSession(model)
        theirs = peer.run(None, feed)
    except Exception as error:
        return f"ONNX Runtime fails ({str(error)[:60]}); as the library: {as_library}", all(as_library)
    types = [[port.type for port in each.get_inputs() + each.get_outputs()] for each in (session, peer)]
    if types[0] != types[1] or [form(value) for value in ours] != [form(value) for value in theirs]:
        return "the types, shapes or keys differ from ONNX Runtime's", False
    as_peer = [agree(got, expected) for got, expected in zip(ours, theirs, strict=True)]
    peer_as_library = [agree(got, expected) for got, expected in zip(theirs, library, strict=False)]
    if all(as_peer) and all(as_library):
        return "", True
    sound = all(as_peer[i] or (i < len(library) and as_library[i]) for i in range(len(ours)))
    return f"as ONNX Runtime: {as_peer}; as the library: {as_library}; those two: {peer_as_library}", sound


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--device", default="host")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    passes = []
    for name, model, feed, library in exports(arguments.patterns, arguments.keep):
        try:
            verdict, passed = judge(model, feed, library, arguments.device)
        except Exception as error:
            verdict, passed = str(error), False
        passes.append(passed)
        if verdict:
            print(f"{name}: {'' if passed else 'FAILED: '}{verdict}", flush=True)
    print(f"{sum(passes)} of {len(passes)} pass")
    return not (passes and all(passes))


if __name__ == "__main__":
    sys.exit(main())
