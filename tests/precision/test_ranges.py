"""How large and small each value gets, and which large constants are masks."""

import numpy as np
import onnx_ir as ir
import pytest
from precision_support import PLAIN, floats, run, typed
from support import SHARED, needs_shared
from test_emulation import NORM, WHERE_IT_OVERFLOWS

from npudoctor.graph.queries import infer_types
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.headroom import layers_of
from npudoctor.precision.ranges import measure_ranges


def peaks(model, **feed):
    return {name: seen.peak for name, seen in measure_ranges(model, [feed], run).items()}


@pytest.mark.parametrize("gain", [1, 1e5])
@pytest.mark.parametrize("mask", [-3.4e38, -1e9, -65504, -np.inf])
@pytest.mark.parametrize(
    "masking",
    [
        "s = Where(hidden, low, x)",
        "h = Cast<to=1>(hidden)  bias = Mul(h, low)  s = Add(x, bias)",
        "s = Add(x, table)",
    ],
)
def test_it_looks_past_a_mask_but_not_past_what_it_masks(masking, mask, gain):
    if "Mul" in masking:
        mask = max(mask, -3e38)  # zero times infinity is NaN
    text = f"g (T[3] x, bool[3] hidden) => (T[3] y) {{ {masking}  y = Softmax(s) }}"
    model = typed(text, low=float(mask), table=floats(0, 0, mask))
    found = peaks(model, x=floats(2, -3, 1) * gain, hidden=np.array([0, 0, 1], bool))
    assert found["s"] == max(found.values()) == 3 * gain


@pytest.mark.parametrize(
    "nodes",
    [
        "big = Mul(x, c)  y = Softmax(big)",
        "big = Mul(x, c)  b = Add(big, x)  y = Softmax(b)",
        "big = Add(x, c)  y = Mul(big, x)",
        "big = Add(x, offsets)  y = Sigmoid(big)",
    ],
)
def test_a_large_gain_or_offset_is_no_mask(nodes):
    model = typed(f"g (T[3] x) => (T[3] y) {{ {nodes} }}", c=-1e6, offsets=floats(-1e6, -300, 0))
    assert peaks(model, x=floats(1, 1, 1))["big"] > 9e5


@needs_shared
def test_a_pressure_in_pascals_is_seen():
    model = ir.load(SHARED / "cases/truth/pressure-add.onnx")
    infer_types(model)
    found = peaks(model, **np.load(SHARED / "cases/truth/pressure-add.npz"))
    assert found["w0"] == 101_325 and found["readings"] > 100_000


@pytest.mark.parametrize("place", WHERE_IT_OVERFLOWS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_it_reaches_into_bodies_and_beyond_the_models_own_type(place, dtype):
    assert max(peaks(typed(WHERE_IT_OVERFLOWS[place], dtype=dtype), x=np.array([3, 300], dtype)).values()) == 90_000


def test_a_divisor_is_known_by_its_least_number_over_all_feeds():
    model = typed("g (T[2] x) => (T[2] y) { d = Abs(x)  n = Neg(x)  y = Div(n, d) }")
    ranges = measure_ranges(model, [{"x": floats(1, 3)}, {"x": floats(8, 2**-20)}], run)
    assert ranges["d"] == (8, 2, 2**-20) and ranges["n"] == (8, 2, 2)


def test_nothing_is_claimed_if_the_cpu_cannot_run_it():
    assert measure_ranges(typed(WHERE_IT_OVERFLOWS["main graph"]), [{}], lambda model, feeds: None) is None


def layers(model, arithmetic=PLAIN, **feed):
    return {layer.node: layer.peak for layer in layers_of(model, arithmetic, [feed], run)}


def test_a_layer_counts_what_it_is_the_first_to_read_and_not_what_only_saturates():
    text = "g (T[1] x) => (T[1] y) { a = Sub(x, c)  big = Mul(a, a)  s = Mul(big, half)  y = Tanh(s) }"
    assert layers(typed(text, c=100_000.0, half=0.5), x=floats(101_000)) == {"a": 101_000, "s": 0.5, "y": 1}


def test_the_square_inside_a_norm_counts_unless_it_is_fused():
    model, x = typed(NORM.format(1, "r = Sqrt(a)  y = Div(x, r)"), two=2.0, eps=1e-6), np.full((4, 8), 300, np.float32)
    assert (
        max(layers(model, x=x).values()) == 90_000 and max(layers(model, Arithmetic(fuses=True), x=x).values()) == 300
    )
