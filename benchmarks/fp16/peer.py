"""peer.py MODEL [TOKENIZER_JSON] [--seconds N]: npudoctor's search beside that of onnxconverter-common.

That one runs each candidate on ONNX Runtime's CPU, where FP16 does not overflow, and so would accept the first. Here
each is run in the plain emulation. Both get the same feed, and run on one thread in this process. Where the peer
stops with an error, a plain bisection is the baseline.
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import onnx
import onnx_ir as ir
from judge import feeds_for
from onnxconverter_common import auto_mixed_precision as peer
from plain_emulation import FLOAT, HALF, error, in_fp16, session

from npudoctor.graph.store import Store
from npudoctor.precision.arithmetic import Arithmetic
from npudoctor.precision.emulation import emulated
from npudoctor.precision.harm import locate_harm
from npudoctor.precision.ranges import measure_ranges
from npudoctor.precision.repair import Aims, repaired
from npudoctor.progress import Progress

LIMIT = 0.02


class OutOfTime(Exception):
    pass


def by_the_peer(model, feed, seconds):
    """Returns its seconds, its trials, and the nodes that it leaves in FP32, or None if it had not ended."""
    plain, trials, start = peer.get_tensor_values_using_ort, [], time.process_time()

    def run(candidate, inputs, names=None, options=None):
        if names or not any(value.type.tensor_type.elem_type == HALF for value in candidate.graph.value_info):
            return plain(candidate, inputs, names, options)
        if time.process_time() - start > seconds:
            raise OutOfTime
        trials.append(None)
        copy = onnx.ModelProto.FromString(candidate.SerializeToString())
        return session(in_fp16(copy, only_halves=True)).run(None, inputs)

    def is_close(wanted, got):
        return max(map(error, got, wanted)) <= LIMIT

    peer.get_tensor_values_using_ort, printed, left = run, io.StringIO(), None
    with contextlib.redirect_stdout(printed), contextlib.suppress(OutOfTime):
        mixed = onnx.shape_inference.infer_shapes(peer.auto_convert_mixed_precision(model, feed, is_close))
        wide = {value.name for value in mixed.graph.value_info if value.type.tensor_type.elem_type == FLOAT}
        left = sum(node.op_type not in ("Cast", "Constant") and node.output[0] in wide for node in mixed.graph.node)
    return time.process_time() - start, len(trials), left


def by_bisection(model, feed, seconds):
    """Rounds a stretch of nodes if the outputs stay right, and otherwise tries its halves. Returns as the peer does."""
    start, trials = time.process_time(), 0
    wanted = session(model).run(None, feed)
    graph = onnx.shape_inference.infer_shapes(model).graph
    floats = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == FLOAT}
    stretches = [[node.output[0] for node in graph.node if node.output[0] in floats]]
    spared = set(stretches[0])
    while stretches and time.process_time() - start < seconds:
        stretch, trials = stretches.pop(0), trials + 1
        got = session(in_fp16(model, spared=spared - set(stretch))).run(None, feed)
        if max(map(error, got, wanted)) <= LIMIT:
            spared -= set(stretch)
        elif half := len(stretch) // 2:
            stretches += [stretch[:half], stretch[half:]]
    return time.process_time() - start, trials, None if stretches else len(spared)


def by_npudoctor(path, feed, store):
    """Emulates, names the nodes, repairs and emulates again. Returns the seconds, the sessions, and the error."""
    start, sessions = time.process_time(), []

    def run(model, feeds):
        sessions.append(None)
        running = session(store.save(model).path)
        names = [port.name for port in running.get_outputs()]
        return [dict(zip(names, running.run(names, one), strict=True)) for one in feeds]

    def off(outputs):
        return max(error(outputs[0][name], wanted[name]) for name in wanted)

    model = store.save(ir.load(path)).model
    [wanted] = run(model, [feed])
    if off(run(emulated(model, Arithmetic()), [feed])) > LIMIT:
        ranges = measure_ranges(model, [feed], run)
        locate_harm(model, Arithmetic(), [feed], ranges, run, lambda outputs: off(outputs) / LIMIT)
        model = repaired(model, [feed], run, Aims()).model
    left = off(run(emulated(model, Arithmetic()), [feed]))
    return time.process_time() - start, len(sessions), left


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokenizer", nargs="?")
    parser.add_argument("--seconds", type=float, default=600)
    arguments = parser.parse_args()
    model = onnx.load(arguments.model)
    feed = feeds_for(model, arguments.tokenizer)[1]
    with tempfile.TemporaryDirectory() as folder:
        seconds, sessions, left = by_npudoctor(arguments.model, feed, Store(Path(folder), Progress()))
    print(f"npudoctor: {seconds:.2f} s, {sessions} sessions, {left:.2%} off, with no node out of FP16", flush=True)
    try:
        name, (seconds, trials, nodes) = "peer", by_the_peer(model, feed, arguments.seconds)
    except Exception as failure:
        print(f"peer: {failure!r}")
        name, (seconds, trials, nodes) = "bisection", by_bisection(model, feed, arguments.seconds)
    print(f"{name}: {seconds:.2f} s, {trials} trials, {'not ended' if nodes is None else f'{nodes} nodes out of FP16'}")


if __name__ == "__main__":
    main()
