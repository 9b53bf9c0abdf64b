import contextlib
import errno
import gzip
import io
import os
import pickle
import random
import tracemalloc
import zipfile
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from net_files import net_file
from support import chain, cli, model_from, randoms, save

from npudoctor import InputError, Settings, check
from npudoctor.core.setups import Variant
from npudoctor.families.katago.config import read_config
from npudoctor.families.katago.implied import implied_settings
from npudoctor.families.loading import load_model
from npudoctor.jobs.explain import explain_text
from npudoctor.numerics.feeds import why_not_fed
from npudoctor.numerics.inputs.given import read_given
from npudoctor.text import decode

NET = net_file()


def zipped(name, data=b"x"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def product(weights):
    return model_from("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=weights)


def with_external(location):
    model = product(randoms(32, 32))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, 4096)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def with_nan():
    start = NET.index(b"@BIN@") + 5
    return NET[:start] + np.float32("nan").tobytes() + NET[start + 4 :]


BAD = {
    "cut gzip": (lambda: gzip.compress(NET)[:3000], "cut short"),
    "cut net": (lambda: NET[:5000], "cut short"),
    "cut onnx": (lambda: product(randoms(32, 32)).SerializeToString()[:999], "cut short"),
    "bad checksum": (lambda: gzip.compress(NET)[:-8] + bytes(8), "damaged"),
    "empty": (lambda: b"", "empty"),
    "html": (lambda: b"\n<!DOCTYPE html><title>404</title>", "web page"),
    "lfs": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    "torch zip": (lambda: zipped("archive/data.pkl"), "PyTorch checkpoint"),
    "torch pickle": (lambda: pickle.dumps({"model": 1}, 2), "checkpoint"),
    "zip": (lambda: zipped("model.bin"), "Unzip it"),
    "damaged zip": (lambda: zipped("model.bin")[:30], "damaged zip"),
    "newer": (lambda: NET.replace(b"tiny\n15\n", b"tiny\n18\n"), "version 18"),
    "newer block": (lambda: NET.replace(b"gpool_block", b"mamba_block"), "Update npudoctor"),
    "nan net": (with_nan, "not finite"),
    "nan onnx": (lambda: product(np.full((32, 32), np.inf, np.float32)).SerializeToString(), "not finite"),
    "missing data": (lambda: with_external("gone.data"), "which is missing"),
    "outside data": (lambda: with_external("../secret"), "outside its own folder"),
    "huge claim": (lambda: b"n 8 65536 19 trunk 1 65536 1 1 1 1 c 3 3 65536 65536 1 1 @BIN@", "the limits are"),
    "bomb": (
        lambda: gzip.compress(b"n 8 4096 19 trunk 1 4096 1 1 1 1 c 3 3 4096 4096 1 1 @BIN@" + bytes(10**6)),
        "times",
    ),
    "blank bomb": (lambda: gzip.compress(b"n 8" + b" " * 10**7), "blank space"),
    "onnx bomb": (lambda: gzip.compress(b"\x08" + bytes(2**27), 9), "over the limit"),
    "dangling": (
        lambda: model_from("g (float[1] x) => (float[1] y) { y = Relu(z) }").SerializeToString(),
        "nothing produces",
    ),
    "tflite": (lambda: b"\x1c\0\0\0TFL3" + bytes(99), "TFLite model. Convert it to ONNX"),
    "gguf": (lambda: b"GGUF\x03\0\0\0" + bytes(99), "GGUF file. Export"),
    "safetensors": (lambda: b'\x08\x01\0\0\0\0\0\0{"w":{}}', "safetensors checkpoint.*optimum-cli"),
    "prose": (lambda: b"Dear reader, this is not a model.", "neither"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_model_is_refused_with_its_cause_and_nothing_is_written(case, tmp_path):
    make, cause = BAD[case]
    (tmp_path / "model.bin.gz").write_bytes(make())
    with pytest.raises(InputError, match=cause):
        check(tmp_path / "model.bin.gz", Settings(device="CPU"), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "nowhere.onnx"], "Cannot read"),
        (["check", "."], "Name one of the models in it: m.onnx"),
        (["check", "--target", "moon"], "lunar-lake"),
        (["check", "--target", "cpu", "--release", "numpy==1.0"], "does not use numpy"),
        (["check", "m.onnx", "--dim", "M=3"], "The open ones are: N"),
        (["fix", "m.onnx", "-o", "m.onnx"], "overwrite the model"),
        (["check", "katago:b99"], "katago:b40c768nbt"),
        (["check", "--platform", "moon"], "lunar-lake"),
        (["check", "--openvino", "../../x"], "not a release number"),
        (["check", "--out", "file/below"], "Cannot write"),
        (["check", "--blocks", 9], "only 4 blocks"),
        (["check", "m.onnx", "--shape", "q=1x2"], "The inputs are: x"),
        (["check", "m.onnx", "--inputs", "file"], "numpy.savez"),
        (["export", "m.onnx", "-o", "m.onnx"], "overwrite the model"),
        (["explain", "bad.zip"], "damaged zip"),
        (["explain", "bomb.zip"], "over the limit"),
        (["run", "--", "no-such-program"], "no program"),
    ],
    ids=str,
)
def test_bad_usage_is_exit_2_and_one_message(arguments, cause, tmp_path):
    chain(tmp_path / "m.onnx")
    (tmp_path / "file").write_text("mine")
    (tmp_path / "bad.zip").write_bytes(zipped("report.json")[:40])
    (tmp_path / "bomb.zip").write_bytes(zipped("report.json", bytes(2**27 * ("bomb.zip" in arguments))))
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, done.text.count("Error: "), done.stdout) == (2, 1, b"")
    assert cause in done.text


