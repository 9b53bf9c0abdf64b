import msgspec
import pytest
from support import SAVED_AS

from npudoctor import InputError
from npudoctor.families.katago.command import KataGoCommand
from npudoctor.families.katago.config import read_config
from npudoctor.families.katago.request import resolve
from npudoctor.toolchains.openvino.app import read_app

NPU = "onnxProvider = openvino\nonnxOpenVINODeviceType = NPU\n"


@pytest.fixture
def config(tmp_path):
    def write(text, name="gtp.cfg"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def build(tmp_path):
    def make(name, *libraries, program=b"loading a raw .onnx file is not supported"):
        (tmp_path / name).mkdir()
        for library in libraries:
            (tmp_path / name / library).touch()
        (tmp_path / name / "katago").write_bytes(program)
        return tmp_path / name / "katago"

    return make


def test_quotes_comments_includes_and_overrides(config):
    config("a = 1\nb = 1\nd = 1", "base.cfg")
    first = config('@include base.cfg # why\nb=2 # two\nc = "x # \\"y\\"" # z')
    values = read_config([first, config("a = 3", "later.cfg")], ["e=5, d="])
    assert values == {"a": "3", "b": "2", "c": 'x # "y"', "e": "5"}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_config_means_the_same_however_it_was_saved(saved, config):
    text = NPU + "# 围棋\nonnxSkipScale8 = True\n"
    assert read_config([config(SAVED_AS[saved](text), "saved.cfg")]) == read_config([config(text)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = 1\na = 2", "line 2: a is set twice"),
        ("just words", "line 1"),
        ('a = "open', "quotes"),
        ("@include gtp.cfg", "included twice"),
        (NPU + "requireMaxBoardSize = maybe", "true or false"),
        (NPU + "nnMaxBatchSize = 0", "from 1 to"),
        ("onnxProvider = npu", "must be openvino or"),
    ],
)
def test_what_katago_would_refuse_is_refused(text, cause, config):
    with pytest.raises(InputError, match=cause):
        resolve({}, [config(text)])


@pytest.mark.parametrize(
    ("text", "subcommand", "expected"),
    [
        (NPU, "gtp", {"device": "NPU", "runtime": "onnxruntime", "masked": False, "batch": None}),
        ("onnxProvider = openvino", "gtp", {"device": "GPU"}),
        ("onnxProvider = cpu", "gtp", {"device": "CPU", "provider": "CPUExecutionProvider"}),
        (NPU + "requireMaxBoardSize = false", "benchmark", {"masked": True}),
        (NPU + "gtpForceMaxNNSize = true", "gtp", {"masked": True}),
        (NPU + "gtpForceMaxNNSize = true", "benchmark", {"masked": False}),
        (NPU + "gtpForceMaxNNSize = true\nrequireMaxBoardSize = true", "gtp", {"masked": False}),
        (NPU + "nnMaxBatchSize = 12", "analysis", {"masked": True, "batch": 12}),
        (NPU + "nnMaxBatchSize = 12", "benchmark", {"batch": None}),
        (NPU + "onnxPadBatch = true\nnumSearchThreads = 9", "gtp", {"batch": 5}),
        (NPU + "onnxPadBatch = yes\nnumSearchThreads = 9", "benchmark", {"batch": 16}),
        ("onnxProvider = openvino\ngpuToUse = 1", "gtp", {"device": "GPU.1"}),
        ("onnxProvider = cuda", "gtp", {"device": "GPU", "provider": "CUDAExecutionProvider"}),
        (NPU + "onnxOpenVINOPrecision = ACCURACY", "gtp", {"EXECUTION_MODE_HINT": "ACCURACY"}),
        (NPU + "defaultBoardSize = 9", "analysis", {"board": [19, 19]}),
        (NPU + "onnxSkipScale8 = true\ndefaultBoardSize = 13", "gtp", {"scale8": False, "board": [13, 13]}),
    ],
)
def test_the_settings_are_those_that_katago_would_use(text, subcommand, expected, config):
    found = resolve({}, [config(text)], subcommand=subcommand).settings
    settings = msgspec.json.decode(msgspec.json.encode(found)) | found.properties
    assert {key: settings[key] for key in expected} == expected


OPENVINO = "onnxProvider = openvino\nonnxOpenVINODeviceType = "


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (NPU + "onnxOpenVINOPrecision = fp16", "refuses the precision fp16"),
        (NPU + "onnxOpenVINOPrecision = BF16", "Write FP16 or ACCURACY"),
        (OPENVINO + "AUTO:GPU,NPU\nonnxOpenVINOPrecision = accuracy", "refuses the precision accuracy"),
        (OPENVINO + "GPU_FP16\nuseFP16 = false", "refuses a precision beside GPU_FP16"),
        (OPENVINO + "CPU", "set onnxProvider = cpu"),
        (NPU + "numNNServerThreadsPerModel = 2\nonnxOpenVINODeviceTypeThread1 = AUTO:CPU", "set onnxProvider = cpu"),
        (
            OPENVINO + "GPU\nuseFP16 = false\nnumNNServerThreadsPerModel = 2\nonnxOpenVINODeviceTypeThread1 = NPU",
            "FP32",
        ),
        (NPU + "inputsUseNHWC = true", "refuses inputsUseNHWC = true"),
        ("onnxProvider = cpu\nonnxInputsUseNHWC0 = true", "refuses onnxInputsUseNHWC0 = true"),
        (OPENVINO + "MULTI:GPU,CPU\nonnxOpenVINONumStreams = 2", "refuses onnxOpenVINONumStreams = 2"),
        (OPENVINO + "BATCH:NPU(4)", "its modes are AUTO, MULTI, HETERO"),
        (OPENVINO + "npu", "Write NPU"),
    ],
)
def test_a_config_that_would_stop_katago_gets_a_warning(text, warning, config):
    assert warning in " ".join(resolve({}, [config(text)]).warnings)


