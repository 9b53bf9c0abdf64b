"""Small models of each kind, and a CPU that runs in the test's own process."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from npudoctor.graph.parts import lift_constants
from npudoctor.graph.queries import infer_types, is_static, values_of
from npudoctor.loader.plan import NotServed
from npudoctor.loader.steps import inputs_of, run_step
from npudoctor.numerics.domain import Domain
from npudoctor.numerics.feeds import make_feeds
from npudoctor.serving.planner import Planner
from npudoctor.serving.script import part_of
from npudoctor.serving.wishes import Wishes

END = 2**63 - 1


def proto_of(text, opset=17, **weights):
    """A weight is a shape, to be filled with random numbers, or an array. A list or an int stands for int64."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = (random.normal(size=weight) / np.sqrt(max(1, np.prod(weight) / max(weight)))).astype("f")
        array = np.float32(weight) if isinstance(weight, float) else np.asarray(weight)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return proto


def parse(text, opset=17, **weights):
    return typed(proto_of(text, opset, **weights))


def typed(proto):
    model = ir.from_proto(proto)
    lift_constants(model)
    infer_types(model)
    return model


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feed: dict(zip((port.name for port in session.get_outputs()), session.run(None, feed), strict=True))


def runner_of(program):
    """Runs a program as the loader does, with no way back to the original."""
    sessions = {name: session_of(part) for name, part in program.parts.items()}
    parts = {
        name: part_of(name, part, "cpu" if name in program.on_cpu else "target") for name, part in program.parts.items()
    }
    return lambda feed: (
        feed | run_step(lambda name, arrays: sessions[name](inputs_of(parts[name], arrays)), program.step, feed)
    )


class LocalCpu:
    def made_up(self, model, shapes, most):
        return make_feeds(model, shapes, Domain())

    def run(self, model, feeds):
        return self._each(session_of(model), feeds)

    def run_program(self, program, original, feeds):
        return self._each(runner_of(program), feeds)

    def _each(self, run, feeds):
        results = []
        for feed in feeds:
            try:
                results.append(run(feed))
            except Exception:
                results.append(None)
        return results


class Serving:
    """A model, and the program that serves it."""

    def __init__(self, model, service=None, **wishes):
        self.original = session_of(model)
        self.service = service or Planner(model, Wishes(**wishes), LocalCpu()).service()
        self.run = runner_of(self.service.program)
        self.served = {one.name: one for one in self.service.served}
        for name, part in self.service.program.parts.items():
            assert name in self.service.program.on_cpu or all(is_static(v) for v in values_of(part.graph) if v.name)

    def assert_same(self, feed):
        got = self.run(feed)
        for name, wanted in self.original(feed).items():
            np.testing.assert_allclose(got[name], wanted, atol=1e-4 * np.abs(wanted).max(initial=1), strict=True)

    def refuses(self, feed):
        try:
            self.run(feed)
        except NotServed:
            return True
        return False


def noise(*shape, seed=1):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f")


def tokens(*shape):
    return np.random.default_rng(shape).integers(0, 50, shape)


def encoder(has_mask=True, positions=128):
    """One layer of attention, with a table of positions and a mean over the tokens."""
    inputs = "int64[batch, length] ids" + ", int64[batch, length] attention_mask" * has_mask
    masking = """seen = Cast<to=1>(attention_mask) unseen = Sub(seen, one) penalty = Mul(unseen, large)
        row = Unsqueeze(penalty, axis1) masked = Add(scores, row)"""
    pooling = """weight = Unsqueeze(seen, axis2) kept = Mul(y, weight) total = ReduceSum<keepdims=0>(kept, axis1)
        number = ReduceSum(seen, axis1) pooled = Div(total, number)"""
    return proto_of(
        f"""g ({inputs}) => (float[batch, length, 8] y, float[batch, 8] pooled) {{
            words = Gather(table, ids) shape = Shape(ids) length = Slice(shape, axis1, axis2)
            places = Slice(position_table, axis0, length, axis0) x = Add(words, places)
            q = MatMul(x, wq) k = Transpose<perm=[0, 2, 1]>(x) scores = MatMul(q, k)
            {masking if has_mask else "masked = Identity(scores)"}
            p = Softmax(masked) y = MatMul(p, x)
            {pooling if has_mask else "pooled = ReduceMean<axes=[1], keepdims=0>(y)"}
        }}""",
        **{"table": (50, 8), "position_table": (positions, 8), "wq": (8, 8), "one": 1.0, "large": 1e4},
        **{"axis0": [0], "axis1": [1], "axis2": [2]},
    )


