"""`record` keeps a sample of what a program feeds its models, and the program notices nothing."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import onnx_ir as ir
import pytest
from support import ROOT, cli, eventually, linux_only, model_from, save

from npudoctor.errors import InputError
from npudoctor.jobs.record import record
from npudoctor.numerics.inputs.given import read_given

DOUBLE = "g (float[N] x) => (float[N] y) { y = Add(x, x) }"
STREAM = "g (float[2] x, float[2] state) => (float[2] y, float[2] next) { next = Add(x, state)  y = Neg(next) }"
START = """
import os, sys
sys.modules["openvino.tools.ovc"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnxruntime as ort
def opened(model):
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"])
def full(size, value=1):
    return np.full(size, value, np.float32)
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(model_from(DOUBLE), tmp_path / "double.onnx")
    save(model_from(STREAM), tmp_path / "stream.onnx")
    return tmp_path


def program(folder, text, start=START):
    (folder / "app.py").write_text(start + textwrap.dedent(text))
    return [sys.executable, "app.py"]


def feeds_of(folder, stem="double"):
    return read_given([folder / "r"], ir.load(folder / f"{stem}.onnx"), folder / f"{stem}.onnx")


def test_the_program_runs_as_it_would_and_check_takes_what_was_saved(here):
    (here / "own").mkdir()
    (here / "own/sitecustomize.py").write_text("import sys; sys.mine = 'mine ran'")
    text = """
        import random, sitecustomize
        random.seed(1), np.random.seed(1)
        session = opened("double.onnx")
        for call in range(300):
            (y,) = session.run(None, {"x": full({7: 1, 201: 99}.get(call, 5), 1000 if call == 123 else call / 300)})
        print(y, random.random(), np.random.rand(), sys.mine, sitecustomize.__file__, sys.path, sys.stdin.read())
        session.run(None, {"wrong": y})
    """
    argv, own = program(here, text), {"PYTHONPATH": str(here / "own") + os.pathsep + str(ROOT)}
    bare = subprocess.run(argv, env=os.environ | own, input=b"typed", capture_output=True)
    done = cli_with_errors("record", "-o", "r", "--", *argv, cwd=here, env=own)
    assert (done.returncode, done.stdout) == (1, bare.stdout) and done.stderr.startswith(bare.stderr)
    assert b"mine ran" in bare.stdout and b"Traceback" in bare.stderr
    assert done.stderr.decode().split()[-5:] == ["npudoctor", "check", "double.onnx", "--inputs", f"r{os.sep}double"]
    seen = [(feed["x"].size, feed["x"][0]) for feed in feeds_of(here).feeds]
    assert len(seen) <= 12 and {size for size, _ in seen} == {1, 5, 99} and (5, 1000) in seen
    assert any(0.8 < value < 1 for _, value in seen) and [path.name for path in (here / "r").iterdir()] == ["double"]


def cli_with_errors(*arguments, cwd, env):
    """The program's own traceback is expected here."""
    argv = [sys.executable, "-m", "npudoctor", *arguments]
    return subprocess.run(argv, cwd=cwd, env=os.environ | env, input=b"typed", capture_output=True)


def test_calls_that_feed_state_back_are_kept_in_a_row(here):
    text = """
        session, state, x = opened("stream.onnx"), full(2, 0), full(2)
        for call in range(100):
            x[:] = call + 1
            state = session.run(None, {"x": x, "state": state})[1].copy()
    """
    (saved,) = record(program(here, text), here / "r").models
    (run,) = feeds_of(here, "stream").runs
    assert (saved.calls, saved.run, run.fed_back) == (100, 16, {"state": "next"})
    assert [feed["state"][0] for feed in run.feeds] == np.cumsum(range(16)).tolist()


def test_each_way_to_call_onnx_runtime_and_each_process(here):
    text = """
        import multiprocessing, subprocess
        def work(size):
            opened("double.onnx").run(["y"], {"x": full(size)})
        if __name__ == "__main__" and sys.argv[1:]:
            work(6)
            os._exit(0)
        elif __name__ == "__main__":
            session, value = opened("double.onnx"), ort.OrtValue.ortvalue_from_numpy
            session.run(output_names=None, input_feed={"x": [0.1]})
            session.run_with_ort_values(None, {"x": value(full(2))})
            binding = session.io_binding()
            binding.bind_output("y")
            binding.bind_cpu_input("x", full(3))
            session.run_with_iobinding(binding)
            (child := multiprocessing.Process(target=work, args=(5,))).start()
            subprocess.run([sys.executable, __file__, "again"])
            child.join()
            opened(open("double.onnx", "rb").read()).run(None, {"x": full(7)})
            opened("stream.onnx")
    """
    recorded = record(program(here, text), here / "r")
    double, from_bytes, idle = recorded.models
    assert not recorded.errors and double.calls == 5 and idle.folder is None
    assert sorted(feed["x"].size for feed in feeds_of(here).feeds) == [1, 2, 3, 5, 6]
    assert from_bytes.model.read_bytes() == (here / "double.onnx").read_bytes() and from_bytes.feeds == 1


def test_each_way_to_call_openvino(here):
    text = """
        import openvino as ov
        core, config = ov.Core(), {"INFERENCE_NUM_THREADS": 1}
        compiled = core.compile_model("double.onnx", "CPU", config)
        compiled(np.ones(1))
        compiled([full(2)])
        request = core.compile_model(core.read_model("double.onnx"), "CPU", config).create_infer_request()
        request.infer({compiled.input(0): ov.Tensor(full(3))})
        request.set_input_tensor(ov.Tensor(full(4)))
        request.start_async()
        request.wait()
        queue = ov.AsyncInferQueue(compiled, 1)
        queue.start_async({0: full(5)})
        queue.wait_all()
        steps = ov.preprocess.PrePostProcessor(core.read_model("double.onnx"))
        steps.input().tensor().set_element_type(ov.Type.u8)
        core.compile_model(steps.build(), "CPU", config)({"x": np.ones(6, np.uint8)})
    """
    recorded = record(program(here, text, START.replace("import onnxruntime as ort", "")), here / "r")
    assert not recorded.errors and [feed["x"].size for feed in feeds_of(here).feeds] == [1, 2, 3, 4, 5]
    changed = recorded.models[1]
    assert changed.model.suffix == ".xml" and 'element_type="u8"' in changed.model.read_text()
    assert np.load(changed.folder / "call-001.npz")["x"].dtype == np.uint8


def test_a_second_recording_adds_to_the_first_and_touches_nothing_else(here):
    (here / "r/double").mkdir(parents=True)
    (here / "r/double/call-001.npz").write_text("the user's own")
    argv = program(here, 'opened("double.onnx").run(None, {"x": full(3)})')
    assert [record(argv, here / "r").models[0].folder.name for _ in range(2)] == ["double-2"] * 2
    assert (here / "r/double/call-001.npz").read_text() == "the user's own" and len(feeds_of(here).feeds) == 2
    assert json.loads((here / "r/double-2/recording.json").read_text())["calls"] == 2


@linux_only
def test_a_server_is_recorded_until_it_is_stopped(here):
    text = """
        import time
        opened("double.onnx").run(None, {"x": full(3)})
        open("ready", "w").close()
        time.sleep(100)
    """
    argv = [sys.executable, "-m", "npudoctor", "record", "-o", "r", "--", *program(here, text)]
    running = subprocess.Popen(argv, env=os.environ | {"PYTHONPATH": str(ROOT)}, stderr=subprocess.PIPE)
    assert eventually((here / "ready").exists)
    running.terminate()
    assert b"recorded 1 of 1 call" in running.communicate(timeout=30)[1]
    assert running.returncode == 128 + signal.SIGTERM and len(feeds_of(here).feeds) == 1


def test_a_recorder_that_cannot_write_does_not_disturb_the_program(here):
    text = """
        import zipfile
        def refuse(*arguments): raise OSError("No space left on device")
        zipfile.ZipFile = refuse
        sys.exit(int(opened("double.onnx").run(None, {"x": full(1, 21)})[0][0]))
    """
    recorded = record(program(here, text), here / "r")
    assert recorded.exit_code == 42 and recorded.errors == ["OSError: No space left on device"]


def test_a_program_that_opens_no_model_says_so(here):
    done = cli(
        "record", "-o", "r", "--", sys.executable, "-c", "import sys; sys.exit(7 + ('numpy' in sys.modules))", cwd=here
    )
    assert done.returncode == 7 and "opened no ONNX Runtime or OpenVINO model" in done.text
    assert not done.stdout and not (here / "r").exists()


def test_a_command_or_folder_that_cannot_be_used_is_refused(here):
    with pytest.raises(InputError, match="Put its interpreter first"):
        record(["no-such.py"], here / "r")
    with pytest.raises(InputError, match="is a file"):
        record([sys.executable], here / "double.onnx")
