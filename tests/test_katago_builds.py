"""What `--app` and a config tell of the user's own KataGo, and what follows for the trials and the advice."""

import importlib.util
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from net_files import net_file
from scripted_machine import RELEASE
from support import linux_only

from npudoctor import InputError, Settings, check
from npudoctor.cli.export import export
from npudoctor.core.remedies import Choose, SetBatch, SetOption, SetStack, applied
from npudoctor.errors import UnavailableError
from npudoctor.families.katago.advice import PadBatch
from npudoctor.families.katago.request import resolve
from npudoctor.families.katago.unpublished import with_published_releases
from npudoctor.families.loading import load_model
from npudoctor.jobs.check import _setup_for
from npudoctor.settings import Request
from npudoctor.supervisor.executables import with_stack_size
from npudoctor.toolchains.onnxruntime.toolchain import to_cpu_provider

NPU = "onnxProvider = openvino\nonnxOpenVINODeviceType = NPU\n"
RELEASED, PR_1222, PR_1171 = b"onnxPadBatch", b"loading a raw .onnx file is not supported", b"onnxOpenVINONPUExactBoard"
AN_EXE = Path(importlib.util.find_spec("pip").origin).parent / "_vendor/distlib/t64.exe"
MASKED = Choose("masked graph", "masked", True)
ONLY_BATCH_ONE_FAILS = (
    {"from_batch": 2, "does": "slow", "seconds": 0},
    {"does": "wrong", "stage": "infer", "distortion": "nan", "op": "ReduceMax"},
)


@pytest.fixture
def requested(tmp_path):
    def request(config=None, program=None, openvino="2026.2.1", **given):
        (tmp_path / "gtp.cfg").write_text(config or "")
        (tmp_path / "katago.exe").write_bytes(program or b"")
        for library in (f"libopenvino.so.{openvino}", "libopenvino_intel_npu_compiler.so"):
            (tmp_path / library).touch()
        return resolve(given, [tmp_path / "gtp.cfg"] * bool(config), apps=[tmp_path / "katago.exe"] * bool(program))

    return request


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.bin").write_bytes(net_file(blocks=["gpool_block"]))
    return tmp_path / "net.bin"


def advice(request, *remedies):
    model = load_model("katago:b4c32")
    return model.advise(remedies, applied(_setup_for(model, request), remedies))


@pytest.mark.parametrize(
    ("config", "program", "batch", "used"),
    [
        (None, RELEASED, 2, [2, 3, 4, 5]),
        (None, PR_1222, None, [1, 2, 3, 4, 5]),
        (NPU + "numSearchThreads = 1", RELEASED, 2, [2]),
        (NPU + "numSearchThreads = 6", RELEASED, 3, [3]),
        (NPU + "numSearchThreads = 6\nnnMaxBatchSize = 1", RELEASED, 1, [1]),
        (NPU + "numSearchThreads = 3\nonnxPadBatch = false", RELEASED, None, [1, 2, 3]),
        (NPU + "numSearchThreads = 3\nnnMaxBatchSize = 8", PR_1222, 3, [1, 2, 3]),
    ],
)
def test_the_batch_is_one_that_this_build_uses(config, program, batch, used, requested):
    request = requested(config, program)
    assert request.settings.batch == batch
    assert [size for size in range(1, 6) if not request.setup().avoids_batch(size)] == used


def test_a_fault_at_batch_one_does_not_fail_a_katago_that_pads(requested, scripted, net, tmp_path):
    scripted(*ONLY_BATCH_ONE_FAILS)
    report = check(net, requested(program=RELEASED, openvino=RELEASE), out=tmp_path / "o")
    assert (report.verdict, report.settings["batch"]) == ("pass", 2)
    assert "Add --config" in " ".join(report.not_tested)


@pytest.mark.slow
def test_a_fault_at_batch_one_is_cured_by_padding(scripted, net, tmp_path):
    report = check(net, scripted(*ONLY_BATCH_ONE_FAILS), out=tmp_path / "o")
    first = report.workarounds[0]
    assert (report.verdict, first.verified) == ("wrong-result", True)
    assert first.config == ["nnMaxBatchSize = 2", "onnxPadBatch = true"] and "1.18" in first.summary


@pytest.mark.slow
def test_a_katago_that_pads_is_not_sent_to_batch_one(requested, scripted, net, tmp_path):
    scripted({"from_batch": 4}, *ONLY_BATCH_ONE_FAILS)
    request = requested(NPU + "numSearchThreads = 12", RELEASED, RELEASE)
    assert check(net, request, out=tmp_path / "o").workarounds[0].config == ["nnMaxBatchSize = 3"]


