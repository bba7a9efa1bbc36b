"""Decoder, on small models in each exporter's form. The truth is ONNX Runtime's answer for all the tokens at once."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tessera
from models import parse

VOCABULARY, CONTEXT = 50, 300
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, CONTEXT)
OPSETS = '"": 21, "com.microsoft": 1'


def saved(path, text, **shapes):
    """Writes a model, with random weights of these shapes, or with these arrays."""
    model, random = parse(text, OPSETS), np.random.default_rng(1)
    for name, given in shapes.items():
        array = given if isinstance(given, np.ndarray) else (random.normal(size=given) / 4).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def genai(folder, attributes="", inputs="", mlp="z = Tanh(a)", past="past", head="kv_cache_dim", **weights):
    angles = np.arange(CONTEXT)[:, None] / 100 ** (np.arange(8) / 8)
    text = f"""genai (int64[batch,tokens] input_ids, int64[batch,total] attention_mask,
        float[batch,2,{past},{head}] "past_key_values.0.key", float[batch,2,{past},{head}] "past_key_values.0.value"
    ) => (float[batch,tokens,{VOCABULARY}] logits, "present.0.key", "present.0.value") <int64[1] one = {{1}}, int64 second = {{1}}> {{
        count = ReduceSum <keepdims = 0> (attention_mask, one)
        last = Sub(count, one)
        last32 = Cast <to = 6> (last)
        shape = Shape(attention_mask)
        length = Gather(shape, second)
        length32 = Cast <to = 6> (length)
        x = Gather(embedding, input_ids)
        a, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1 {attributes}>
            (x, "", "", "past_key_values.0.key", "past_key_values.0.value", last32, length32, cosines, sines {inputs})
        {mlp}
        logits = MatMul(z, head)
    }}"""
    tables = {"cosines": np.cos(angles).astype(np.float32), "sines": np.sin(angles).astype(np.float32)}
    return saved(folder / "model.onnx", text, embedding=(VOCABULARY, 128), head=(64, VOCABULARY), **tables, **weights)


def configured(folder):
    config = {"model": {"context_length": CONTEXT, "decoder": {"filename": "model.onnx", "head_size": 16}}}
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder


def truth(path, tokens, **more):
    session = onnxruntime.InferenceSession(path)
    given = {"input_ids": tokens[None], "attention_mask": np.ones((1, len(tokens)), np.int64), **more}
    given["position_ids"] = np.arange(len(tokens))[None]
    empty = np.zeros((1, 2, 0, 16), np.float32)
    return session.run(["logits"], {each.name: given.get(each.name, empty) for each in session.get_inputs()})[0][0]


def assert_follows(decoder, expected, steps=(5, 1, 1, 9, 1, 2), atol=1e-4):
    for count in steps:
        logits = decoder.feed(TOKENS[decoder.length : decoder.length + count])
        np.testing.assert_allclose(logits, expected[decoder.length - 1], atol=atol, rtol=0)
    assert decoder.notes() == []


ROUTED = "flat = Flatten <axis = 2> (a) routes = MatMul(flat, router) z = com.microsoft."
CODES = np.random.default_rng(2).integers(0, 256, (4, 64, 32), np.uint8)
VARIANTS = {
    "plain": {},
    "window": {"attributes": ", local_window_size = 4"},
    "softcap": {"attributes": ", softcap = 0.1"},
    "sinks": {"inputs": ', "", "", sinks', "sinks": (4,)},
    "moe": {
        "mlp": ROUTED + 'MoE <k = 2, activation_type = "silu"> (a, routes, up, "", down)',
        "router": (64, 4),
        "up": (4, 32, 64),
        "down": (4, 64, 32),
    },
    "qmoe": {
        "mlp": ROUTED
        + 'QMoE <k = 2, activation_type = "swiglu", swiglu_fusion = 1> (a, routes, up, scales, "", down, scales)',
        "router": (64, 4),
        "up": CODES,
        "down": CODES[:, :, :16].copy(),
        "scales": np.full((4, 64), 0.05, np.float32),
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_genai_variants_agree_with_onnxruntime(tmp_path, variant):
    expected = truth(genai(tmp_path, **VARIANTS[variant]), TOKENS[:20])
    assert_follows(tessera.Decoder(configured(tmp_path)), expected)


def test_norms_of_queries_and_keys_take_any_steps(tmp_path):
    path = genai(tmp_path, inputs=', "", "", "", "", "", q_norm, k_norm', q_norm=(16,), k_norm=(16,))
    empty = np.zeros((1, 2, 0, 16), np.float32)
    feed = {"input_ids": TOKENS[None, :20], "attention_mask": np.ones((1, 20), np.int64)}
    feed |= {"past_key_values.0.key": empty, "past_key_values.0.value": empty}
    assert_follows(tessera.Decoder(path), tessera.InferenceSession(path).run(["logits"], feed)[0][0])


@pytest.mark.parametrize("capacity", [4, 7])
def test_a_buffer_that_holds_only_a_window(tmp_path, capacity):
    expected = truth(genai(tmp_path, ", local_window_size = 4"), TOKENS[:30])
    path = genai(tmp_path, ", local_window_size = 4, sliding_window_cache = 1")
    for decoder in (tessera.Decoder(path), tessera.Decoder(configured(tmp_path))):
        assert_follows(decoder, expected)
        decoder.rewind(15)
        assert_follows(decoder, expected)

    ours, theirs = tessera.InferenceSession(path), onnxruntime.InferenceSession(path)
    caches, length = [np.zeros((1, 2, capacity, 16), np.float32)] * 2, 0
    for count in (2, 1, 1, 1, 9, 1, 1, 1, 1, 3, 1):
        feed = {"input_ids": TOKENS[None, length : length + count]}
        length += count
        feed["attention_mask"] = np.ones((1, length), np.int64)
        feed |= {"past_key_values.0.key": caches[0], "past_key_values.0.value": caches[1]}
        logits, *caches = ours.run(None, feed)
        np.testing.assert_allclose(logits[0], expected[length - count : length], atol=1e-4)
        resident = length if length <= capacity else 4 + (length - 4) % (capacity - 3)
        np.testing.assert_allclose(caches[0][:, :, :resident], theirs.run(None, feed)[1][:, :, :resident], atol=1e-5)


def test_recurrent_state_beside_a_cache(tmp_path):
    mlp = """t = Transpose <perm = [0,2,1]> (a) c, "present.1.conv" = com.microsoft.CausalConvWithState
        <ndim = 1, activation = "silu"> (t, taps, "", "past.1.conv") u = Transpose <perm = [0,2,1]> (c)
        z, "present.2.recurrent" = com.microsoft.LinearAttention <q_num_heads = 4, kv_num_heads = 4, update_rule = "linear">
        (u, a, a, "past.2.recurrent")"""
    model = onnx.load(genai(tmp_path, mlp=mlp, taps=(64, 1, 3)))
    zeros = {"past.1.conv": np.zeros((1, 64, 2), np.float32), "past.2.recurrent": np.zeros((1, 4, 16, 16), np.float32)}
    for name, array in zeros.items():
        for ports, port in ((model.graph.input, name), (model.graph.output, name.replace("past", "present"))):
            ports.append(onnx.helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, ["batch", *array.shape[1:]]))
    onnx.save(model, tmp_path / "model.onnx")
    expected = truth(tmp_path / "model.onnx", TOKENS[:40], **zeros)
    decoder = tessera.Decoder(tmp_path)
    assert_follows(decoder, expected)
    decoder.rewind(4)
    with pytest.raises(tessera.Error, match="out of range"):
        decoder.feed(TOKENS)
    assert_follows(decoder, expected)
    decoder.reset()
    assert_follows(decoder, expected)


def test_a_file_alone_a_long_prompt_and_a_float16_cache(tmp_path):
    path = genai(tmp_path)
    expected = truth(path, TOKENS)
    assert_follows(tessera.Decoder(path), expected, (290, 1, 9))
    assert_follows(tessera.Decoder(path, state_precision="fp16"), expected, atol=2e-3)
    halved = tessera.Decoder(configured(tmp_path), state_precision="fp16")
    assert_follows(halved, expected, atol=2e-3)
    assert {array.dtype for array in halved._session.get_state().values()} == {np.dtype(np.float16)}


def test_a_shared_buffer_of_a_fixed_size(tmp_path):
    expected = truth(genai(tmp_path), TOKENS[:32])
    decoder = tessera.Decoder(genai(tmp_path, past="32", head="16"))
    assert_follows(decoder, expected)
    decoder.rewind(6)
    assert_follows(decoder, expected, (1, 18))
    with pytest.raises(tessera.UsageError, match="context of 32"):
        decoder.feed([1])


def test_rewinding_and_errors_leave_a_sound_cache(tmp_path):
    expected = truth(genai(tmp_path), TOKENS[:30])
    decoder = tessera.Decoder(configured(tmp_path))
    assert (decoder.context, decoder.vocabulary) == (CONTEXT, VOCABULARY)
    decoder.feed([*TOKENS[:3], 7, 7, 7])
    decoder.rewind(3)
    for ids, message in (
        ([1, VOCABULARY], "id 50 is outside the vocabulary"),
        ([-1], "id -1 is outside"),
        ([], "one or more token ids"),
        ([0.5], "one or more token ids"),
        ([[1], [2]], "one or more token ids"),
        (TOKENS, "300 tokens after 3 would pass the model's context of 300"),
    ):
        with pytest.raises(tessera.UsageError, match=message):
            decoder.feed(ids)
    for count in (-1, 4):
        with pytest.raises(tessera.UsageError, match="cannot go back"):
            decoder.rewind(count)
    assert_follows(decoder, expected)
    decoder.reset()
    assert_follows(decoder, expected)


def test_a_prompt_that_fails_in_its_second_chunk_is_taken_back(tmp_path):
    path = genai(tmp_path)
    decoder = tessera.Decoder(path)
    decoder.feed(TOKENS[:3])
    with pytest.raises(tessera.Error, match="out of range"):
        decoder.feed(TOKENS)
    assert decoder.length == 3
    assert_follows(decoder, truth(path, TOKENS[:30]))


def test_an_executable_is_a_decoder_whoever_saved_it(tmp_path):
    path = genai(tmp_path)
    expected = truth(path, TOKENS[:20])
    tessera.InferenceSession(path).save(tmp_path / "plain.tsx")
    used = tessera.Decoder(configured(tmp_path))
    used.feed(TOKENS[:2])
    used.save(tmp_path / "used.tsx")
    for name in ("plain.tsx", "used.tsx"):
        assert_follows(tessera.Decoder(tmp_path / name), expected)


def test_what_is_no_decoder_is_refused(tmp_path):
    with pytest.raises(tessera.UsageError, match="holds none of"):
        tessera.Decoder(tmp_path)
    with pytest.raises(tessera.Error, match="cannot read"):
        tessera.Decoder(tmp_path / "missing.onnx")
    saved(tmp_path / "other.onnx", "g (int64[1,n] input_ids) => (logits) { logits = Neg(input_ids) }")
    with pytest.raises(tessera.UsageError, match="no key-value cache"):
        tessera.Decoder(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(tessera.Error, match=r"config\.json"):
        tessera.Decoder(tmp_path)


def test_an_interrupt_after_any_run_is_taken_back(tmp_path, monkeypatch):
    path = genai(tmp_path)
    decoder, run = tessera.Decoder(path), tessera.InferenceSession.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    decoder.feed(TOKENS[:3])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tessera.InferenceSession, "run", interrupted)
        decoder.feed([7, 7])
    assert decoder._session._compiled.state_length("present.0.key") == decoder.length == 3
    assert_follows(decoder, truth(path, TOKENS[:30]))


# ---- Plain exports. A logit here is a sum over the cache, so the truth is NumPy's.

EMBEDDING = np.random.default_rng(3).normal(size=(VOCABULARY, 2, VOCABULARY)).astype(np.float32)


def summing(folder, nodes):
    """Its cache has the positions before the heads."""
    text = f"""g (int64[1,tokens] input_ids, float[1,past,2,{VOCABULARY}] "past.0")
        => (float[1,1,{VOCABULARY}] logits, "present.0") <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        x = Gather(embedding, input_ids) {nodes}
        sum = ReduceSum(all, one) logits = ReduceSum <keepdims = 0> (sum, two) }}"""
    return saved(folder / "model.onnx", text, embedding=EMBEDDING)


def test_a_cache_with_its_positions_on_another_axis(tmp_path):
    decoder = tessera.Decoder(summing(tmp_path, 'all = Concat <axis = 1> ("past.0", x) "present.0" = Identity(all)'))
    expected = EMBEDDING[TOKENS].sum(1).cumsum(0)
    assert_follows(decoder, expected)
    decoder.rewind(7)
    assert_follows(decoder, expected)


@pytest.mark.parametrize("back", [1, 3, 6, 9])
def test_rewinding_a_cache_that_drops_old_keys(tmp_path, back):
    nodes = """longer = Concat <axis = 1> ("past.0", x) window = Constant <value = int64[1] {-4}> ()
        end = Constant <value = int64[1] {1000}> () all = Slice(longer, window, end, one) "present.0" = Identity(all)"""
    decoder = tessera.Decoder(summing(tmp_path, nodes))
    decoder.feed(TOKENS[:9])
    decoder.rewind(back)
    kept = [*TOKENS[: 9 - back], 5]
    np.testing.assert_allclose(decoder.feed([5]), EMBEDDING[kept[-4:]].sum((0, 1)), atol=1e-4)


@pytest.mark.parametrize("switch", [8, 270])
def test_all_keys_follow_a_switch_of_frequencies(tmp_path, switch):
    nodes = f"""t = Shape <start = 1, end = 2> ("past.0") n = Shape <start = 1> (input_ids) total = Add(t, n)
        most = Constant <value = int64 {{{switch}}}> () long = Greater(total, most) negated = Neg(x)
        key = Where(long, negated, x) all = Concat <axis = 1> ("past.0", key) "present.0" = Identity(all)"""
    config = {"original_max_position_embeddings": switch, "rope_scaling": {"long_factor": [2]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    decoder = tessera.Decoder(summing(tmp_path, nodes))
    expected = EMBEDDING[TOKENS].sum(1).cumsum(0)
    expected[switch:] *= -1
    assert_follows(decoder, expected, (switch + 9, 1), atol=1e-3)
    decoder.rewind(12)
    assert_follows(decoder, expected, (1, 1, 1, 1, 3), atol=1e-3)


# ---- What ONNX Runtime's optimiser writes.

SPLIT = ["float[batch,2,past,16] past_key, float[batch,2,past,16] past_value", "present_key, present_value"]
STACKED = ["float[2,batch,2,past,16] past_0", "present_0"]
CAUSAL = "<num_heads = 2, unidirectional = 1>"
OPTIMISED = {
    "separate": (*SPLIT, f'MultiHeadAttention {CAUSAL} (x, x, t, bias, attention_mask, "", past_key, past_value)'),
    "biased": (*SPLIT, 'MultiHeadAttention <num_heads = 2> (x, x, t, "", "", added, past_key, past_value)'),
    "stacked": (*STACKED, f"Attention {CAUSAL} (x, weights, bias, attention_mask, past_0)"),
    "unmasked": (*STACKED, f'Attention {CAUSAL} (x, weights, bias, "", past_0)'),
    "quantized": (*STACKED, f'QAttention {CAUSAL} (q, codes, bias, step, step, attention_mask, "", "", past_0)'),
}


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("form", OPTIMISED)
def test_fused_attention_with_a_past_serves_every_length(tmp_path, form, precision):
    pasts, presents, node = OPTIMISED[form]
    text = f"""g (int64[batch,tokens] input_ids, int32[batch,total] attention_mask,
        float[batch,2,tokens,total] added_mask, {pasts}) => (y, {presents}) <float step = {{0.02}}> {{
        x = Gather(embedding, input_ids) t = Tanh(x) q = QuantizeLinear(x, step) added = Neg(added_mask)
        y, {presents} = com.microsoft.{node} }}"""
    random = np.random.default_rng(4)
    codes = random.integers(-20, 20, (32, 96), np.int8)
    path = saved(tmp_path / "m.onnx", text, embedding=(VOCABULARY, 32), weights=(32, 96), bias=(96,), codes=codes)
    ours = tessera.InferenceSession(path, state={"past_*": "present_*"}, state_precision=precision)
    theirs = onnxruntime.InferenceSession(path)
    shape = (2, 3, 2, 0, 16) if "past_0" in pasts else (3, 2, 0, 16)
    caches = {each.name: np.zeros(shape, np.float32) for each in theirs.get_inputs()[3:]}
    mask = np.ones((3, 20), np.int32)
    mask[0, 1:4] = mask[2, 2] = total = 0
    for count in (5, 1, 1, 3, 1):
        total += count
        feed = {"input_ids": random.integers(0, VOCABULARY, (3, count)), "attention_mask": mask[:, :total].copy()}
        feed["added_mask"] = random.normal(size=(3, 2, count, total)).astype(np.float32)
        expected, *rest = theirs.run(None, feed | caches)
        caches = dict(zip(caches, rest, strict=True))
        np.testing.assert_allclose(ours.run(None, feed)[0], expected, atol=2e-3 if precision else 1e-5)
    for name, cache in caches.items():
        np.testing.assert_allclose(ours.get_state(name), cache, atol=2e-3 if precision else 1e-5)
    assert ours.notes() == []


# ---- Optimum's form. One tensor serves as both keys and values.

SELF, CROSS = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
RESULTS = f'float[batch,tokens,{VOCABULARY}] logits, float[batch,2,total,16] "present.0.decoder.key"'
ALL_RESULTS = RESULTS + ', float[batch,2,source,16] "present.0.encoder.key"'
IDS, HIDDEN = "int64[batch,tokens] input_ids", "float[batch,source,32] encoder_hidden_states"
PASTS = f"float[batch,2,past,16] {SELF}, float[batch,2,source,16] {CROSS}"
WEIGHTS = {
    "embedding": (VOCABULARY, 32),
    "places": (CONTEXT, 32),
    "head": (32, VOCABULARY),
    "heads": np.array([0, 0, 2, 16]),
    "merged": np.array([0, 0, 32]),
}


def layer(has_past):
    """As PyTorch traces it: the graph with a past saw one token, and has no causal mask."""
    attend = """{0}_t = Transpose <perm = [0,1,3,2]> ({1}) {0}_s = MatMul({2}, {0}_t) {3}
        {0}_p = Softmax({0}_m) {0} = MatMul({0}_p, {1})"""
    causal = """square = Concat <axis = 0> (n, n) low = ConstantOfShape <value = float[1] {-1e9}> (square)
        above = Constant <value = int64 {1}> () mask = Trilu(low, above) own_m = Add(own_s, mask)"""
    cache = (
        f"""first = Shape <start = 2, end = 3> ({SELF}) "present.0.decoder.key" = Concat <axis = 2> ({SELF}, q)
        source = Identity({CROSS}) "present.0.encoder.key" = Constant <value = float[0,2,1,16] {{}}> ()"""
        if has_past
        else """first = Sub(n, n) "present.0.decoder.key" = Identity(q) h = Reshape(encoder_hidden_states, heads)
        source = Transpose <perm = [0,2,1,3]> (h) "present.0.encoder.key" = Identity(source)"""
    )
    return f"""n = Shape <start = 1> (input_ids) end = Add(first, n) place = Slice(places, first, end)
        e = Gather(embedding, input_ids) x = Add(e, place)
        y = Reshape(x, heads) q = Transpose <perm = [0,2,1,3]> (y) {cache}
        {attend.format("own", '"present.0.decoder.key"', "q", "own_m = Identity(own_s)" if has_past else causal)}
        {attend.format("cross", "source", "own", "cross_m = Identity(cross_s)")}
        back = Transpose <perm = [0,2,1,3]> (cross) z = Reshape(back, merged) logits = MatMul(z, head)"""


@pytest.mark.parametrize("file", ["", "decoder_with_past_model.onnx"])
def test_an_encoder_decoder_merged_or_in_two_files(tmp_path, file):
    encoder = "g (float[batch,source,32] features) => (float[batch,source,32] hidden) { hidden = Tanh(features) }"
    saved(tmp_path / "encoder_model.onnx", encoder)
    whole = saved(
        tmp_path / "decoder_model.onnx", f"g ({IDS}, {HIDDEN}) => ({ALL_RESULTS}) {{ {layer(False)} }}", **WEIGHTS
    )
    saved(
        tmp_path / "decoder_with_past_model.onnx", f"g ({IDS}, {PASTS}) => ({RESULTS}) {{ {layer(True)} }}", **WEIGHTS
    )
    branches = (f"{side}_branch = b () => ({ALL_RESULTS}) {{ {layer(side == 'then')} }}" for side in ("then", "else"))
    merged = f"""g ({IDS}, {HIDDEN}, {PASTS}, bool[1] use_cache_branch) => ({ALL_RESULTS}) {{
        logits, "present.0.decoder.key", "present.0.encoder.key" = If <{", ".join(branches)}> (use_cache_branch) }}"""
    saved(tmp_path / "decoder_model_merged.onnx", merged, **WEIGHTS)

    decoder = tessera.Decoder(tmp_path / file)
    with pytest.raises(tessera.UsageError, match=r"encode\(\) first"):
        decoder.feed([1])
    for length in (7, 6):
        features = np.random.default_rng(length).normal(size=(length, 32)).astype(np.float32)
        expected = truth(whole, TOKENS[:20], encoder_hidden_states=np.tanh(features)[None])
        decoder.encode(features)
        assert_follows(decoder, expected)
        decoder.reset()
        assert_follows(decoder, expected)
