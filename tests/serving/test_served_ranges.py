"""Ranges of sizes in the command line, in `Settings` and in smoke files, and how each target is opened."""

import pytest
from click.testing import CliRunner
from serving_support import encoder
from support import save

from npudoctor import Settings
from npudoctor.cli.fix import fix
from npudoctor.errors import InputError
from npudoctor.graph.spans import Span
from npudoctor.jobs.smoke_file import at_each_size, read_cases
from npudoctor.settings import Request, setup_of, target_of, validated


def test_fix_and_check_keep_a_range_and_other_commands_take_its_largest_size():
    settings = validated(Settings(dims={"a": 7, "b": "0..99", "c": "64, 8,64", "d": "5..5"}))
    variant = Request(settings).setup().variant
    assert (variant.dims, variant.spans) == ({"a": 7, "d": 5}, {"b": Span(0, 99), "c": Span(1, 64, (8, 64))})
    assert variant.flat()["dims"] == {"a": 7, "d": 5, "b": "0..99", "c": "8,64"}
    assert setup_of(settings).variant.dims == {"a": 7, "b": 99, "c": 64, "d": 5}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("length=9..3", "holds no size"),
        ("length=0..0", "holds no size"),
        ("length=..5", "write a size"),
        ("length=4,,8", "write a size"),
        ("length=0,4", "write a size"),
        ("length=" + ",".join(map(str, range(1, 18))), "the limit of 16 sizes"),
        ("width=1..8", "no open dimension 'width'"),
        ("length=1..999999999", "over the limit of 2 GB"),
    ],
)
def test_a_range_that_cannot_be_is_refused(tmp_path, option, message):
    words = [save(encoder(), tmp_path / "m.onnx"), "-o", tmp_path / "f.onnx", "--out", tmp_path / "o"]
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(fix, [*map(str, words), "--target", "cpu", "--dim", option], catch_exceptions=False)


def test_a_smoke_file_tests_a_range_at_its_ends_and_a_list_at_each_size(tmp_path):
    entries = ['{ n = "0..512", m = 3 }', '{ n = "8,16,32" }', "{ n = 5 }"]
    (tmp_path / "s.toml").write_text("".join(f'[[model]]\npath = "m.onnx"\ndims = {dims}\n' for dims in entries))
    rows = [[one.settings.dims for one in at_each_size(case)] for case in read_cases(tmp_path / "s.toml", {})]
    assert rows == [[{"n": 1, "m": 3}, {"n": 512, "m": 3}], [{"n": 8}, {"n": 16}, {"n": 32}], [{"n": 5}]]


@pytest.mark.parametrize(
    ("name", "properties", "expected"),
    [
        ("lunar-lake", {"NPU_TILES": "1"}, {"runtime": "openvino", "device": "NPU", "options": {"NPU_TILES": "1"}}),
        (
            "webgpu",
            {"graph_optimization_level": "basic"},
            {"plugin": "onnxruntime_ep_webgpu", "optimization": "basic", "options": {}},
        ),
        ("snapdragon-x-elite", {}, {"plugin": "onnxruntime_qnn", "provider": "QNNExecutionProvider"}),
        (
            "tensorrt",
            {"disabled_optimizers": "A,B"},
            {"companions": ["CUDAExecutionProvider"], "disabled_optimizers": ["A", "B"]},
        ),
    ],
)
def test_the_loader_is_told_to_open_a_target_with_the_settings_that_were_verified(name, properties, expected):
    target = target_of(validated(Settings.for_target(name, properties=properties)))
    assert target.toolchain.where(target).items() >= expected.items()
