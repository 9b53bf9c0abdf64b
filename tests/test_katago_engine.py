"""What we say of KataGo, held against KataGo itself: $NPUDOCTOR_KATAGO_ONNX, a build of its pull request 1222."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from net_files import net_file
from support import SHARED, cli, eventually, linux_only, needs_shared, run_on_cpu

from npudoctor import read_report
from npudoctor.core.remedies import Choose, SetBatch
from npudoctor.families.katago import builds
from npudoctor.families.katago.program import read_program
from npudoctor.families.katago.request import resolve
from npudoctor.families.loading import load_model
from npudoctor.jobs.explain import explain_text
from npudoctor.jobs.export import export
from npudoctor.progress import Progress
from npudoctor.settings import changed, setup_of

PROGRAM = os.environ.get("NPUDOCTOR_KATAGO_ONNX", "")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PROGRAM, reason="needs $NPUDOCTOR_KATAGO_ONNX")]

CONFIG = {
    "rules": "chinese",
    "onnxProvider": "cpu",
    "numSearchThreads": 1,
    "numAnalysisThreads": 1,
    "nnMaxBatchSize": 1,
    "maxVisits": 12,
    "logToStderr": "true",
    "logAllGTPCommunication": "false",
    "logSearchInfo": "false",
    "nnCacheSizePowerOfTwo": 8,
    "nnMutexPoolSizePowerOfTwo": 4,
    # With these, a search is the same each time.
    "nnRandomize": "false",
    "searchRandSeed": 1,
    "chosenMoveTemperature": 0,
    "chosenMoveTemperatureEarly": 0,
    "wideRootNoise": 0,
    "allowResignation": "false",
    "resignThreshold": -1,
}
QUERY = {"id": "a", "moves": [], "rules": "chinese", "boardXSize": 19, "boardYSize": 19, "includePolicy": True}
ASKED = {"gtp": "genmove b\nquit\n", "benchmark": "", "analysis": json.dumps(QUERY) + "\n"}
MASKED = Choose("masked graph", "masked", True)


class Engine:
    def __init__(self, folder):
        self.folder, self.net, self.config = folder, folder / "net.bin", folder / "katago.cfg"
        self.net.write_bytes(net_file())
        self.configure()

    def configure(self, **changes):
        self.config.write_text("".join(f"{key} = {value}\n" for key, value in (CONFIG | changes).items()))

    def follow(self, remedy):
        """Puts our copy of the config, with our advice in it, in the config's place."""
        model = load_model(self.net)
        lines = model.advise((remedy,), remedy.apply(setup_of(self.predicted("gtp")))).config
        self.config.write_bytes(model.config_with(lines, self.config))
        return lines

    def argv(self, command):
        short = ["-t", "1", "-v", "4", "-n", "1"] if command == "benchmark" else []
        return [PROGRAM, command, "-model", str(self.net), "-config", str(self.config), *short]

    def run(self, command, asked=None, fails=False):
        env = os.environ | {"KATAGO_DUMP_ONNX": "theirs.onnx"}
        asked = ASKED[command] if asked is None else asked
        done = subprocess.run(
            self.argv(command), input=asked, cwd=self.folder, env=env, text=True, capture_output=True, timeout=120
        )
        assert bool(done.returncode) == fails, done.stderr
        return done

    def predicted(self, command):
        return resolve({}, [self.config], subcommand=command)

    def assert_built_what_we_predict(self, command):
        settings = changed(self.predicted(command).settings, {"batch": None})
        export(str(self.net), settings, self.folder / "ours.onnx", Progress())
        ours, theirs = (onnx.load(self.folder / name) for name in ("ours.onnx", "theirs.onnx"))
        assert outline(ours) == outline(theirs)
        random = np.random.default_rng(0)
        feed = {name: random.random((2, *shape), np.float32) for name, shape in outline(ours)[0]}
        for got, wanted in zip(run_on_cpu(ours, feed), run_on_cpu(theirs, feed), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)
        return settings


