"""Writes an `ir.Model` of OpenVINO's operators as .xml and .bin."""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, tostring

import numpy as np
import onnx_ir as ir

from npudoctor.families.openvino_ir import vocabulary as words
from npudoctor.graph.parts import weight
from npudoctor.graph.queries import dims
from npudoctor.graph.streaming import Advance, Part, write_pair
from npudoctor.graph.tensors import identity, padding

# The ONNX operators with which a run records shapes: each one's type, operator set and data here.
_BORROWED = {
    "Shape": ("ShapeOf", "opset3", {"output_type": "i64"}),
    "Reshape": ("Reshape", "opset1", {"special_zero": "false"}),
    "Slice": ("Slice", "opset8", {}),
}
_REMARKS = ("conversion_parameters", "framework", "nncf", "optimum")  # they may hold the author's paths


@dataclass(frozen=True)
class Original:
    """What the user's file says that its graph does not hold. The keys are the names of values."""

    version: str
    run_time_info: list[Element]
    sources: dict[str, Element] = field(default_factory=dict)  # Parameter and Const layers
    results: dict[str, Element] = field(default_factory=dict)
    shapes: dict[str, ir.Shape | None] = field(default_factory=dict)


def write_ir(model: ir.Model, original: Original, path: Path, advance: Advance) -> None:
    """Writes `path`, and the weights beside it as .bin."""
    writer = _Writer(model.graph, original)
    net = writer.net()
    indent(net, "\t")
    graph = tostring(net, "utf-8", xml_declaration=True) + b"\n"
    write_pair(path, graph, path.with_suffix(".bin"), writer.weights, advance)


