"""A repaired model, held against each condition in KataGo 1.18's .onnx loader.

The conditions were read from `load` and `checkRuntimeParams` in its cpp/neuralnet/onnxmodelbuilder.cpp.
KataGo itself has not loaded such a file.
"""

import math
import re

import onnx
import pytest
from net_files import net_file

from npudoctor import Settings, fix
from npudoctor.families.katago.advice import lines_to_load
from npudoctor.families.katago.emitter import Choices
from npudoctor.families.katago.implied import SUBCOMMANDS, implied_settings
from npudoctor.jobs.export import export
from npudoctor.progress import Progress
from npudoctor.settings import changed

SCORES = "tdScore scoreMean scoreStdev lead varianceTime shorttermValueError shorttermScoreError outputScale"
PORTS = "Input InputGlobal InputMeta Policy Value ScoreValue Ownership"
MULTIPLIERS = [f"postProcess.{name}Multiplier" for name in SCORES.split()]
FLAGS = [
    *("preferPassAliveUnderSuicideRules", "preferExcludeTerritoryAdjacentToAtari"),
    *("build.requireExactNNLen", "build.transformerNHWC", "build.scale8Applied"),
]
CHANNELS = [f"num{name}Channels" for name in PORTS.split()]
NUMBERS = ["metadataVersion", "modelVersion", "metaEncoderVersion", "build.nnXLen", "build.nnYLen", *CHANNELS]
FEATURES = {3: (22, 14), 4: (22, 14), 5: (22, 14), 6: (13, 12), 7: (22, 16)}  # by format, spatial and global


def assert_katago_would_load(path):
    """Returns the board that the file is for, and whether it is masked."""
    assert path.name.lower().endswith((".onnx", ".onnx.gz"))
    model = onnx.ModelProto.FromString(path.read_bytes())
    assert not any(tensor.external_data for tensor in model.graph.initializer)  # ONNX Runtime gets only these bytes
    meta = {entry.key.removeprefix("katago."): entry.value for entry in model.metadata_props if "katago." in entry.key}

    assert {key for key in meta if not key.startswith("info.")} == {"name", *NUMBERS, *FLAGS, *MULTIPLIERS}
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,96}", meta["name"])
    assert all(meta[key] in ("true", "false") for key in [*FLAGS, "info.arch.hasAnyTransformerBlocks"])
    assert all(0 < float(meta[key]) < math.inf for key in MULTIPLIERS)
    assert meta["info.arch.numParameters"].isdigit()
    metadata_version, version, encoder, width, height, *channels = (int(meta[key]) for key in NUMBERS)
    spatial, features, human, policy, value, score, ownership = channels
    assert metadata_version == 1 and 3 <= version <= 17 and 2 <= width <= 19 and 2 <= height <= 19
    assert (spatial, features) == FEATURES.get(version, (22, 19))
    assert (encoder, human) == (0, 0) or ((encoder, human) == (1, 192) and version >= 15)
    assert policy in (1, 2) or (policy == 4 and version >= 16)
    assert (value, score, ownership) == (3, 6 if version >= 9 else 4 if version >= 8 else 2 if version >= 4 else 1, 1)

    board, row = [height, width], [1, 1]
    inputs = {"InputSpatial": [spatial, *board], "InputGlobal": [features, *row], "InputMask": [1, *board]}
    assert_ports(model.graph.input, inputs | ({"InputMeta": [human, *row]} if encoder else {}))
    per_point = {"OutputPolicy": [policy, *board], "OutputOwnership": [ownership, *board]}
    per_row = {"OutputPolicyPass": [policy, *row], "OutputValue": [value, *row], "OutputScoreValue": [score, *row]}
    assert_ports(model.graph.output, per_point | per_row)
    consumed = {name for node in model.graph.node for name in node.input}
    assert all(port.name in consumed for port in model.graph.input[:-1])
    return (width, height), meta["build.requireExactNNLen"] == "false"


def assert_ports(ports, wanted):
    assert sorted(port.name for port in ports) == sorted(wanted)
    for port in ports:
        batch, *others = port.type.tensor_type.shape.dim
        assert port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and not batch.HasField("dim_value")
        assert [dim.dim_value for dim in others] == wanted[port.name]


@pytest.mark.parametrize("version", range(3, 18))
def test_an_export_of_any_format_meets_the_conditions(version, tmp_path):
    (tmp_path / "net.bin").write_bytes(net_file(version))
    export(str(tmp_path / "net.bin"), Settings(board=(9, 13)), tmp_path / "m.onnx", Progress())
    assert assert_katago_would_load(tmp_path / "m.onnx") == ((9, 13), False)


def test_a_repaired_model_meets_them_and_the_advice_claims_no_more(scripted, tmp_path):
    (tmp_path / "net.bin").write_bytes(net_file(blocks=["ordinary_block"]))
    settings = changed(scripted({"op": "ReduceMax"}), {"batch": 2, "board": (9, 9)})
    report = fix(tmp_path / "net.bin", tmp_path / "m.onnx", settings, out=tmp_path / "o")
    assert report.fixed and "ReduceMax" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert assert_katago_would_load(tmp_path / "m.onnx") == ((9, 9), False)
    summary = report.workarounds[0].summary
    assert "maxBoardSizeForNNBuffer = 9; requireMaxBoardSize = true" in summary
    assert "KataGo itself has not loaded such a file" in summary


@pytest.mark.parametrize("command", SUBCOMMANDS)
@pytest.mark.parametrize("choices", [Choices(), Choices((9, 9), masked=True), Choices((9, 13))], ids=str)
def test_with_the_advised_lines_katago_asks_for_the_files_own_board(command, choices):
    advised = dict(line.split(" = ") for line in lines_to_load(choices))
    changes = implied_settings({"defaultBoardSize": "7", "gtpForceMaxNNSize": "true"} | advised, command).changes
    assert (changes["board"], changes["masked"]) == (choices.board, choices.masked)
