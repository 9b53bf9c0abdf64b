"""A model in an older operator set, for a toolchain that does not know how a newer one spells some node.

A model has one operator set, so every node must be valid in the older one. ONNX's own converter is no help on the way
down: it lacks most of the spellings, and lets through modes that the older operator does not have.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from npudoctor.graph.editing import Editor
from npudoctor.graph.foresight import Foresight
from npudoctor.graph.queries import FLOAT_TYPES, dims, label, opset
from npudoctor.graph.rewrites.functions import adopt, opened
from npudoctor.graph.rewrites.replacing import remove_unused
from npudoctor.graph.rewrites.rewrite import GraphRewrite
from npudoctor.graph.rewrites.site import DoesNotFit, Ranges, Site, given, require, schema_of

_OLDEST = 13  # further down, too many operators change their meaning
_GRID_SAMPLE_MODES = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}


def _axes_as_attribute(s: Site) -> None:
    axes = s.reduced_axes()
    s.node.attributes.pop("noop_with_empty_axes", None)
    s.node.attributes.add(ir.AttrInt64s("axes", axes))
    s.node.resize_inputs(1)


def _bilinear(s: Site) -> None:
    require(s.rank() == 4)
    s.node.attributes.add(ir.AttrString("mode", _GRID_SAMPLE_MODES[s.attribute("mode", "linear")]))


def _axis_as_attribute(s: Site) -> None:
    s.node.attributes.add(ir.AttrInt64("axis", (int(s.constant(2)) if s.has_input(2) else -2) % s.rank()))
    s.node.resize_inputs(min(len(s.node.inputs), 2))


def _sizes_as_input(s: Site) -> None:
    if s.node.attributes.pop("num_outputs", None):
        sizes = s.editor.integers([s.size(s.attribute("axis", 0), value) for value in s.node.outputs])
        s.node.resize_inputs(2)
        s.node.replace_input_with(1, sizes)
        s.editor.insert_before(s.node)


def _pads_for_every_axis(s: Site) -> None:
    if s.has_input(3):
        pads, axes = [0] * 2 * s.rank(), [axis % s.rank() for axis in s.constant(3).tolist()]
        for place, pad in zip([*axes, *(s.rank() + axis for axis in axes)], s.constant(1).tolist(), strict=True):
            pads[place] = pad
        s.node.replace_input_with(1, s.editor.integers(pads))
        s.editor.insert_before(s.node)
    s.node.resize_inputs(min(len(s.node.inputs), 3))


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# For each operator, the operator set that changed its spelling, and what edits a node back.
_OLDER_SPELLINGS: dict[str, tuple[int, Callable[[Site], None]]] = {
    **{f"Reduce{kind}": (18, _axes_as_attribute) for kind in _REDUCTIONS},
    "GridSample": (20, _bilinear),
    "DFT": (20, _axis_as_attribute),
    "Split": (18, _sizes_as_input),
    "Pad": (18, _pads_for_every_axis),
}


def _changes_of_meaning(node: ir.Node) -> tuple[int, ...]:
    """The operator sets from which on the very same node means something else."""
    if node.op_type in ("MaxPool", "AveragePool", "LpPool"):
        return (22,) if node.attributes.get_int("ceil_mode") else ()
    if node.op_type == "Gemm":
        return () if len(dims(given(node.inputs[0])) or ()) == 2 else (29,)
    if node.op_type == "Mod":
        return (28,) if node.outputs[0].dtype in FLOAT_TYPES and not node.attributes.get_int("fmod") else ()
    return {"RoiAlign": (16,), "GroupNormalization": (21,), "Attention": (24, 25)}.get(node.op_type, ())


def means_the_same(node: ir.Node, version: int, other: int) -> bool:
    """Says whether a node that was written for one operator set may stand, as it is, in another."""
    ours, theirs = schema_of(node, version), schema_of(node, other)
    if ours is None or theirs is None:
        return False
    if ours.since_version == theirs.since_version:
        return True
    older, newer = sorted((version, other))
    changes = (*_changes_of_meaning(node), *_OLDER_SPELLINGS.get(node.op_type, ())[:1])
    return older >= _OLDEST and not any(older < change <= newer for change in changes) and _is_valid(node, theirs)


def _is_valid(node: ir.Node, schema: onnx.defs.OpSchema) -> bool:
    if len(node.inputs) > schema.max_input or len(node.outputs) > schema.max_output:
        return False
    for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for position, value in enumerate(values):
            is_tensor = value is not None and isinstance(value.type, ir.TensorType)
            types = formals[min(position, len(formals) - 1)].types
            if is_tensor and f"tensor({given(given(value).dtype).name.lower()})" not in types:
                return False
    return all(_is_known(attribute, schema) for attribute in node.attributes.values())


def _is_known(attribute: ir.Attr, schema: onnx.defs.OpSchema) -> bool:
    """A schema lists an attribute's modes only in its description."""
    formal = schema.attributes.get(attribute.name)
    if formal is None or attribute.type != ir.AttributeType.STRING or attribute.name == "equation":
        return formal is not None
    return attribute.is_ref() or bool(re.search(rf"\b{re.escape(attribute.as_string())}\b", formal.description))


@dataclass(frozen=True)
class Downgrade:
    """Takes a model down to one operator set. With an operator, it is only for the sake of that one's nodes."""

    version: int
    op_type: str | None = None

    def suits(self, model: ir.Model) -> bool:
        return opset(model) > self.version

    def edit(self, model: ir.Model, ranges: Ranges) -> list[str]:
        if not self.suits(model):
            return []
        copy = opened(model)
        editor, foresight = Editor(copy), Foresight(copy)
        nodes = [node for node in copy.graph.all_nodes() if not node.domain]
        inputs = [value for node in nodes for value in node.inputs if value is not None]
        try:
            for node in nodes:
                self._respell(Site(node, editor, foresight, {}))
        except DoesNotFit:
            return []
        labels = [label(node) for node in nodes if self.op_type in (None, node.op_type)]
        if labels:
            remove_unused(inputs)
            copy.opset_imports[""] = self.version
            adopt(model, copy)
        return labels

    def _respell(self, s: Site) -> None:
        written_for, older = s.editor.opset, given(schema_of(s.node, self.version))
        change, spell = _OLDER_SPELLINGS.get(s.node.op_type, (0, None))
        if spell and self.version < change <= written_for:
            spell(s)
            written_for = change - 1
        for name, formal in given(schema_of(s.node, s.editor.opset)).attributes.items():
            held = s.node.attributes.get(name)
            if held and name not in older.attributes and formal.default_value.name:
                require(held.value == ir.serde.deserialize_attribute(formal.default_value).value)
                del s.node.attributes[name]
        require(means_the_same(s.node, written_for, self.version) and _is_valid(s.node, older))


def older_spellings(model: ir.Model) -> list[GraphRewrite]:
    """Returns a rewrite for each operator of the model that an older operator set spells in another way."""
    found = []
    for op_type in dict.fromkeys(node.op_type for node in model.graph.all_nodes() if not node.domain):
        if op_type in _OLDER_SPELLINGS and (to := Downgrade(_OLDER_SPELLINGS[op_type][0] - 1, op_type)).suits(model):
            description = f"{op_type} as opset {to.version} spells it, with the graph in that opset"
            found.append(GraphRewrite(description=description, suits=to.suits, edit=to.edit, op_types=(op_type,)))
    return found


def has_an_older_spelling(op_type: str) -> bool:
    return op_type in _OLDER_SPELLINGS