@pytest.mark.parametrize(("given", "tested"), [({}, "2030.6.0"), ({"openvino": "2030.7.0"}, "2030.7.0")])
def test_a_release_that_was_never_published_gives_way_to_the_nearest(given, tested, requested, scripted):
    scripted()
    request = with_published_releases(requested(program=RELEASED, openvino="2030.7.0"), given)
    assert request.settings.openvino == tested
    assert ("2030.7.0 is not a published release" in " ".join(request.warnings)) == (not given)


@pytest.mark.parametrize(("config", "tested"), [(NPU, "1.32.1"), (None, "1.33.0")])
def test_so_does_an_onnx_runtime_if_it_is_needed(config, tested, requested, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUDOCTOR_CACHE", str(tmp_path / "cache"))
    index = {"onnxruntime": ["1.32.1", "1.32.0"], "openvino": ["2026.4.1"]}
    monkeypatch.setattr("npudoctor.core.packages.listed_versions", index.get)
    (tmp_path / "libonnxruntime.so.1.33.0").touch()
    request = with_published_releases(requested(config, RELEASED, "2026.4.1"), {})
    assert (request.settings.openvino, request.settings.onnxruntime) == ("2026.4.1", tested)


def test_a_build_that_cannot_pad_is_not_told_to(requested):
    given = advice(requested(NPU, PR_1222), PadBatch(2))
    assert (given.route, given.config) == ("release", ()) and given.summary.startswith("Take KataGo 1.18")


def test_trials_get_the_stack_in_the_programs_header(requested):
    program = with_stack_size(AN_EXE, 8) + RELEASED
    assert requested(program=program).setup().stack_mb == 8
    assert requested(program=program, stack_mb=2).setup().stack_mb == 2
    assert requested(program=b"\x7fELF" + RELEASED).setup().stack_mb is None
    assert "may not have this crash" in advice(requested(NPU), SetStack(4)).summary
    assert "may not have this crash" not in advice(requested(NPU), SetStack(16)).summary


def test_a_machine_that_cannot_set_that_stack_still_gets_a_verdict(requested, scripted, net, tmp_path, monkeypatch):
    def refuse():
        raise UnavailableError("This Python cannot be copied.")

    scripted()
    monkeypatch.setattr("npudoctor.core.probing.python_with_stack", refuse)
    request = requested(program=with_stack_size(AN_EXE, 8) + RELEASED, openvino=RELEASE)
    report = check(net, request, out=tmp_path / "o", diagnose=False)
    assert (report.verdict, report.settings["stack_mb"]) == ("pass", None)
    assert "The program's own 8 MB of stack. This Python cannot be copied." in report.not_tested


@pytest.mark.parametrize(
    ("inside", "release"), [(b"\x001.2.4\0", "1.2.4"), (b"\x001.2.4\x001.2.5\0", None), (b"", None)]
)
def test_a_date_in_a_librarys_version_is_not_its_release(inside, release, requested, tmp_path):
    stated, dated = (text.encode("utf-16-le") for text in ("1.1.0.14", "1.2.2026"))
    (tmp_path / "onnxruntime.dll").write_bytes(AN_EXE.read_bytes().replace(stated, dated) + inside)
    request = requested(program=RELEASED)
    assert request.settings.onnxruntime == release
    assert ("says only that it is 1.2." in " ".join(request.not_tested)) == (release is None)


@linux_only
def test_it_is_said_that_a_linux_wheel_lacks_the_programs_compiler(requested):
    assert "own NPU compiler was not tested" in requested(program=RELEASED).warnings[0]
    assert not requested(program=RELEASED, device="GPU").warnings
    assert not requested(program=RELEASED, platform="lunar-lake").warnings


def test_each_server_threads_device_counts(requested):
    config = "onnxProvider = openvino\nnumSearchThreads = 20\nonnxOpenVINODeviceTypeThread1 = NPU\n"
    both = requested(config + "numNNServerThreadsPerModel = 3", RELEASED)
    assert (both.settings.device, both.settings.batch) == ("NPU", 5)
    assert both.not_tested[0].startswith("GPU, which the config also uses")
    assert requested(config + "numNNServerThreadsPerModel = 2", device="GPU").not_tested[0].startswith("NPU, which")
    one = requested(config)
    assert one.settings.device == "GPU" and "Thread1 does nothing" in one.warnings[0]


def test_a_build_of_pull_request_1171_follows_its_own_keys(requested):
    exact = NPU + 'onnxOpenVINONPUExactBoard = true\nonnxOpenVINOLoadConfig = {"NPU": {"NPU_TURBO": "YES"}}\n'
    assert requested(program=PR_1171).settings.masked
    assert requested(NPU + "requireMaxBoardSize = true", PR_1171).settings.masked
    for request in (requested(exact, PR_1171), requested(exact)):
        assert (request.settings.masked, request.settings.properties) == (False, {"NPU_TURBO": "YES"})
        assert advice(request, MASKED).config == ["onnxOpenVINONPUExactBoard = false"]
        assert advice(request, SetOption("NPU_TILES", "1")).config == [
            'onnxOpenVINOLoadConfig = {"NPU": {"NPU_TURBO": "YES", "NPU_TILES": "1"}}'
        ]
    released = requested(exact, RELEASED)
    assert not released.settings.properties and "ExactBoard does nothing in KataGo 1.18" in released.warnings[0]
    assert not advice(released, SetOption("NPU_TILES", "1")).config


def test_a_devices_own_keys_count_only_in_builds_that_read_them(requested):
    config = "onnxProvider = openvino\nonnxOpenVINODeviceConfig_GPU_Precision = ACCURACY"
    early, released = requested(config, PR_1222), requested(config, RELEASED)
    assert (early.settings.properties, released.settings.properties) == ({"EXECUTION_MODE_HINT": "ACCURACY"}, {})
    assert "GPU_Precision does nothing" in released.warnings[0]
    assert advice(early, SetOption("INFERENCE_PRECISION_HINT", "f32")).config == [
        *("onnxOpenVINOPrecision = FP32", "onnxOpenVINODeviceConfig_GPU_Precision = FP32")
    ]


def test_it_is_said_when_the_plugin_stands_in_for_katagos_provider(requested):
    def says(config, **given):
        return "plugin provider stood in" in " ".join(requested(config, RELEASED, "2026.4.1", **given).not_tested)

    assert says(NPU) and not says(NPU, runtime="openvino") and not says("onnxProvider = cpu")
    assert not says(NPU, provider_wheel="onnxruntime-openvino==1.24.1")


def test_an_appimage_is_named_and_is_read_once_unpacked(tmp_path):
    (tmp_path / "katago").write_bytes(b"\x7fELF\2\1\1\0AI\2")
    for path in (tmp_path, tmp_path / "katago"):
        with pytest.raises(InputError, match=r"katago is an AppImage.*--appimage-extract.*--app squashfs-root"):
            resolve({}, apps=[path])
    root = tmp_path / "squashfs-root"
    for name in ("AppRun", "usr/bin/katago", "usr/lib/libopenvino.so.2621"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(RELEASED * name.endswith("katago"))
    for path in (root, root / "AppRun", root / "usr/bin/katago"):
        settings = resolve({}, apps=[path]).settings
        assert (settings.openvino, settings.batch) == ("2026.2.1", 2)


@pytest.mark.parametrize("target", ["webgpu", "snapdragon", "snapdragon-x-elite", "web-wasm", "web-webgpu"])
def test_no_advice_is_for_katago_on_a_target_that_it_lacks(target):
    request, model = Request(Settings.for_target(target)), load_model("katago:b4c32")
    for remedy in (MASKED, PadBatch(2), SetStack(4), SetOption("x", "1"), to_cpu_provider("the CPU")):
        given = advice(request, remedy)
        assert not given.config and given.route != "config" and "KataGo" not in given.summary
    assert advice(request, MASKED).summary.endswith("`npudoctor export` writes that graph with --masked")
    assert model.how_to_load(_setup_for(model, request)) == ", for 19x19"


@pytest.mark.parametrize("target", ["npu", "lunar-lake", "cuda", "directml"])
def test_advice_is_for_katago_on_a_target_that_it_has(target):
    request = Request(Settings.for_target(target))
    assert advice(request, MASKED).config == ["requireMaxBoardSize = false"]
    assert advice(request, to_cpu_provider("the CPU")).config == ["onnxProvider = cpu"]
    assert advice(request, SetBatch(3)).config == ["nnMaxBatchSize = 3"]


def test_export_warns_of_a_misspelt_key(net, tmp_path):
    arguments = [str(net), "-o", str(tmp_path / "m.onnx"), "--override-config", "onnxProvider=cpu,onnxSkipScale=true"]
    done = CliRunner().invoke(export, arguments)
    assert done.exit_code == 0 and "Did you mean onnxSkipScale8?" in done.output


def test_a_zipped_net_is_read_without_isal(net, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "isal", None)
    spec = importlib.util.find_spec("npudoctor.compression")
    spec.loader.exec_module(standard := importlib.util.module_from_spec(spec))
    for name in standard.__all__:
        assert getattr(standard, name).__name__ == name
        monkeypatch.setattr(f"npudoctor.families.loading.{name}", getattr(standard, name))
    zipped = standard.gzip.compress(net.read_bytes())
    net.write_bytes(zipped)
    assert "format 15" in load_model(net).description
    for data, cause in ((zipped[:-99], "cut short"), (zipped[:10] + b"\xff" * 99, "damaged")):
        net.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            load_model(net)
