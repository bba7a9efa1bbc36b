"""Races tree ensembles from Python, beside ONNX Runtime and the library that trained each.

    trees.py FOLDER [--rows 1 200 100000] [--threads 1] [--loading] [NAME...]

The models are trained into FOLDER if they are not there. Each call gets other rows than the one before, as a server's
would. --loading measures the time to the first result, and the peak memory, on 10,000 rows. It needs the Python
package on the path, onnxruntime, and what classic_models.py names.
"""

import argparse
import itertools
import pickle
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

# The library, the class, its settings, and the table's.
BOOSTED = {"verbose": 0, "allow_writing_files": False}
MODELS = {
    "xgboost-100": ("xgboost", "XGBClassifier", {"n_estimators": 100}, {"classes": 2, "features": 30}),
    "xgboost-5-classes": ("xgboost", "XGBClassifier", {"n_estimators": 60}, {"classes": 5, "missing": 0.05}),
    "xgboost-deep": ("xgboost", "XGBRegressor", {"n_estimators": 100, "max_depth": 10}, {"features": 20}),
    "lightgbm-200": ("lightgbm", "LGBMClassifier", {"n_estimators": 200, "verbose": -1}, {"classes": 2}),
    "lightgbm-wide": ("lightgbm", "LGBMRegressor", {"n_estimators": 100, "verbose": -1}, {"features": 200}),
    "catboost-300": ("catboost", "CatBoostRegressor", {"iterations": 300, **BOOSTED}, {}),
    "catboost-3-classes": ("catboost", "CatBoostClassifier", {"iterations": 100, **BOOSTED}, {"classes": 3}),
    "boosting-100": ("sklearn.ensemble", "GradientBoostingClassifier", {}, {"classes": 2}),
    "histogram-100": ("sklearn.ensemble", "HistGradientBoostingRegressor", {}, {}),
    "forest-100": ("sklearn.ensemble", "RandomForestClassifier", {}, {"classes": 3}),
    "forest-shallow": (
        "sklearn.ensemble",
        "RandomForestClassifier",
        {"n_estimators": 50, "max_depth": 6},
        {"classes": 2},
    ),
    "extra-trees-50": ("sklearn.ensemble", "ExtraTreesRegressor", {"n_estimators": 50}, {}),
    "xgboost-2000": ("xgboost", "XGBRegressor", {"n_estimators": 2000, "learning_rate": 0.02}, {}),
}


def train(name, folder):
    from classic_models import export, table

    library, kind, settings, shape = MODELS[name]
    estimator = getattr(__import__(library, fromlist=[kind]), kind)(**settings)
    x, y = table(3000, **shape)
    (folder / f"{name}.onnx").write_bytes(export(estimator, x, y, x[:1]).model)
    if library in ("xgboost", "lightgbm"):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
    np.save(folder / f"{name}.npy", table(10_000, seed=1, **shape)[0])


def runtime(module, path, threads):
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = module.InferenceSession(str(path), options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})


def own_predictor(path, threads):
    """The library's leanest call."""
    estimator = pickle.loads(path.read_bytes())
    if hasattr(estimator, "get_booster"):
        estimator.get_booster().set_param("nthread", threads)
        return estimator.get_booster().inplace_predict
    return lambda x: estimator.booster_.predict(x, num_threads=threads)


def median_seconds(run, x, rows):
    batches = [np.resize(x, (rows, x.shape[1]))] if rows > len(x) else np.split(x, len(x) // rows)
    run(batches[0][: len(x) if rows > len(x) else rows])
    times, end = [], time.perf_counter() + 0.1
    for batch in itertools.cycle(batches):
        start = time.perf_counter()
        run(batch)
        times.append(time.perf_counter() - start)
        if start + times[-1] > end:
            return median(times)


def race(names, folder, row_counts, threads):
    import onnxruntime
    import tessera

    ratios = {rows: [] for rows in row_counts}
    print(f"{'model':20} {'rows':>7} {'tessera us':>11} {'ONNX Runtime':>13} {'own library':>12}")
    for name in names:
        x, own = np.load(folder / f"{name}.npy"), folder / f"{name}.pickle"
        makers = [partial(runtime, module, folder / f"{name}.onnx") for module in (tessera, onnxruntime)]
        times = []
        for make in makers + [partial(own_predictor, own)] * own.exists():
            run = make(threads)  # one at a time, so that idle threads slow nobody
            times.append([median_seconds(run, x, rows) for rows in row_counts])
            del run
        for rows, (ours, *peers) in zip(row_counts, zip(*times, strict=True), strict=True):
            ratios[rows].append(peers[0] / ours)
            print(f"{name:20} {rows:7} {ours * 1e6:11.1f}", *(f"{peer / ours:12.2f}x" for peer in peers), flush=True)
    for rows, each in ratios.items():
        print(f"{rows} rows: geometric mean {geometric_mean(each):.2f}x, least {min(each):.2f}x")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def load_once(module_name, path, threads):
    module, x = __import__(module_name), np.load(path.with_suffix(".npy"))
    before, start = peak_megabytes(), time.perf_counter()
    run = runtime(module, path, threads)
    run(x[:1])
    loaded = time.perf_counter()
    run(x)
    ran = time.perf_counter()
    print(f"  {module_name} {(loaded - start) * 1e3:.0f} ms + {(ran - loaded) * 1e3:.0f} ms,", end=" ")
    print(f"{peak_megabytes() - before:.0f} MB", end="")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--rows", type=int, nargs="*", default=[1, 200, 100_000])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--loading", nargs="?", const="both", choices=["both", "tessera", "onnxruntime"])
    a = parser.parse_intermixed_args()
    a.folder.mkdir(parents=True, exist_ok=True)
    for name in a.names:
        if not (a.folder / f"{name}.npy").exists():
            train(name, a.folder)
        if a.loading == "both":
            print(f"{name:20}", end="", flush=True)
            for module in "tessera", "onnxruntime":
                subprocess.check_call(
                    [sys.executable, __file__, a.folder, name, "--threads", str(a.threads), "--loading", module]
                )
            print()
        elif a.loading:
            load_once(a.loading, a.folder / f"{name}.onnx", a.threads)
    if not a.loading and a.rows:
        race(a.names, a.folder, a.rows, a.threads)


if __name__ == "__main__":
    main()
