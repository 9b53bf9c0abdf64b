"""OpenVINO IR: an .xml file with the graph, and a .bin file of the same name with the weights."""

import re
from pathlib import Path

from npudoctor.core.family import Family, Model, ModelFile
from npudoctor.errors import InputError
from npudoctor.families.graph_model import GraphModel
from npudoctor.families.openvino_ir.document import parse_net
from npudoctor.families.openvino_ir.reading import read_ir

_START = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(<\?xml[^>]*>\s*)?(<!--([^-]|-(?!->))*-->\s*)*<net[\s>]")
_HEAD_BYTES = 4096


class OpenVinoIr(Family):
    def read(self, file: ModelFile) -> Model | None:
        path = file.path
        if not _starts_a_net(file.head):
            if path.suffix == ".bin" and holds_a_net(graph := path.with_suffix(".xml")):
                raise InputError(f"{path.name} holds only the weights of an OpenVINO model. Name {graph.name} instead.")
            return None
        reading = read_ir(path, parse_net(path.name, file.stream))
        # OpenVINO chooses its reader by the file's name, and looks for the weights where a link leads.
        is_plain = path.suffix == ".xml" and not (file.zipped or path.is_symlink()) and file.head.startswith(b"<")
        usable_as_is = is_plain and reading.names_its_ends
        return GraphModel(path.name, [path, *reading.weight_files], reading.model, usable_as_is)


def _starts_a_net(head: bytes) -> bool:
    return _START.match(head.replace(b"\0", b"")) is not None  # without its zeros, UTF-16 reads as ASCII


def holds_a_net(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _starts_a_net(file.read(_HEAD_BYTES))