def outline(model):
    inputs = [(port.name, [dim.dim_value for dim in port.type.tensor_type.shape.dim[1:]]) for port in model.graph.input]
    return inputs, Counter(node.op_type for node in model.graph.node)


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path)


def test_its_file_tells_which_build_it_is():
    assert read_program(Path(PROGRAM)).build == builds.PR_1222


@pytest.mark.parametrize("command", ASKED)
def test_the_advised_line_gives_the_masked_graph(command, engine):
    engine.configure(requireMaxBoardSize="true", requireMaxBoardSize0="true")
    assert "requireExactNNLen=true" in engine.run(command).stderr
    assert not engine.assert_built_what_we_predict(command).masked
    assert engine.follow(MASKED) == ["requireMaxBoardSize = false", "requireMaxBoardSize0 = false"]
    assert "requireExactNNLen=false" in engine.run(command).stderr
    assert engine.assert_built_what_we_predict(command).masked


@pytest.mark.parametrize(
    "net", [None, *(pytest.param(name, marks=needs_shared) for name in ("g170-b6c96", "b7c96h3tfrs"))]
)
def test_the_masked_graph_plays_the_same_moves(net, engine):
    def game():
        asked = "".join(f"genmove_analyze {player} 9999 avoid {player} pass 99\n" for player in "bw" * 5)
        return re.findall(r"^play (\w+)$", engine.run("gtp", asked).stdout, re.M)

    engine.net = SHARED / f"nets/{net}.bin.gz" if net else engine.net
    before = game()
    assert engine.follow(MASKED) == ["requireMaxBoardSize = false"]
    assert len(before) == 10 and "pass" not in before and game() == before


def test_the_masked_graph_gives_the_same_analysis(engine):
    engine.configure(requireMaxBoardSize="true")
    before = json.loads(engine.run("analysis").stdout)
    engine.follow(MASKED)
    after = json.loads(engine.run("analysis").stdout)
    moves = [[(info["move"], info["visits"]) for info in answer["moveInfos"]] for answer in (before, after)]
    assert moves[0] and moves[0] == moves[1]
    np.testing.assert_allclose(after["policy"], before["policy"], atol=1e-6)


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        *((command, {}) for command in ASKED),
        ("gtp", {"gtpForceMaxNNSize": "true", "defaultBoardSize": 9}),
        ("benchmark", {"gtpForceMaxNNSize": "true", "defaultBoardXSize": 9, "defaultBoardYSize": 13}),
        ("gtp", {"defaultBoardXSize": 9, "defaultBoardYSize": 13, "onnxSkipScale8": "true"}),
        ("gtp", {"defaultBoardXSize": 9}),
        ("gtp", {"defaultBoardSize": 9, "maxBoardXSizeForNNBuffer": 13, "requireMaxBoardSize": "false"}),
        ("analysis", {"defaultBoardSize": 9}),
    ],
    ids=str,
)
def test_the_graph_is_the_one_that_we_predict(command, changes, engine):
    engine.configure(**changes)
    engine.run(command)
    engine.assert_built_what_we_predict(command)


@pytest.mark.parametrize(
    ("command", "threads", "stated", "most"), [("gtp", 1, 8, 1), ("gtp", 16, 2, 2), ("analysis", 16, 2, 2)]
)
def test_the_batches_are_those_that_we_predict(command, threads, stated, most, engine):
    """It logs only the mean batch. With more threads than fit, that is over 1."""
    engine.configure(numSearchThreads=threads, nnMaxBatchSize=64, maxVisits=60 if threads > 1 else 12)
    engine.net.write_bytes(net_file(blocks=["gpool_block"] * 20))  # so slow that positions wait for it
    assert engine.follow(SetBatch(stated)) == [f"nnMaxBatchSize = {stated}"]
    request = engine.predicted(command)
    rows, batches = map(int, re.search(r"processed (\d+) rows (\d+) batches", engine.run(command).stderr).groups())
    assert (request.settings.batch, request.program.least_batch, request.program.most_batch) == (most, 1, most)
    assert most - 1 < rows / batches <= most


