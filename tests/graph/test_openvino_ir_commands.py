import gzip
import json
import sys

import pytest
from ir_samples import CORE, resnet, transformer
from support import SAVED_AS, cli

from npudoctor.errors import InputError
from npudoctor.families.loading import load_model

FAILS_ON_ERF = "import sys; sys.exit('error: planted' if 'type=\"Erf\"' in open(sys.argv[1]).read() else 0)"


@pytest.mark.parametrize("command", ["check", "smoke", "tune"])
@pytest.mark.slow
def test_each_command_runs_a_model_and_compares_its_outputs(command, tmp_path):
    done = cli(command, resnet(tmp_path / "m.xml"), "--device", "CPU", "--out", "o", cwd=tmp_path)
    assert done.returncode == 0 and "m.xml runs and is right" in done.text


def test_a_dynamic_model_reduces_to_a_layer_that_openvino_reads(tmp_path):
    (tmp_path / "checker.py").write_text(FAILS_ON_ERF)
    source, checker = transformer(tmp_path / "m.xml"), f'"{sys.executable}" checker.py'
    done = cli("reduce", source, "-o", "r.xml", "--shape", "tokens=2x7", "--out", "o", "--check", checker, cwd=tmp_path)
    layers = [layer.get_type_name() for layer in CORE.read_model(tmp_path / "r.xml").get_ordered_ops()]
    assert (done.returncode, layers) == (1, ["Parameter", "Erf", "Result"])
    assert json.loads((tmp_path / "o/report.json").read_text())["reproducer"]["minimal"]


@pytest.mark.parametrize("sizes", [("--shape", "tokens=2x7"), ("--dim", "tokens[0]=2", "--dim", "tokens[1]=7")])
def test_the_sizes_that_the_user_gives_make_a_static_model(sizes, tmp_path):
    assert cli("export", transformer(tmp_path / "m.xml"), *sizes, "-o", "static.xml", cwd=tmp_path).returncode == 0
    assert list(CORE.read_model(tmp_path / "static.xml").output(0).shape) == [2, 7, 32]


@pytest.mark.parametrize("way", [*SAVED_AS, "gzip"])
def test_a_model_is_read_however_its_text_was_saved(way, tmp_path):
    path = resnet(tmp_path / "m.xml")
    clean, text = load_model(path).description, path.read_text()
    path.write_bytes(gzip.compress(text.encode()) if way == "gzip" else SAVED_AS[way](text))
    assert load_model(path).description == clean


def test_the_weights_alone_point_to_the_graph(tmp_path):
    resnet(tmp_path / "m.xml")
    with pytest.raises(InputError, match=r"Name m\.xml instead"):
        load_model(tmp_path / "m.bin")