def _decoder_nodes(has_past, has_positions, has_mask, is_causal, suffix=""):
    lines = [
        "shape# = Shape(ids) new# = Gather(shape#, i1) words# = Gather(table, ids)",
        "past_shape# = Shape(past_key) before# = Gather(past_shape#, i1)" if has_past else "before# = Identity(i0)",
        "total# = Add(before#, new#) own# = Range(before#, total#, i1) all# = Range(i0, total#, i1)",
        f"places# = Gather(position_table, {'position_ids' if has_positions else 'own#'}) x# = Add(words#, places#)",
        "q# = MatMul(x#, wq) k# = MatMul(x#, wk)",
        "present_key# = Concat<axis=1>(past_key, k#)" if has_past else "present_key# = Identity(k#)",
        "keys# = Transpose<perm=[0, 2, 1]>(present_key#) scores# = MatMul(q#, keys#)",
        "column# = Unsqueeze(own#, axis1) later# = Greater(all#, column#) causal# = Where(later#, lowest, scores#)",
        f"allowed# = Identity({'causal#' if is_causal else 'scores#'})",
        "seen# = Cast<to=9>(attention_mask) row# = Unsqueeze(seen#, axis1) masked# = Where(row#, allowed#, lowest)"
        if has_mask
        else "masked# = Identity(allowed#)",
        "p# = Softmax(masked#) mixed# = MatMul(p#, present_key#) h# = Add(mixed#, x#) logits# = MatMul(h#, head)",
    ]
    return "\n".join(lines).replace("#", suffix)


def decoder(has_positions=True, has_mask=True, is_merged=False, is_causal=True, positions=160):
    """One layer with a cache, as exporters write it: the name of the mask's length is true only for one new token."""
    inputs = "int64[batch, new] ids, float[batch, past, 8] past_key"
    inputs += (
        ', int64[batch, "past + 1"] attention_mask' * has_mask + ", int64[batch, new] position_ids" * has_positions
    )
    outputs = "(float[?, ?, 50] logits{0}, float[?, ?, 8] present_key{0})"
    nodes = _decoder_nodes(True, has_positions, has_mask, is_causal)
    if is_merged:
        inputs += ", bool[1] use_cache_branch"
        then, other = (
            f"{name} () => {outputs.format(name)} {{ {_decoder_nodes(has_past, has_positions, has_mask, True, name)} }}"
            for name, has_past in (("next", True), ("first", False))
        )
        nodes = f"logits, present_key = If(use_cache_branch) <then_branch = {then}, else_branch = {other}>"
    return proto_of(
        f"g ({inputs}) => {outputs.format('')} {{ {nodes} }}",
        **{"table": (50, 8), "position_table": (positions, 8), "wq": (8, 8), "wk": (8, 8), "head": (8, 50)},
        **{"i0": 0, "i1": 1, "axis1": [1], "lowest": -1e9},
    )


def generate(run, names, prompt, count):
    """A user's greedy loop. `run` takes and gives dicts, and `names` are the model's inputs."""
    ids, past, logits = prompt, np.zeros((len(prompt), 0, 8), "f"), []
    for _ in range(count):
        total = past.shape[1] + ids.shape[1]
        feed = {
            "ids": ids,
            "past_key": past,
            "attention_mask": np.ones((len(ids), total), np.int64),
            "position_ids": np.tile(np.arange(past.shape[1], total), (len(ids), 1)),
            "use_cache_branch": np.array([past.shape[1] > 0]),
        }
        outputs = run({name: feed[name] for name in names})
        logits.append(outputs["logits"])
        ids, past = outputs["logits"][:, -1:].argmax(-1), outputs["present_key"]
    return np.concatenate(logits, 1), past
