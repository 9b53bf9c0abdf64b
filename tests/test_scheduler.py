"""Children share the cores and the memory, and a trial is remembered only where nothing could change its end."""

import ast
import contextlib
import gc
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest
from support import eventually, model_from
from toys.toy_target import Chip, InProcess

from npudoctor import Options, Progress
from npudoctor.core.installer import Installer
from npudoctor.core.setups import Setup
from npudoctor.graph.store import Store
from npudoctor.supervisor.outcome import Outcome
from npudoctor.trials import lab as lab_module
from npudoctor.trials.exchange import Exchange
from npudoctor.trials.order import Order
from npudoctor.trials.scheduler import Scheduler


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**36, available=2**36))


def admitted_at_once(claims):
    """Returns the memory of each claim that gets in while none leaves."""
    scheduler, shares, leave = Scheduler(), [], threading.Event()

    def hold(claim):
        with scheduler.admitted(*claim) as share:
            shares.append(share)
            leave.wait()

    threads = [threading.Thread(target=hold, args=[claim]) for claim in claims]
    for number, thread in enumerate(threads, 1):
        thread.start()
        assert eventually(lambda number=number: len(shares) + len(scheduler._queue) == number)
    inside = list(shares)
    leave.set()
    for thread in threads:
        thread.join()
    assert len(shares) == len(claims) and sum(inside) + scheduler.idle_mb <= 0.75 * 2**16
    return inside


@pytest.mark.parametrize(
    ("claims", "inside"),
    [([(400,)] * 20, 16), ([(10_000,)] * 6, 4), ([(400, True), (400,)], 1), ([(400,), (400, True), (400,)], 1)],
)
def test_children_are_admitted_by_cores_and_memory_and_in_order(claims, inside):
    assert len(admitted_at_once(claims)) == inside


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(lab_module, "Runner", InProcess)
    store = Store(tmp_path, Progress())
    with contextlib.closing(lab_module.Lab(tmp_path, None, store, Options(), Progress())) as lab:
        yield lab, store


def weighted(store, weights):
    return store.save(ir.from_proto(model_from("g (float[512] x) => (float[512] y) { y = Add(x, w) }", w=weights)))


def test_a_trial_that_outgrows_its_share_runs_again_with_all_of_the_memory(bench, monkeypatch):
    lab, store = bench
    caps = []

    def run(self, order, exchange, limits, cancel, log):
        caps.append(limits.memory_mb)
        return Outcome(verdict="pass" if limits.memory_mb > 20_000 else "out-of-memory")

    monkeypatch.setattr(InProcess, "run", run)
    order = Order(weighted(store, np.ones(512, np.float32)), Setup(Chip(None).target), "A large compile")
    assert lab.run(order).trial.passed and caps[0] < 4000 < 40_000 < caps[1] and len(lab.trials) == 1


def test_weights_with_the_same_crc_are_told_apart(bench):
    """Adding the CRC's own polynomial to any data leaves its CRC-32 as it was."""
    zeros, twin = np.zeros(512, np.float32), np.zeros(512, np.float32)
    twin.view(np.uint8)[:5] = list(0x1DB710641.to_bytes(5, "little"))
    assert weighted(bench[1], zeros).key != weighted(bench[1], twin).key


def test_a_trial_is_not_remembered_for_another_release_limit_or_input(bench, tmp_path):
    class Released(Chip, Installer):
        package = "toy"

        def release(self, target):
            return self.installed

    def key(installed="1", options=Options(), **changes):  # noqa: B008
        chip = Released(None)
        chip.installed = installed
        order = replace(Order(graph, Setup(chip.target), "", feeds=[{"x": np.zeros(512, np.float32)}]), **changes)
        return lab_module.Lab(tmp_path, None, bench[1], options, Progress())._key(order)

    graph = weighted(bench[1], np.ones(512, np.float32))
    feeds = [{"x": np.zeros(512, np.int32)}], [{"z": np.zeros(512, np.float32)}]
    others = [key("2"), key(options=Options(memory_mb=99)), key(seconds=5), *(key(feeds=feed) for feed in feeds)]
    assert key() == key() and len({key(), *others}) == 6


def test_trials_read_their_outputs_side_by_side(tmp_path):
    def let_others_run(phase, info):  # as a finalizer may, in the middle of a parse
        if inspect.currentframe().f_back.f_code is ast.parse.__code__:
            time.sleep(1e-3)

    def read(depth):  # the parser's fault needs stacks of different depths
        return read(depth - 1) if depth else exchange.outputs()[0]["y"].tolist()

    np.savez(tmp_path / "outputs-1.npz", **{"0/y": np.ones(2)})
    exchange, threshold = Exchange(SimpleNamespace(feeds=[{}]), tmp_path, 1), gc.get_threshold()
    gc.callbacks.append(let_others_run)
    gc.set_threshold(1, 2**30)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(read, range(20))) == [[1, 1]] * 20
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(let_others_run)
