"""InferenceSession: opening, describing, inputs of every form, results and errors."""

import gc
import pathlib
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import tessera
from models import SCALER, parse, serialised
from numpy.testing import assert_array_equal

X = np.arange(6, dtype=np.float32).reshape(3, 2)
Y = X * np.float32([2, 3])


@pytest.fixture
def scaler():
    return tessera.InferenceSession(serialised(SCALER))


def described_model():
    model = parse(
        """named (float[batch,?,3] x, seq(int64[2]) s, optional(string[1]) o, float[1] k)
           => (float[batch,?,3] y, int64 n, bool has) <float[1] k = {2}> {
            y = Mul(x, k)
            n = SequenceLength(s)
            has = OptionalHasElement(o)
        }"""
    )
    model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "org.example", 7, "about"
    model.graph.doc_string = "about the graph"
    onnx.helper.set_model_props(model, {"characters": "a\nb\n字", "empty": ""})
    return model


@pytest.mark.parametrize("device", ["host", "mk2"])
@pytest.mark.parametrize("dim", [None, {"N": 3}])
def test_it_opens_paths_and_bytes_of_both_formats(tmp_path, device, dim):
    (tmp_path / "m.onnx").write_bytes(serialised(SCALER))
    tessera.InferenceSession(tmp_path / "m.onnx", device=device, dim=dim).save(tmp_path / "m.tsx")
    for path in tmp_path / "m.onnx", tmp_path / "m.tsx":
        for model in path, str(path), path.read_bytes():
            assert_array_equal(tessera.InferenceSession(model).run(None, {"x": X})[0], Y)


def test_a_model_may_be_written_over_once_it_is_open(tmp_path):
    path = tmp_path / "m.onnx"
    model = parse(SCALER)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([[2, 0], [0, 3]]), "w"))
    onnx.save(model, path)
    session = tessera.InferenceSession(path)
    path.write_bytes(b"")
    assert_array_equal(session.run(None, {"x": X})[0], Y)


def test_external_data_needs_the_models_path(tmp_path, monkeypatch):
    model = parse(SCALER)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([[2, 0], [0, 3]]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, location="w.bin")
    assert_array_equal(tessera.InferenceSession(tmp_path / "m.onnx").run(None, {"x": X})[0], Y)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tessera.Error, match="without its path"):
        tessera.InferenceSession((tmp_path / "m.onnx").read_bytes())


def test_it_describes_a_model_as_onnxruntime_does():
    model = described_model().SerializeToString()
    ours, theirs = tessera.InferenceSession(model), onnxruntime.InferenceSession(model)
    for method in "get_inputs", "get_outputs", "get_overridable_initializers":
        found, expected = ([(a.name, a.type, a.shape) for a in getattr(s, method)()] for s in (ours, theirs))
        assert found == expected
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)


@pytest.mark.parametrize("dim", [None, {"N": 3}])
def test_an_executable_keeps_the_metadata(tmp_path, dim):
    model = parse(SCALER)
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    session = tessera.InferenceSession(model.SerializeToString(), dim=dim)
    session.save(tmp_path / "m.tsx")
    assert session.get_modelmeta().custom_metadata_map == {"labels": "cat,dog"}
    assert tessera.InferenceSession(tmp_path / "m.tsx").get_modelmeta() == session.get_modelmeta()


def test_keywords_are_the_flags():
    text = "g (float[N,2] x, float[2] b) => (float[N,2] y) { inner = Add(x, b) y = Neg(inner) }"
    session = tessera.InferenceSession(
        serialised(text),
        shape={"x": (3, 2)},
        const={"b": np.float32([10, 20])},
        output=["inner", "y"],
        disable_pass="inplace",
        static=True,
        O0=False,
        threads=2,
    )
    assert [(a.name, a.shape) for a in session.get_inputs()] == [("x", [3, 2])]
    assert_array_equal(session.run(["inner"], {"x": X})[0], X + np.float32([10, 20]))
    with pytest.raises(tessera.UsageError, match=r"no option 'thread'.*threads"):
        tessera.InferenceSession(serialised(text), thread=2)