@pytest.mark.parametrize("command", ASKED)
def test_run_lets_a_healthy_engine_finish_and_names_the_check(command, engine):
    done = cli("run", "--out", "o", "--", *engine.argv(command), cwd=engine.folder, stdin=ASKED[command].encode())
    report = read_report(engine.folder / "o/report.json")
    assert (done.returncode, report.verdict) == (0, "pass"), done.text
    assert {"gtp": "\n= ", "benchmark": "visits/s", "analysis": "moveInfos"}[command] in done.text
    assert f"check {engine.net} --config {engine.config}" in " ".join(report.next_steps)
    assert ("--katago-command" in " ".join(report.next_steps)) == (command != "gtp")


def test_run_quotes_an_engine_that_refuses_its_config(engine):
    engine.configure(onnxProvider="npu")
    cli("run", "--no-dumps", "--out", "o", "--", *engine.argv("gtp"), cwd=engine.folder)
    report = read_report(engine.folder / "o/report.json")
    said = " ".join([report.failure.summary, *report.causes])
    assert report.exit_code == 1 and "unknown onnxProvider 'npu'" in said and "without a word" not in said


@linux_only
def test_run_says_where_an_engine_died(engine):
    argv = [sys.executable, "-m", "npudoctor", "run", "--no-dumps", "--out", "o", "--", *engine.argv("gtp")]
    with (engine.folder / "said").open("wb") as said:
        ours = psutil.Popen(argv, cwd=engine.folder, stdin=subprocess.PIPE, stdout=said, stderr=said)
    with ours:
        assert eventually(lambda: "GTP ready" in (engine.folder / "said").read_text(), 60)
        next(child for child in ours.children(recursive=True) if child.cmdline()[:1] == [PROGRAM]).send_signal(
            signal.SIGSEGV
        )
        assert ours.wait(120) == 1
    report = read_report(engine.folder / "o/report.json")
    assert (report.verdict, report.failure.stage) == ("crash", "compile")
    assert "compile of the mask-free graph" in " ".join(report.causes)


@pytest.mark.parametrize("command", ASKED)
def test_explain_finds_no_fault_in_a_healthy_log(command, engine):
    done = engine.run(command)
    found = explain_text(done.stderr + done.stdout)
    assert (found.program, found.stage, found.known, found.error) == ("katago", "infer", False, None)
    assert found.settings["onnxProvider"] == "cpu"


@pytest.mark.parametrize("command", ASKED)
def test_explain_places_a_log_that_stops(command, engine):
    log = engine.run(command).stderr
    graph = "masked" if command == "analysis" else "mask-free"
    for last, stage in (("neural net buffer", "read"), ("from model weights", "build"), ("graph built", "compile")):
        found = explain_text(log[: log.index("\n", log.index(last))])
        assert (found.stage, found.known) == (stage, True)
    assert f"of the {graph} graph" in found.cause
    assert ("requireMaxBoardSize = false" in found.next_step) == (graph == "mask-free")


@pytest.mark.parametrize(
    ("changes", "net", "named"),
    [
        ({"onnxProvider": "npu"}, "net.bin", "provider"),
        (
            {"onnxProvider": "openvino"},
            "net.bin",
            "ONNX Runtime that has the provider",
        ),  # its ONNX Runtime has only the CPU's
        ({"useFP16": "true"}, "net.bin", "useFP16"),
        ({}, "net.onnx", "1.18"),
    ],
    ids=str,
)
def test_explain_knows_why_it_does_not_start(changes, net, named, engine):
    engine.configure(**changes)
    engine.net = engine.net.rename(engine.folder / net)
    found = explain_text(engine.run("gtp", fails=True).stderr)
    assert found.known and not found.is_guess and named.lower() in f"{found.cause} {found.next_step}".lower(), found
    assert found.toolchain in (None, changes.get("onnxProvider"))