class _Writer:
    def __init__(self, graph: ir.Graph, original: Original) -> None:
        self.weights: list[Part] = []
        self._graph, self._original = graph, original
        self._layers, self._edges = Element("layers"), Element("edges")
        self._ports: dict[ir.Value, dict[str, str]] = {}  # where each value comes from, as an edge says it
        self._offsets: dict[Hashable, int] = {}
        self._size = 0
        self._layer_names: set[str] = set()
        self._node_names = {node: words.unused_name(node.name or node.op_type, self._layer_names) for node in graph}

    def net(self) -> Element:
        for value in self._graph.inputs:
            self._add_input(value)
        for node in self._graph:
            if node.domain == words.DOMAIN:
                self._add_node(node)
            else:
                self._add_borrowed(node)
        for value in self._graph.outputs:
            layer = self._like(self._original.results.get(value.name or ""), "Result", f"{value.name}/result", 1, 0)
            self._add(layer, [value], [])
        net = Element("net", name=self._graph.name or "model", version=self._original.version)
        net.extend([self._layers, self._edges])
        for info in self._original.run_time_info:
            SubElement(net, "rt_info").extend(deepcopy(entry) for entry in info if not _is_remark(entry))
        return net

    def _add_input(self, value: ir.Value) -> None:
        layer = self._like(self._original.sources.get(value.name or ""), "Parameter", value.name or "", 0, 1)
        data = words.data_of(layer)
        data["shape"] = words.join_shape(dims(value), words.split_shape(data.get("shape", "")))
        if value.dtype is not None:
            data["element_type"] = words.SPELLINGS[value.dtype].element_type
        self._add(layer, [], [value])

    def _add_weight(self, value: ir.Value) -> None:
        assert value.const_value is not None
        layer = self._like(self._original.sources.get(value.name or ""), "Const", value.name or "", 0, 1)
        words.data_of(layer)["element_type"] = words.SPELLINGS[value.const_value.dtype].element_type
        self._point_at(layer, value.const_value)
        self._add(layer, [], [value])

    def _add_node(self, node: ir.Node) -> None:
        layer = fromstring(node.attributes[words.LAYER].as_strings()[0])
        layer.set("name", self._node_names[node])
        words.data_of(layer).update({key: held.value for key, held in node.attributes.items() if key != words.LAYER})
        inputs = [value for value in node.inputs if value is not None]
        ports = len(layer.findall("input/port"))
        for constant, value in zip(words.constants_in(layer), inputs[ports:], strict=True):
            assert value.const_value is not None
            self._point_at(constant, value.const_value)
        self._add(layer, inputs[:ports], node.outputs)

    def _add_borrowed(self, node: ir.Node) -> None:
        kind, version, data = _BORROWED[node.op_type]
        inputs = [value for value in node.inputs if value is not None]
        if node.op_type == "Slice":
            starts, ends, axes = (node.attributes[name].as_ints() for name in ("starts", "ends", "axes"))
            for name, numbers in (("starts", starts), ("ends", ends), ("steps", [1] * len(axes)), ("axes", axes)):
                inputs.append(weight(f"{node.name}/{name}", ir.Tensor(np.array(numbers, np.int64))))
        layer = _new_layer(kind, version, len(inputs), 1)
        layer.set("name", self._node_names[node])
        words.data_of(layer).update(data)
        self._add(layer, inputs, node.outputs)

    def _like(self, original: Element | None, kind: str, name: str, inputs: int, outputs: int) -> Element:
        """A copy of the user's layer, with its layout and other names, or else a new one."""
        if original is not None and original.get("type") == kind:
            layer = deepcopy(original)
        else:
            layer = _new_layer(kind, "opset1", inputs, outputs)
        layer.set("name", words.unused_name(layer.get("name", name), self._layer_names))
        return layer

    def _add(self, layer: Element, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> None:
        for value in inputs:
            if value not in self._ports:
                self._add_weight(value)
        number = str(len(self._layers))
        layer.set("id", number)
        self._layers.append(layer)
        for port, value in zip(layer.iterfind("input/port"), inputs, strict=True):
            _describe(port, value)
            SubElement(self._edges, "edge", self._ports[value] | {"to-layer": number, "to-port": port.get("id", "")})
        for port, value in zip(layer.iterfind("output/port"), outputs, strict=True):
            _describe(port, value)
            names = words.split_names(port.get("names"))
            if value.name and value.name not in names and (value.is_graph_input() or value.is_graph_output()):
                port.set("names", words.join_names([value.name, *names]))
            self._ports[value] = {"from-layer": number, "from-port": port.get("id", "")}

    def _point_at(self, constant: Element, tensor: ir.TensorProtocol) -> None:
        if (key := identity(tensor)) not in self._offsets:
            self._offsets[key] = self._size
            self.weights += [tensor, padding(tensor.nbytes)]
            self._size += tensor.nbytes + len(padding(tensor.nbytes))
        data = words.data_of(constant)
        if words.constant_type(constant):
            data["shape"] = words.join_shape(tensor.shape.numpy())
        data.update(offset=str(self._offsets[key]), size=str(tensor.nbytes))


def _new_layer(kind: str, version: str, inputs: int, outputs: int) -> Element:
    layer = Element("layer", id="", type=kind, version=version)
    SubElement(layer, "data")
    for side, numbers in (("input", range(inputs)), ("output", range(inputs, inputs + outputs))):
        if numbers:
            SubElement(layer, side).extend(Element("port", id=str(number)) for number in numbers)
    return layer


def _describe(port: Element, value: ir.Value) -> None:
    if value.dtype is not None:
        port.set("precision", words.SPELLINGS[value.dtype].precision)
    port.attrib.setdefault("precision", "UNSPECIFIED")
    others = [child for child in port if child.tag != "dim"]
    del port[:]
    for size in dims(value) or []:
        SubElement(port, "dim").text = str(size if isinstance(size, int) else -1)
    port.extend(others)


def _is_remark(entry: Element) -> bool:
    """Newer releases write <info name="KEY">, and older ones <KEY>."""
    return entry.get("name", entry.tag) in _REMARKS