@pytest.mark.parametrize(
    ("text", "device", "properties"),
    [
        ("AUTO", "NPU", {}),
        ("NPU_FP16", "NPU", {}),
        ("GPU.1_FP32", "GPU.1", {"INFERENCE_PRECISION_HINT": "f32"}),
        ("AUTO: GPU.1, CPU", "GPU.1", {}),
        ("AUTO:NPU,GPU\nonnxOpenVINONumStreams = 2", "NPU", {}),
        ("GPU\nonnxOpenVINONumStreams = many\ninputsUseNHWC = false", "GPU", {}),
    ],
)
def test_a_config_that_katago_takes_is_taken(text, device, properties, config):
    request = resolve({}, [config(OPENVINO + text)])
    assert (request.settings.device, request.settings.properties) == (device, properties)
    assert "refuses" not in " ".join(request.warnings)


def test_idle_keys_and_beaten_keys_are_named(config):
    text = NPU + "onnxOpenVINOStaticBatchSize = 1\nrequiremaxboardsize = false\nonnxSkipScale8 = true"
    request = resolve({"scale8": True}, [config(text)])
    static, misspelt, beaten = request.warnings
    assert "StaticBatchSize does nothing" in static and "Did you mean requireMaxBoardSize?" in misspelt
    assert request.settings.scale8 and "scale8=true in place of scale8=false" in beaten


def test_an_app_gives_its_releases_its_compiler_and_its_batch(build, config):
    old = build("old", "libopenvino.so.2621", "libonnxruntime.so.1.24.1")
    new = build("new", "libopenvino.so.2026.3.0", "libopenvino_intel_npu_compiler.so", program=b"onnxPadBatch")
    request = resolve({}, [config(NPU)], apps=[old, new.parent])
    first, second = request.settings, request.other.settings
    assert (first.openvino, first.onnxruntime, first.batch) == ("2026.2.1", "1.24.1", None)
    assert first.properties == {"NPU_COMPILER_TYPE": "DRIVER"}
    assert (second.openvino, second.properties, second.batch) == ("2026.3.0", {}, 2)
    assert request.differences[-1].endswith("(pull request 1222) against KataGo 1.18 or later")


def test_an_app_with_no_openvino_is_bad_input(build):
    with pytest.raises(InputError, match="--openvino"):
        read_app(build("eigen"))


def test_a_katago_command_line_becomes_a_check(build):
    program = str(build("k", "libopenvino.so.2621"))
    command = KataGoCommand.parse([program, "benchmark", "-config", "a b.cfg", "-t", "1", "-model", "m.gz"])
    assert command.check_command()[2:] == [
        *("m.gz", "--config", "a b.cfg", "--katago-command", "benchmark", "--app", program)
    ]


def test_a_build_that_pads_gets_the_batch_of_the_largest_thread_count(build):
    program = str(build("k", "libopenvino.so.2621", program=b"onnxPadBatch"))
    words = KataGoCommand.parse([program, "benchmark", "-t", "4,12", "-model", "m.gz"]).check_command()
    assert words[words.index("--batch") + 1] == "6"