@pytest.mark.parametrize("package", [tessera, onnxruntime])
def test_onnxruntimes_options_are_accepted(package):
    options = package.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = package.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    class Subclass(tessera.InferenceSession):
        def __init__(self, model):
            super().__init__(model, options, [("CUDAExecutionProvider", {})], disabled_optimizers=["A"])

    session = Subclass(serialised(SCALER))
    assert session.get_providers() == ["CPUExecutionProvider"] and session.get_session_options() is options
    assert_array_equal(session.run(["y"], {"x": X}, package.RunOptions())[0], Y)


def misaligned(array):
    copy = np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        misaligned,
        np.ma.array,
        np.ndarray.tolist,
        lambda x: x.astype(int).tolist(),
        list,
        tessera.OrtValue.ortvalue_from_numpy,
        onnxruntime.OrtValue.ortvalue_from_numpy,
    ],
)
def test_an_input_may_have_any_form(scaler, form):
    assert_array_equal(scaler.run(None, {"x": form(X)})[0], Y, strict=True)


def test_a_dense_input_is_not_copied(scaler):
    x = np.ones((1 << 18, 2), np.float32)
    peaks = []
    for form in x, np.asfortranarray(x):
        tracemalloc.start()
        scaler.run(None, {"x": form})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < x.nbytes / 100 and peaks[1] >= x.nbytes


def test_empty_tensors_and_scalars(scaler):
    assert scaler.run(None, {"x": X[:0]})[0].shape == (0, 2)
    session = tessera.InferenceSession(serialised("g (int64 x) => (int64 y) { y = Neg(x) }"))
    for x in 4, np.int64(4), np.array(4):
        assert_array_equal(session.run(None, {"x": x})[0], np.array(-4), strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("bfloat16", ml_dtypes.bfloat16), ("int4", ml_dtypes.int4)])
def test_types_that_numpy_lacks(name, dtype):
    text = f"g ({name}[3] x) => (float[3] wide, {name}[3] y) {{ wide = Cast<to=1>(x) y = Identity(x) }}"
    wide, y = tessera.InferenceSession(serialised(text)).run(None, {"x": np.array([-3, 0, 5], dtype)})
    assert wide.tolist() == [-3, 0, 5] and y.dtype == dtype and y.astype(int).tolist() == [-3, 0, 5]


@pytest.mark.parametrize("form", [list, np.array, lambda x: np.array(x, object), lambda x: np.char.encode(x, "utf-8")])
def test_strings(form):
    session = tessera.InferenceSession(serialised("g (string[2,2] x) => (string[2,2] y) { y = StringConcat(x, x) }"))
    (y,) = session.run(None, {"x": form([["a", ""], ["größe", "字"]])})
    assert y.dtype == object and y.tolist() == [["aa", ""], ["größegröße", "字字"]]


def test_repeated_and_escaped_strings_come_back_as_they_went():
    session = tessera.InferenceSession(serialised("g (string[N] x) => (string[N] y) { y = Identity(x) }"))
    texts = [f"é{i % 700}" for i in range(3000)]
    assert session.run(None, {"x": np.array(texts, object)})[0].tolist() == texts
    mixed = np.array(["a\udcff", b"b", 7], object)
    assert session.run(None, {"x": mixed})[0].tolist() == ["a\udcff", "b", "7"]
    assert session.run(None, {"x": mixed[:1]})[0].tolist() == ["a\udcff"]


def test_sequences_optionals_and_defaults():
    session = tessera.InferenceSession(described_model().SerializeToString())
    feed = {"x": np.ones((1, 1, 3), np.float32), "s": [np.array([1, 2]), [3, 4]]}
    y, n, has = session.run(None, feed)
    assert y.tolist() == [[[2, 2, 2]]] and n == 2 and not has
    y, n, has = session.run(None, {**feed, "s": [], "o": ["text"], "k": [5]})
    assert y.tolist() == [[[5, 5, 5]]] and n == 0 and has
    assert not session.run(["has"], {**feed, "o": None})[0]

    text = """g (float[3,2] x, optional(float[1]) o) => (seq(float) rows, optional(float[1]) same) {
        rows = SplitToSequence<keepdims=0>(x)
        same = Identity(o)
    }"""
    rows, same = tessera.InferenceSession(serialised(text)).run(None, {"x": X})
    assert [row.tolist() for row in rows] == X.tolist() and same is None


