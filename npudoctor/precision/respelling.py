"""Other spellings of the formulas that FP16 cannot follow, however they are scaled. Each gives the same in FP32."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.queries import all_nodes, dims, label
from npudoctor.graph.rewrites.replacing import remove_unused, substitute
from npudoctor.graph.rewrites.site import maker
from npudoctor.precision import patterns
from npudoctor.precision.arithmetic import LARGEST, LEAST_EPSILON, MARGIN, TOO_SMALL
from npudoctor.precision.masks import masks_of, numbers_of
from npudoctor.precision.patterns import axes_of, first, only_reader, other_input, scalar
from npudoctor.precision.ranges import UNSEEN, Range, Ranges

_FINITE_MASK = 16000.0  # four may add up
_MASK_OVER_SCORES = 8
_WIDEST_SPREAD = 2**24  # from a norm's least variance to its largest square, for one scale to hold both
_LARGEST_SQUARE, _USUAL_WIDTH = 2**12, 1024
_EPSILON_SHARE = 1e-4  # the most that it may be of a variance that was divided down


class Speller:
    """A model from `prepared`, with its ranges and an editor."""

    def __init__(self, model: ir.Model, ranges: Ranges) -> None:
        self.model, self.editor, self._ranges = model, Editor(model), ranges
        self.op = self.editor.op

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        for node in list(all_nodes(self.model)):
            if node.op_type in op_types and not node.domain and node.graph is not None:
                yield node

    def seen(self, value: ir.Value) -> Range:
        return self._ranges.get(str(value.name), UNSEEN)

    def is_large(self, value: ir.Value) -> bool:
        return self.seen(value).peak > LARGEST / MARGIN

    def is_small(self, value: ir.Value) -> bool:
        return 0 < self.seen(value).least < TOO_SMALL

    def number(self, number: float, like: ir.Value) -> ir.Value:
        assert like.dtype is not None
        return self.editor.constant(np.array(number, like.dtype.numpy()))

    def replace(self, old: ir.Value, new: ir.Value) -> str:
        """Returns the label of the node that gave the old value."""
        node = old.producer()
        assert node is not None
        name = label(node)
        substitute(self.editor, node, {old: new})
        return name


# Edits the model, and yields the label of each node that it replaced.
Respelling = Callable[[Speller], Iterator[str]]


def finite_masks(s: Speller) -> Iterator[str]:
    """Zero times infinity is NaN, and so is a softmax over a row that is all masked."""
    for mask in list(masks_of(s.model)):
        size = max(_FINITE_MASK, _MASK_OVER_SCORES * max(s.seen(carrier).peak for carrier in mask.carriers))
        if any(carrier.is_graph_output() for carrier in mask.carriers):
            size = LARGEST
        numbers, filler = numbers_of(mask.constant), maker(mask.constant, "ConstantOfShape")
        if numbers is None or not size < mask.size < math.inf:
            continue
        finite, readers = np.clip(numbers, -size, size).astype(numbers.dtype), mask.constant.consumers()
        if filler:
            filler.attributes.add(ir.AttrTensor("value", ir.Tensor(finite)))
        for reader in () if filler else readers:
            new = s.editor.constant(finite)
            for position in [at for at, value in enumerate(reader.inputs) if value is mask.constant]:
                reader.replace_input_with(position, new)
            s.editor.insert_before(reader)
        remove_unused([mask.constant])
        yield from map(label, readers)


def means_before_sums(s: Speller) -> Iterator[str]:
    for node in s.nodes("ReduceSum"):
        total, axes, shape = node.outputs[0], axes_of(node), dims(first(node))
        scaling = only_reader(total, "Div", "Mul")
        if not (s.is_large(total) and axes and shape and scaling and (factor := scalar(other_input(scaling, total)))):
            continue
        sizes = [size for axis in axes if isinstance(size := shape[axis], int)]
        keeps_rank = len(dims(scaling.outputs[0]) or ()) == len(dims(total) or ())
        if len(sizes) == len(axes) and keeps_rank and (scaling.op_type == "Mul" or scaling.inputs[0] is total):
            mean = s.editor.along("ReduceMean", first(node), axes, keepdims=node.attributes.get_int("keepdims", 1))
            gain = math.prod(sizes) * (factor if scaling.op_type == "Mul" else 1 / factor)
            yield s.replace(scaling.outputs[0], mean if gain == 1 else s.op("Mul", mean, s.number(gain, total)))


def safe_softmaxes(s: Speller) -> Iterator[str]:
    for formula in list(patterns.softmaxes(s.model)):
        _, total, _ = formula.nodes
        if s.is_large(total.outputs[0]) or s.is_small(total.outputs[0]):
            axes = axes_of(total) or []
            powers = s.op("Exp", s.op("Sub", formula.x, s.editor.along("ReduceMax", formula.x, axes)))
            yield s.replace(formula.result, s.op("Div", powers, s.editor.along("ReduceSum", powers, axes)))
    for node in s.nodes("Log"):
        if (softmax := maker(first(node), "Softmax")) and s.is_small(first(node)):
            yield s.replace(node.outputs[0], s.op("LogSoftmax", first(softmax), **softmax.attributes))


def safe_log_sums(s: Speller) -> Iterator[str]:
    for node in s.nodes("Log"):
        total = maker(first(node), "ReduceSum")
        power, axes = (maker(first(total), "Exp"), axes_of(total)) if total else (None, None)
        if total and power and axes and (s.is_large(first(node)) or s.is_small(first(node))):
            x, keep = first(power), total.attributes.get_int("keepdims", 1)
            powers = s.op("Exp", s.op("Sub", x, s.editor.along("ReduceMax", x, axes)))
            rest = s.op("Log", s.editor.along("ReduceSum", powers, axes, keepdims=keep))
            yield s.replace(node.outputs[0], s.op("Add", rest, s.editor.along("ReduceMax", x, axes, keepdims=keep)))


def shifted_logs(s: Speller) -> Iterator[str]:
    """A logarithm takes a factor as a term."""
    for node in s.nodes("Log"):
        if s.is_large(x := first(node)):
            shift = min(math.ceil(math.log2(s.seen(x).peak * MARGIN**2 / LARGEST)), _widest_shift(x))
            scaled = s.op("Log", s.op("Mul", x, s.number(2.0**-shift, x)))
            yield s.replace(node.outputs[0], s.op("Add", scaled, s.number(shift * math.log(2), x)))


def _widest_shift(value: ir.Value) -> int:
    return 24 if value.dtype == ir.DataType.FLOAT16 else 126


def safe_softpluses(s: Speller) -> Iterator[str]:
    for formula in list(patterns.softpluses(s.model)):
        if s.is_large(formula.nodes[0].outputs[0]):
            power = s.op("Exp", s.op("Neg", s.op("Abs", formula.x)))
            rest = s.op("Log", s.op("Add", power, s.number(1, formula.x)))
            yield s.replace(formula.result, s.op("Add", s.op("Relu", formula.x), rest))


def safe_norms(s: Speller) -> Iterator[str]:
    """A row that is too large is first divided down, which a norm undoes. That holds for any data, as no scale does.

    The norm itself stays as it is spelled, so a compiler can still fuse it.
    """
    for norm in list(patterns.norms(s.model)):
        square, total, axes = norm.nodes[0].outputs[0], norm.reduction.outputs[0], axes_of(norm.reduction) or []
        variance = norm.nodes[2].outputs[0] if norm.nodes[2].op_type == "Add" else total
        peak, least = max(s.seen(square).peak, s.seen(total).peak), s.seen(variance).least
        is_too_wide = s.is_small(variance) and least > 2 * norm.epsilon and peak > _WIDEST_SPREAD * least
        if peak < LARGEST / MARGIN**2 and not is_too_wide:
            continue
        sizes = [(dims(norm.x) or [])[axis] if dims(norm.x) else None for axis in axes]
        count = math.prod(size if isinstance(size, int) else _USUAL_WIDTH for size in sizes)
        is_sum = norm.reduction.op_type == "ReduceSum"
        top = _LARGEST_SQUARE / count if is_sum else _LARGEST_SQUARE
        top = min(top, least * _WIDEST_SPREAD / MARGIN**2) if is_too_wide else top
        top = max(top, norm.epsilon * (1 if is_sum else count) / _EPSILON_SHARE)
        gain = s.number(2.0 ** -round(math.log2(top) / 2), norm.x)
        excess = s.op("Mul", s.editor.along("ReduceMax", s.op("Abs", norm.x), axes), gain)
        limited = s.op("Div", norm.x, s.op("Max", excess, s.number(1, norm.x)))
        for node in norm.nodes:
            for position, value in enumerate(node.inputs):
                if value is not None and patterns.uncast(value) is patterns.uncast(norm.x):
                    node.replace_input_with(position, _retyped(s, limited, norm.x, value))
        s.editor.insert_before(norm.nodes[0])
        yield label(norm.nodes[0])


def _retyped(s: Speller, new: ir.Value, old: ir.Value, wanted: ir.Value) -> ir.Value:
    return new if old.dtype == wanted.dtype else s.op("Cast", new, to=wanted.dtype)


def centred_variances(s: Speller) -> Iterator[str]:
    """The mean of the squares less the square of the mean cancels all but the last digits of both."""
    for node in s.nodes("Sub"):
        of_squares = maker(node.inputs[0], "ReduceMean")
        mean = maker(patterns.squared(node.inputs[1]), "ReduceMean") if node.inputs[1] else None
        if not (of_squares and mean and (axes := axes_of(mean)) and axes == axes_of(of_squares)):
            continue
        keep = mean.attributes.get_int("keepdims", 1)
        if patterns.squared(first(of_squares)) is first(mean) and keep == of_squares.attributes.get_int("keepdims", 1):
            centre = mean.outputs[0] if keep else s.editor.along("ReduceMean", first(mean), axes)
            x = s.op("Sub", first(mean), centre)
            yield s.replace(node.outputs[0], s.editor.along("ReduceMean", s.op("Mul", x, x), axes, keepdims=keep))


def raised_epsilons(s: Speller) -> Iterator[str]:
    """In FP16 they would be zero, and a row of zeros would give NaN. This one changes values, though hardly."""
    for node in list(all_nodes(s.model)):
        epsilon = patterns.epsilon_of(node) if node.graph is not None else None
        was_lost_in_conversion = epsilon == 0 and node.outputs[0].dtype == ir.DataType.FLOAT16
        if (epsilon and epsilon < LEAST_EPSILON / 2) or was_lost_in_conversion:
            patterns.set_epsilon(s.editor, node, LEAST_EPSILON)
            yield label(node)
