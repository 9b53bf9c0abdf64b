"""The browser's targets. The slow tests drive a real Chromium, and fetch onnxruntime-web once."""

import base64
import contextlib
import hashlib
import importlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import urllib.error
import urllib.request
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import psutil
import pytest
from support import SHARED, eventually, is_gone, linux_only, model_from, needs_shared, randoms, run_on_cpu, save

from npudoctor import InputError, Progress, Settings, UnavailableError, check, fix
from npudoctor.core.probing import PROBES
from npudoctor.core.remedies import SetRelease
from npudoctor.core.setups import Setup
from npudoctor.core.target import Target
from npudoctor.supervisor.watchdog import Limits
from npudoctor.toolchains.browser import options, releases
from npudoctor.toolchains.browser.shared import browser_finder
from npudoctor.toolchains.browser.toolchain import BROWSER
from npudoctor.trials.probe_pool import ProbePool

needs_browser = pytest.mark.skipif(bool(browser_finder.what_is_missing()), reason="needs chromium and playwright")
RELU = "g (float[8] x) => (float[8] y) { y = Relu(x) }"
WRONG, FIRST_MENDED = "1.24.3", "1.29.0"


@pytest.fixture
def probe_module(monkeypatch):
    monkeypatch.syspath_prepend(PROBES)
    return importlib.import_module


# The npm registry.


