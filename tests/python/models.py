"""Small models for the package's tests, in ONNX's own text form."""

import onnx.parser

# y = x * [2, 3]
SCALER = "scaler (float[N,2] x) => (float[N,2] y) <float[2,2] w = {2, 0, 0, 3}> { y = MatMul(x, w) }"

# As many rounds as `rounds` says, of a product that keeps its numbers bounded.
SPINNER = """spinner (int64 rounds, float[256,256] x) => (float[256,256] y) {
    y = Loop(rounds, "", x) <body = round (int64 i, bool go, float[256,256] a) => (bool on, float[256,256] b) {
        on = Identity(go)
        p = MatMul(a, a)
        b = Tanh(p)
    }>
}"""


def parse(text, opsets='"": 21'):
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")


def serialised(text, opsets='"": 21'):
    return parse(text, opsets).SerializeToString()