@contextlib.contextmanager
def refused_with_little_memory(cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            yield
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.fixture
def two_inputs(tmp_path):
    text = "g (float[N,200000] x, float[N,200000] z) => (float[N,200000] y) { y = Add(x, z) }"
    return load_model(save(model_from(text), tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    "sizes", [Variant(shapes={"x": (40_000_000, 200_000)}), Variant(dims={"N": 2000}), Variant(batch=2000)]
)
def test_sizes_over_the_limit_are_refused_before_memory_is_taken(sizes, two_inputs):
    with refused_with_little_memory("limit of 2 GB"):
        two_inputs.build(sizes)


def test_no_inputs_are_made_up_that_the_machine_cannot_hold(two_inputs, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**32))
    assert why_not_fed(two_inputs.source, dict.fromkeys("xz", (10, 200_000))) is None
    assert "memory" in why_not_fed(two_inputs.source, dict.fromkeys("xz", (1000, 200_000)))


def array_header(rows):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "|u1", "fortran_order": False, "shape": (rows, 200_000)})
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("start", "stated_size", "method", "cause"),
    [
        (array_header(20_000), 4 * 10**9 + 128, zipfile.ZIP_DEFLATED, "unpacks to over the limit"),
        (array_header(2000), 4 * 10**8 + 128, zipfile.ZIP_DEFLATED, "2 GB, in the types that the model takes"),
        (array_header(2000), None, zipfile.ZIP_DEFLATED, "shorter than its header"),
        (b"\x93NUMPY\2\0" + (2**23).to_bytes(4, "little"), None, zipfile.ZIP_DEFLATED, "not a readable"),
        (array_header(1), None, zipfile.ZIP_BZIP2, "compressed in a way"),
    ],
    ids=["too large", "too large as floats", "lying header", "endless header", "bzip2"],
)
def test_an_oversized_npz_is_refused_before_memory_is_taken(start, stated_size, method, cause, two_inputs, tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w", method) as archive:
        for name in ("x.npy", "z.npy"):
            archive.writestr(name, start + bytes(2**23))
            archive.getinfo(name).file_size = stated_size or archive.getinfo(name).file_size
    with refused_with_little_memory(cause):
        read_given([tmp_path / "in.npz"], two_inputs.source)


def test_a_full_disk_is_no_verdict_on_the_device(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("npudoctor.graph.weight_files.WeightFiles.put", full)
    with pytest.raises(InputError, match="disk is full"):
        check(settings=Settings(device="CPU"), out=tmp_path / "out")


def test_files_that_we_did_not_write_are_never_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("my thesis")
    with pytest.raises(InputError, match="would be overwritten"):
        check(out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "my thesis"


def test_a_reproducer_is_not_checked_into_its_own_folder(tmp_path):
    check(out=tmp_path, diagnose=False)
    with pytest.raises(InputError, match="would be overwritten"):
        check(chain(tmp_path / "reproducer.onnx"), out=tmp_path)


def test_external_data_and_old_style_weights_are_read(tmp_path):
    weights = randoms(32, 32)
    onnx.save(product(weights), tmp_path / "a.onnx", save_as_external_data=True, location="w", size_threshold=0)
    listed = product(weights)
    listed.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, (32, 32), weights))
    for path in (tmp_path / "a.onnx", save(listed, tmp_path / "b.onnx")):
        assert load_model(path).build(Variant()).graph.initializers["w"].const_value.tobytes() == weights.tobytes()


def mutations(data, count):
    chance = random.Random(0)
    junk = [
        b"",
        b"0",
        b"-1",
        b"99999999999",
        b"nan",
        b"\xff\xfe",
        b'"',
        b"@BIN@",
        b"\n",
        b"\0",
        b"=",
        b"1e999",
        b"@include .",
    ]
    for _ in range(count):
        changed = data
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(changed) if chance.random() < 0.5 else min(len(changed), 200))
            changed = (
                changed[:at] + chance.choice([*junk, chance.randbytes(3)]) + changed[at + chance.choice([0, 1, 2, 9]) :]
            )
        yield changed


def survivors(data, path, read):
    """How many mutations are read. The rest must be refused, and with nothing but InputError."""
    accepted, count = 0, int(os.environ.get("NPUDOCTOR_FUZZ", 300))
    for changed in mutations(data, count):
        path.write_bytes(changed)
        try:
            read(path)
            accepted += 1
        except InputError:
            continue
    return accepted / count


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["binary", "text", "onnx"])
def test_fuzzed_models_are_read_or_refused(kind, tmp_path):
    net = net_file(17, kind == "binary", ["nested_bottleneck_block"])
    data = chain(tmp_path / "m").read_bytes() if kind == "onnx" else net
    assert 0 < survivors(data, tmp_path / "m", lambda path: load_model(path).build(Variant())) < 1


def test_fuzzed_configs_are_read_or_refused(tmp_path):
    config = (
        b'onnxProvider = openvino\nonnxOpenVINODeviceType = "NPU" # c\nnnMaxBatchSize = 8\nrequireMaxBoardSize = true\n'
    )
    assert 0 < survivors(config, tmp_path / "c", lambda path: implied_settings(read_config([path]))) < 1


def test_fuzzed_logs_are_always_explained_or_called_unknown(tmp_path):
    log = b"ONNX backend: session created\nresult: ZE_RESULT_ERROR_DEVICE_LOST, code 0x70000001\nPS C:\\>"
    assert survivors(log, tmp_path / "l", lambda path: explain_text(decode(path.read_bytes()))) == 1