def test_outputs_come_in_the_order_asked_for():
    session = tessera.InferenceSession(serialised("g (float x) => (float a, float b) { a = Neg(x) b = Add(x, x) }"))
    assert session.run(["b", "a", "b"], {"x": 3}) == [6, -3, 6]
    assert session.run([], {"x": 3}) == [-3, 6]


@pytest.mark.parametrize("rows", [3, 1 << 14])
def test_results_belong_to_the_caller(rows):
    text = "g (float[N] x) => (float[N] same, float[1] weight) <float[1] w = {7}> { same = Identity(x) weight = Identity(w) }"
    session = tessera.InferenceSession(serialised(text))
    x = np.ones(rows, np.float32)
    first = session.run(None, {"x": x})
    first[0] += 1
    first[1] += 1
    second = session.run(None, {"x": x})
    del session
    gc.collect()
    assert (x == 1).all() and (first[0] == 2).all() and first[1] == 8 and (second[0] == 1).all() and second[1] == 7


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {}, ValueError, '"x" .* is not given'),
        (None, {"x": None}, ValueError, '"x" .* is not given'),
        (None, {"x": X, "z": X}, ValueError, "no input 'z'"),
        (["z"], {"x": X}, ValueError, "no output 'z'"),
        (None, {"x": X.astype(float)}, tessera.Error, r'"x" is f64\[3,2\], expected f32\[N,2\]'),
        (None, {"x": X.T}, tessera.Error, r'"x" is f32\[2,3\], expected'),
        (None, {"x": [[1, 2], [3]]}, tessera.Error, 'the input "x"'),
        (None, {"x": {"a": 1}}, tessera.Error, 'the input "x"'),
        (None, {"x": np.array([["a", "b"]])}, tessera.Error, '"x" is string'),
        (None, {"x": np.zeros((1, 2), "datetime64[s]")}, tessera.Error, "no type for"),
        (None, {"x": np.zeros((1,) * 11, np.float32)}, tessera.Error, "rank 11"),
        (None, 5, TypeError, "int"),
    ],
)
def test_bad_input_is_refused_and_the_session_goes_on(scaler, names, feed, error, message):
    with pytest.raises(error, match=message):
        scaler.run(names, feed)
    assert_array_equal(scaler.run(None, {"x": X})[0], Y)


def test_a_plugin():
    plugin = pathlib.Path(tessera.__file__).parents[2] / "tests/plugins/softshrink.so"
    if not plugin.exists():
        pytest.skip("the package is not in a whole build")
    model = serialised("g (float[2] x) => (float[2] y) { y = org.example.Softshrink(x) }", '"org.example": 1')
    assert tessera.InferenceSession(model, plugin=plugin).run(None, {"x": [0.25, -2]})[0].tolist() == [0, -1.5]


def test_bad_models_are_refused(tmp_path):
    with pytest.raises(tessera.Error, match=r"cannot read .*none\.onnx"):
        tessera.InferenceSession(tmp_path / "none.onnx")
    for contents in b"", b"not a model", serialised(SCALER)[:-9]:
        with pytest.raises(tessera.Error):
            tessera.InferenceSession(contents)
    with pytest.raises(tessera.Error, match=r"not supported: org\.example::Odd"):
        tessera.InferenceSession(
            serialised("g (float[N] x) => (float[N] y) { y = org.example.Odd(x) }", '"org.example": 1')
        )
    with pytest.raises(TypeError, match="a path or bytes"):
        tessera.InferenceSession(5)