def tarball(*extra_names):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in ("package/dist/ort.min.mjs", "package/dist/ort-wasm-simd-threaded.wasm", *extra_names):
            member = tarfile.TarInfo(name)
            member.size = 4
            tar.addfile(member, io.BytesIO(b"code"))
    return packed.getvalue()


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """A registry on loopback, which the user's .npmrc names, with a token."""
    mock = SimpleNamespace(asked=[], body=tarball("package/dist/../../outside.mjs", "package/package.json"))
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(mock.body).digest()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            mock.asked.append((self.path, self.headers["Authorization"]))
            dist = {"dist": {"tarball": f"http://{host}/npm/web.tgz", "integrity": integrity}}
            listing = {"versions": dict.fromkeys(["1.100.0", "1.18.0", "1.20.1", "1.21.0-dev.1"], dist)}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(mock.body if self.path.endswith(".tgz") else json.dumps(listing).encode())

        def log_message(self, *words):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mock.host = host = f"127.0.0.1:{server.server_port}"
        mock.npmrc = tmp_path / "user.npmrc"
        mock.text = f"; ours\nregistry = http://{host}/npm\n//{host}/npm/:_authToken=${{NPM_TOKEN}}\n"
        mock.npmrc.write_text(mock.text)
        for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
            monkeypatch.delenv(name)
        variables = {"npm_config_userconfig": mock.npmrc, "NPUDOCTOR_CACHE": tmp_path / "cache"}
        for name, value in (variables | {"NPM_TOKEN": "s3cret", "no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(tmp_path)
        yield mock
        server.shutdown()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_release_comes_once_from_the_users_registry(registry, encoding, tmp_path):
    registry.npmrc.write_bytes(registry.text.replace("\n", "\r\n").encode(encoding))
    folder = releases.fetched("1.20.1", Progress())
    assert releases.fetched("1.20.1", Progress()) == folder
    assert registry.asked == [("/npm/onnxruntime-web", "Bearer s3cret"), ("/npm/web.tgz", "Bearer s3cret")]
    written = {path for path in tmp_path.rglob("*") if path.is_file()} - {registry.npmrc}
    assert written == {folder / "ort.min.mjs", folder / "ort-wasm-simd-threaded.wasm"}


def test_a_download_with_another_hash_is_thrown_away(registry, tmp_path):
    registry.body = tarball()
    with pytest.raises(UnavailableError, match="does not have the hash"):
        releases.fetched("1.20.1", Progress())
    assert not list((tmp_path / "cache").rglob("*.mjs"))


def test_the_project_overrules_the_user_and_the_environment_overrules_both(registry, tmp_path, monkeypatch):
    (tmp_path / ".npmrc").write_text(f"registry=http://{registry.host}/project/")
    assert releases.published() == ["1.20.1", "1.100.0"]
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"http://me:hunter2@{registry.host}/environment")
    with pytest.raises(UnavailableError, match=r"has no onnxruntime-web 1\.19\.9") as refusal:
        releases.fetched("1.19.9", Progress())
    assert "hunter2" not in str(refusal.value)
    login = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert registry.asked == [("/project/onnxruntime-web", None), ("/environment/onnxruntime-web", login)]


def test_advice_to_change_the_release_is_an_npm_command():
    assert SetRelease(Target(BROWSER, "CPU"), "1.29.0").step.endswith("npm install onnxruntime-web@1.29.0")


# What a page is served.


def test_the_server_is_on_loopback_and_has_only_the_listed_files(probe_module, tmp_path):
    serving = probe_module("browser_server")
    for name in ("listed", "beside"):
        (tmp_path / name).write_text(name)

    def get(address):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as answer:
                return answer.read()
        except urllib.error.HTTPError as error:
            return error.code

    with serving.TrialServer() as server:
        server.files = {"listed": serving.whole(tmp_path / "listed")}
        assert server.socket.getsockname()[0] == "127.0.0.1" and get(f"{server.address}listed") == b"listed"
        others = [server.address + name for name in ("", "beside", f"../{tmp_path.name}/beside")]
        assert {get(address) for address in [*others, server.address.replace(server.prefix, "/listed")]} == {404}
        server.shutdown()


def test_a_cut_is_sent_only_the_weights_that_it_uses(probe_module, tmp_path):
    text = "g (float[4,64] x) => (float[4,64] y) { a = MatMul(x, unused)  y = MatMul(x, w) }"
    model = model_from(text, unused=randoms(64, 64), w=randoms(64, 64, seed=1))
    onnx.save(model, tmp_path / "whole.onnx", save_as_external_data=True, location="weights")
    del model.graph.node[0], model.graph.initializer[0]
    (tmp_path / "cut.onnx").write_bytes(model.SerializeToString())
    (sent,), files = probe_module("browser_model").model_and_weights(tmp_path / "cut.onnx")
    (page := tmp_path / "page").mkdir()
    (page / "m.onnx").write_bytes(sent)
    size = (page / "weights").write_bytes(
        b"".join(s.path.read_bytes()[s.start :][: s.length] for s in files["weights"])
    )
    (weights,) = onnx.load(page / "m.onnx").graph.initializer
    assert size == 64 * 64 * 4 and np.array_equal(onnx.numpy_helper.to_array(weights), randoms(64, 64, seed=1))


def test_weights_outside_the_models_folder_are_not_served(probe_module, tmp_path):
    model = model_from(RELU, w=randoms(4))
    model.graph.initializer[0].external_data.add(key="location", value="../weights")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="must lie in its own folder"):
        probe_module("browser_model").model_and_weights(tmp_path / "m.onnx")


# What is refused, and what is missing.


