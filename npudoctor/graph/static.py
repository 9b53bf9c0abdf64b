"""Which shapes are known before a model runs, and folding the arithmetic that only works them out."""

import contextlib
import logging
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from npudoctor.graph.defaults import defaults_hidden
from npudoctor.graph.foresight import Foresight, known_size
from npudoctor.graph.formats import ONNX, format_of
from npudoctor.graph.parts import FIRST_IR_WITH_PLAIN_WEIGHTS
from npudoctor.graph.queries import bodies_of, dims, fed_inputs, infer_types, is_static, opset, reads

READS_ONLY_SHAPE = ("Shape", "Size")
RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")

# For each operator, the inputs whose values decide the shape of its output.
_DECIDING_INPUTS = {
    **dict.fromkeys(("NonZero", "Unique", "ConstantOfShape", "HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Compress", "OneHot", "Upsample", "AffineGrid"), (1,)),
    **dict.fromkeys(("Split", "SplitToSequence", "Squeeze", "Unsqueeze", "CenterCropPad", "Col2Im", "DFT"), (1,)),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
    "Pad": (1, 3),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
}
_QUANTIZATION = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_INDEX_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
_MOST_INDICES_FOLDED = 2**18
_MOST_FLOATS_FOLDED = 2**12
_SPLIT_COUNTS_ITS_OUTPUTS = 18

logging.getLogger("onnxscript").addHandler(logging.NullHandler())  # it warns of each node that it leaves alone


def fold_shapes(model: ir.Model) -> None:
    """Replaces, in place, the shape arithmetic that static inputs make constant with its results.

    Nodes that turn out to do nothing go too. The others keep their names, and weights and defaults stay as they are.
    """
    if format_of(model) is not ONNX:
        return
    from onnx_ir.passes import common  # these take a second to import
    from onnxscript import optimizer

    _forget_symbols(model)
    with defaults_hidden(model), optimizing(model):
        model.ir_version = max(model.ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS)
        common.RemoveInitializersFromInputsPass()(model)
        while True:
            # Sizes that do not suit the graph stop the optimizer. A trial then says what is wrong with them.
            with contextlib.suppress(RuntimeError):
                optimizer.fold_constants(
                    model, onnx_shape_inference=True, should_fold=_is_small, output_size_limit=_MOST_INDICES_FOLDED
                )
            common.RemoveUnusedNodesPass()(model)
            if not (_fold_splits(model) or _infers_more(model)):
                break


@contextlib.contextmanager
def optimizing(model: ir.Model) -> Iterator[None]:
    """Keeps onnxscript's folding quiet, and tidies up after it."""
    with np.errstate(all="ignore"):
        yield
    for node in model.graph.all_nodes():
        if node.op_type == "Split" and opset(model) < _SPLIT_COUNTS_ITS_OUTPUTS:
            node.attributes.pop("num_outputs", None)  # it writes that in any operator set, where parts are equal
        for value in (*filter(None, node.inputs), *node.outputs):
            value.metadata_props.pop("pkg.onnxscript.optimizer.folded_from", None)


def data_dependent_nodes(model: ir.Model) -> list[ir.Node]:
    """Returns the top-level nodes whose output's shape depends on the values of the inputs.

    Those are the causes, not every node after them. One in a body or a function counts for the node that holds it.
    """
    return _causes(model, model.graph, set(fed_inputs(model)))


def is_shape_argument(node: ir.Node, index: int) -> bool:
    """Says whether the values of this input decide the shape of the node's result."""
    return not node.domain and index in _DECIDING_INPUTS.get(node.op_type, ())


def data_values(model: ir.Model, sources: Collection[ir.Node] = ()) -> set[ir.Value]:
    """Returns the top-level values that follow from more than shapes and constants, or from a node of `sources`."""
    data = set(fed_inputs(model))
    for node in model.graph:
        if node in sources or _gives_data(node, data):
            data.update(node.outputs)
    return data


def variable_values(model: ir.Model) -> set[ir.Value]:
    """Returns the top-level values that follow from the inputs, if only from their shapes, or from chance."""
    variable = set(fed_inputs(model))
    for node in model.graph:
        if node.op_type in RANDOM or not variable.isdisjoint(reads(node)):
            variable.update(node.outputs)
    return variable


def _gives_data(node: ir.Node, data: set[ir.Value]) -> bool:
    return node.op_type in RANDOM or (node.op_type not in READS_ONLY_SHAPE and not data.isdisjoint(reads(node)))


def _causes(model: ir.Model, nodes: Iterable[ir.Node], data: set[ir.Value]) -> list[ir.Node]:
    """Adds to `data` on the way."""
    found = []
    for node in nodes:
        if _gives_data(node, data):
            if _is_cause(model, node, data):
                found.append(node)
            data.update(node.outputs)
    return found


def _is_cause(model: ir.Model, node: ir.Node, data: set[ir.Value]) -> bool:
    if function := model.functions.get(node.op_identifier()):
        passed = {inner for inner, outer in zip(function.inputs, node.inputs, strict=False) if outer in data}
        return bool(_causes(model, function, passed))
    for body in bodies_of(node):
        data.update(body.inputs[1:] if node.op_type == "Loop" else body.inputs)  # a Loop's first only counts
        if _causes(model, body, data):
            return True
    if node.op_type == "Loop":  # outputs beyond the carried ones have a row for each turn
        return len(node.outputs) > len(node.inputs) - 2 and not data.isdisjoint(node.inputs[:2])
    return any(value in data and is_shape_argument(node, index) for index, value in enumerate(node.inputs))


def _is_small(node: ir.Node) -> bool:
    """Whether a node of constants may be folded: it neither reads a weight nor would make one."""
    if node.op_type in _QUANTIZATION:
        return False
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    return all(known_size(value) <= _most_folded(value) for value in values)


def _fold_splits(model: ir.Model) -> bool:
    """Folds each Split of a constant, which the optimizer leaves for its several outputs. Says whether any was."""
    splits, foresight = [node for node in model.graph if node.op_type == "Split"], Foresight(model)
    for node in filter(_is_small, splits):
        pieces = [ir.tensor(piece) for piece in map(foresight.of, node.outputs) if piece is not None]
        if len(pieces) == len(node.outputs):
            constants = [ir.node("Constant", [], {"value": piece}) for piece in pieces]
            results = [constant.outputs[0] for constant in constants]
            ir.convenience.replace_nodes_and_values(model.graph, node, [node], constants, node.outputs, results)
    return any(node.graph is None for node in splits)


def _most_folded(value: ir.Value) -> int:
    return _MOST_INDICES_FOLDED if value.dtype in _INDEX_TYPES else _MOST_FLOATS_FOLDED


def _forget_symbols(model: ir.Model) -> None:
    """Exporters give one name to sizes that differ, and the optimizer would believe them."""
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if shape := dims(value):
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in shape])


def _infers_more(model: ir.Model) -> bool:
    """The optimizer does not see through functions, If and Loop, as whole-graph inference does."""
    before = _count_open(model)
    if before:
        infer_types(model)
    return _count_open(model) < before


def _count_open(model: ir.Model) -> int:
    return sum(not is_static(value) for node in model.graph for value in node.outputs if value.name)