@pytest.mark.parametrize("package", [tessera, onnxruntime])
def test_io_binding(scaler, package):
    x, y = X.copy(), np.zeros_like(X)
    binding = scaler.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x *= 2
    scaler.run_with_iobinding(binding)
    assert_array_equal(y, 2 * Y)

    target = package.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
    binding.bind_ortvalue_input("x", package.OrtValue.ortvalue_from_numpy(X))
    binding.bind_ortvalue_output("y", target)
    scaler.run_with_iobinding(binding)
    assert_array_equal(target.numpy(), Y)

    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(tessera.Error, match=r'"y" is float32\[1, 2\], and the memory'):
        scaler.run_with_iobinding(binding)
    binding.bind_output("y")
    scaler.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [1, 2]
    assert_array_equal(binding.copy_outputs_to_cpu()[0], Y[:1])


def test_batch_enlarges_a_model_with_a_baked_batch_of_one():
    model = "baked (float[1,2] x) => (float[1,2] y) <int64[2] s = {1, 2}> { r = Reshape(x, s)  y = Add(r, r) }"
    session = tessera.InferenceSession(serialised(model), batch=3)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]
    assert_array_equal(session.run(None, {"x": X})[0], 2 * X)


def test_options_may_be_any_collection_and_numpys_own_values():
    model = serialised(SCALER)
    session = tessera.InferenceSession(model, grad={"x": 0}.keys(), static=np.True_, verify=np.False_, dim={"N": 1})
    assert [output.name for output in session.get_outputs()] == ["y", "x_grad"]
    assert tessera.InferenceSession(model, const={"x": [[1, 2], [3, 4]]}).run(None, {})[0].tolist() == [[2, 6], [6, 12]]


def test_an_output_that_is_bound_to_memory_is_there_before_the_run():
    session = tessera.InferenceSession(serialised(SCALER))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", tessera.OrtValue.from_dlpack(np.float32([[1, 2]])))
    binding.bind_ortvalue_output("y", tessera.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros((1, 2), "u4"), 1))
    (output,) = binding.get_outputs()
    session.run_with_iobinding(binding)
    assert output.numpy().tolist() == [[2, 6]]


def test_a_string_with_a_nul_is_refused_by_its_inputs_name():
    model = parse("g (string[1] x) => (string[1] y) { y = Identity(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "a\nb"
    with pytest.raises(tessera.UsageError, match=r'^the input "a\\nb": .*NUL'):
        tessera.InferenceSession(model.SerializeToString()).run(None, {"a\nb": ["x\0y"]})


def test_descriptions_of_inputs_may_be_keys():
    session = tessera.InferenceSession(serialised(SCALER))
    assert {arg: 1 for arg in session.get_inputs()}[session.get_inputs()[0]] == 1


@pytest.mark.parametrize("tail", ["ArgMax<axis=1>(c)", "TopK<axis=1>(c, k)"])
def test_ties_between_whole_sums_go_to_the_first(tail):
    random = np.random.default_rng(0)
    outputs = "y" if "ArgMax" in tail else "best, y"
    signature = "(float[1,32,24,24] x) => (int64[1,1,22,22] y) <int64[1] k = {1}>"
    model = parse(f"g {signature} {{ c = Conv(x, w) {outputs} = {tail} }}")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.float32(random.integers(-1, 2, (32, 32, 3, 3))), "w")
    )
    feed = {"x": np.float32(random.random((1, 32, 24, 24)) > 0.97)}
    ours, theirs = (runtime.InferenceSession(model.SerializeToString()) for runtime in (tessera, onnxruntime))
    assert_array_equal(ours.run(None, feed)[0], theirs.run(None, feed)[0])


def test_an_outputs_type_and_shape_follow_from_fixed_inputs():
    model = parse("g (float[1,3] x) => (float[A,B] y, int64[2] z) { y = Transpose(x) z = Shape(x) }")
    model.graph.output[1].ClearField("type")
    for runtime in tessera, onnxruntime:
        outputs = runtime.InferenceSession(model.SerializeToString()).get_outputs()
        assert [(arg.type, arg.shape) for arg in outputs] == [("tensor(float)", [3, 1]), ("tensor(int64)", [2])]