@pytest.mark.parametrize(
    ("given", "on_gpu", "said"),
    [
        ({"layout": "NCHW"}, True, "has no option 'layout'"),
        ({"kernels": "new"}, True, "Use jsep or native"),
        ({"preferredlayout": "NCHW"}, False, "is an option of WebGPU"),
        ({"forceCpuNodeNames": "a"}, True, "Add --set kernels=native"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(given, on_gpu, said):
    with pytest.raises(InputError, match=said):
        options.check(given, on_gpu)


@pytest.mark.parametrize("missing", ["browser", "playwright"])
def test_what_is_missing_is_named_with_how_to_get_it(missing, registry, tmp_path, monkeypatch):
    if missing == "browser":
        monkeypatch.setenv("NPUDOCTOR_BROWSER", str(tmp_path / "no-chrome"))
    else:  # here, and in the probe
        monkeypatch.setitem(sys.modules, "playwright", None)
        (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['playwright'] = None")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model = save(model_from(RELU), tmp_path / "m.onnx")
    report = check(model, Settings.for_target("web-wasm"), out=tmp_path / "o")
    how = "Install Chrome, Edge or Chromium" if missing == "browser" else 'pip install "npudoctor[browser]"'
    assert report.exit_code == 3 and how in report.failure.summary and not registry.asked


@pytest.mark.parametrize(("on_cpu", "fails"), [("Shape", False), ("MatMul", True)])
def test_a_bundle_counts_only_the_operators_that_were_declined(on_cpu, fails, probe_module):
    job, info = {"kind": "declined", "declined": ["MatMul"]}, {"on_cpu": [["node", on_cpu, ""]]}
    assert bool(probe_module("repro").silent_failure(job, info, list)) == fails


# A real browser, one trial at a time.


@pytest.fixture
def tab(scratch):
    """Call it with a device for a probe. It checks afterwards that killing the probe ends the whole browser."""
    seen = set()

    def start(device):
        target = Target(BROWSER, device)
        probe = ProbePool(scratch, Progress(), 0).take(Setup(target), may_be_used=False)
        children.enter_context(probe.child)

        def ask(text, **feed):
            model, inputs = save(model_from(text), scratch.folder / "m.onnx"), scratch.folder / "in.npz"
            np.savez(inputs, **{f"0/{name}": array for name, array in feed.items()})
            files = {"model": str(model), "inputs": str(inputs), "outputs": str(scratch.folder / "out.npz")}
            return probe.ask(BROWSER.request(target, "") | files, Limits(300, 8000, 60), threading.Event())

        def processes(flag):
            seen.update(members := psutil.Process().children(recursive=True))
            return {member for member in members if not is_gone(member.pid) and flag in " ".join(member.cmdline())}

        return SimpleNamespace(ask=ask, processes=processes)

    others = set(psutil.Process().children(recursive=True))
    with contextlib.ExitStack() as children:
        yield start
    assert eventually(lambda: all(is_gone(process.pid) for process in seen - others))


@pytest.mark.slow
@needs_browser
@linux_only
def test_trials_share_one_browser_until_its_renderer_dies(tab, scratch):
    wasm = tab("CPU")
    assert wasm.ask(RELU, x=randoms(8)).passed
    (browser,) = wasm.processes(f"--user-data-dir={scratch.folder}") - wasm.processes("--type=")
    assert wasm.ask(RELU.replace("Relu", "Neg"), x=randoms(8)).passed and browser.is_running()
    with np.load(scratch.folder / "out.npz") as outputs:
        assert np.array_equal(outputs["0/y"], -randoms(8))
    for renderer in wasm.processes("--type=renderer"):
        renderer.kill()
    died = wasm.ask(RELU, x=randoms(8))
    assert died.verdict == "crash" and "renderer process died" in died.reason


@pytest.mark.slow
@needs_browser
def test_webassemblys_memory_limit_is_out_of_memory(tab):
    text = "g (int64[2] size) => (float y) { a = ConstantOfShape(size)  y = ReduceMax<keepdims=0>(a) }"
    outcome = tab("CPU").ask(text, size=np.array([32767, 32767]))
    assert (outcome.verdict, outcome.hit_our_cap) == ("out-of-memory", False) and "4 GB" in outcome.reason


@pytest.mark.slow
@needs_browser
@linux_only
def test_placement_is_told_and_so_is_a_lost_gpu(tab):
    gpu = tab("GPU")
    info = gpu.ask(
        "g (float[2,8] x) => (float[2,8] y) { a = Relu(x)  b = Hardmax(a)  y = Neg(b) }", x=randoms(2, 8)
    ).info
    assert info["on_target"] == 2 and info["on_cpu"] == [
        ["b", "Hardmax", "WebGPU has no kernel for it, or for its types"]
    ]
    for process in gpu.processes("--type=gpu-process"):
        process.kill()
    assert gpu.ask(RELU, x=randoms(8)).kind == "device-lost"


@pytest.mark.slow
@needs_browser
def test_a_validation_error_is_a_failure_though_the_run_returns(tab):
    text = "g (float[1] x, int64[1] size) => (float[1] y) { a = Expand(x, size)  y = Gather(a, first) }"
    text = text.replace("{", "{ first = Constant<value = int32[1] {0}>()", 1)
    outcome = tab("GPU").ask(text, x=randoms(1), size=np.array([2**28 + 2**20]))
    assert outcome.verdict == "error" and "validation error" in outcome.reason and "buffer size limit" in outcome.reason


# Whole diagnoses.


@pytest.mark.slow
@needs_browser
@needs_shared
@pytest.mark.parametrize("form", ["fp32", "uint8"])
def test_kaya_passes_on_webassembly(form, tmp_path):
    net = SHARED / f"nets/kaya-b3c64nbt.{form}.onnx"
    report = check(net, Settings.for_target("web-wasm", batch=1), out=tmp_path, diagnose=False)
    assert (report.verdict, report.exit_code) == ("pass", 0) and report.trials[0].accuracy


@pytest.mark.slow
@needs_browser
@needs_shared
def test_kaya_in_fp16_does_not_pass_on_an_adapter_without_it(tmp_path):
    net = SHARED / "nets/kaya-b3c64nbt.fp16.onnx"
    report = check(net, Settings.for_target("web-webgpu"), out=tmp_path, diagnose=False)
    if "with FP16" in report.ran_on["adapter"]:
        pytest.skip("needs an adapter without FP16")
    assert report.exit_code == 1 and "The adapter lacks FP16" in report.failure.summary


@pytest.mark.slow
@needs_browser
@needs_shared
@pytest.mark.parametrize(("release", "verdict"), [(WRONG, "wrong-result"), (FIRST_MENDED, "pass")])
def test_a_convolution_with_auto_pad_is_wrong_until_a_release_mends_it(release, verdict, tmp_path):
    model = SHARED / "cases/webgpu/conv-autopad.onnx"
    settings = Settings.for_target("web-webgpu", releases={"onnxruntime-web": release})
    assert check(model, settings, out=tmp_path / "o", diagnose=False).verdict == verdict


@pytest.mark.slow
@needs_browser
def test_a_pool_with_ceil_mode_is_cut_out_and_repaired_and_the_bundles_page_shows_it(tmp_path):
    text = """g (float[1,1,4,4] x) => (float[1,1,2,2] y) {
        pool = MaxPool<ceil_mode=1, kernel_shape=[3,3], strides=[2,2]>(x)  y = Neg(pool) }"""
    model, fixed, out = model_from(text), tmp_path / "fixed.onnx", tmp_path / "o"
    report = fix(save(model, tmp_path / "m.onnx"), fixed, Settings.for_target("web-webgpu"), out=out)
    assert report.exit_code == 0 and [node.name for node in report.reproducer.operators] == ["pool"]
    feed = {"x": randoms(1, 1, 4, 4)}
    assert np.array_equal(run_on_cpu(onnx.load(fixed), feed), run_on_cpu(model, feed))

    with zipfile.ZipFile(out / "bundle.zip") as bundle:
        bundle.extractall(tmp_path / "bundle")
    said = verdict_of_page(tmp_path / "bundle")
    assert said.startswith(f"FAILS with onnxruntime-web {releases.DEFAULT}") and "ceil_mode" in said


def verdict_of_page(bundle: Path):
    """Does what a maintainer would: starts serve.py, and opens its address in a browser of their own."""
    from playwright.sync_api import sync_playwright

    env = {**os.environ, "NPUDOCTOR_WEB_RELEASE": str(releases.folder_of(releases.DEFAULT))}
    with subprocess.Popen(
        [sys.executable, "serve.py"], cwd=bundle, env=env, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = next(line for line in server.stdout if line.startswith("Open")).split()[1]
            with sync_playwright() as driver:
                flags = ["--enable-unsafe-webgpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
                page = driver.chromium.launch(executable_path=browser_finder.find_browser(), args=flags).new_page()
                page.goto(address)
                return page.locator("#verdict", has_text="with onnxruntime-web").inner_text(timeout=120_000)
        finally:
            server.kill()
