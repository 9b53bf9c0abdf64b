"""A toolchain and a model family are each one module and one registration."""

import json
import re

import onnx
import pytest
from support import ROOT, cli, linux_only
from toys.toy_family import Recipes
from toys.toy_toolchain import Toy

from npudoctor import Options, Settings, check, toolchains
from npudoctor.families import registry as families


@pytest.fixture
def toys():
    toolchains.register(toy := Toy())
    families.register(recipes := Recipes())
    yield
    toolchains.TOOLCHAINS.remove(toy)
    families.FAMILIES.remove(recipes)


@linux_only
def test_a_planted_fault_is_diagnosed_through_a_toy_toolchain_and_a_toy_family(toys, tmp_path):
    (tmp_path / "cake.recipe").write_text("RECIPE Relu Tanh Neg Softplus Abs Sigmoid")
    settings = Settings.for_target("toy-chip")
    report = check(tmp_path / "cake.recipe", settings, out=tmp_path / "o", options=Options(dumps=False))
    assert (report.verdict, report.models[0].description) == ("error", "Recipe of 6 steps")
    assert "stuck on a smooth curve" in report.failure.summary and report.faults[0].operators == ["Softplus"]
    option, repair = report.workarounds
    assert option.verified and option.settings == {"mood": "careful"}
    repaired = onnx.load(tmp_path / "o" / repair.model)
    assert repair.verified and "Softplus" not in {node.op_type for node in repaired.graph.node}
    assert [e.result for e in report.experiments if e.name == "mood=bold"] == ["same"]
    assert not re.search("OpenVINO|Intel|KataGo", (tmp_path / "o/issue.md").read_text().replace("Intel(R)", ""))


@pytest.mark.parametrize(
    "package", ["search", "strategies", "graph", "numerics", "trials", "supervisor", "report", "core"]
)
def test_the_middle_names_no_vendor_and_no_family(package):
    named = {
        file.name: found[0]
        for file in (ROOT / "npudoctor" / package).rglob("*.py")
        if (found := re.search(r"OpenVINO|Intel\b|Qualcomm|KataGo", file.read_text(encoding="utf-8")))
    }
    assert not named


def test_targets_says_how_far_each_goes_and_what_it_needs(tmp_path):
    found = {target["name"]: target for target in json.loads(cli("targets", "--json", cwd=tmp_path).stdout)}
    assert (found["cpu"]["usable"], found["cpu"]["reach"], found["lunar-lake"]["reach"]) == (True, "run", "compile")
    assert found["onnxruntime-cpu"]["usable"] and "onnxruntime-migraphx" in found["migraphx"]["needs"]


def test_a_target_and_a_release_are_the_settings_that_they_stand_for(scripted, tmp_path):
    release = scripted().openvino
    words = "--target", "Lunar Lake", "--release", f"openvino=={release}", "--no-diagnose", "--out", "o"
    done = cli("check", *words, cwd=tmp_path)
    settings = json.loads((tmp_path / "o/report.json").read_bytes())["settings"]
    assert (done.returncode, settings["platform"], settings["openvino"]) == (0, "4000", release)
    assert "PASS: katago:b4c32 compiles on Lunar Lake NPU (offline), at batch=1" in done.text
