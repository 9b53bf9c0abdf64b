"""What `fix` writes for a toy target that needs static shapes, used as its user would use it."""

import json
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from serving_support import decoder, encoder, generate, noise, proto_of, tokens
from support import model_from
from toys import toy_target
from toys.toy_target import Chip, nodes_of, searched

from npudoctor.core.fault_facts import Control, Cure, Doubt, Shipped, Tried
from npudoctor.errors import InputError
from npudoctor.graph.spans import Span
from npudoctor.report.conclusions.statements import statements
from npudoctor.report.conclusions.workarounds import workarounds
from npudoctor.report.served import spell_served
from npudoctor.strategies import STRATEGIES, shapes, split

TRUTH = Path(__file__).parents[3] / "shared" / "cases" / "truth"


def static_chip(also=lambda model: None):
    def refuses(model, options):
        sizes = [size for port in model.graph.input for size in port.type.tensor_type.shape.dim]
        follows_data = any(node.op_type == "NonZero" for node in nodes_of(model))
        return "dynamic" if follows_data or not all(size.dim_value for size in sizes) else also(model)

    return Chip(refuses, static=True)


def fixed(model, folder, chip=None, **options):
    evidence = searched(model, chip or static_chip(), folder, fix=True, **options)
    return workarounds(evidence)[0], evidence


def load(folder, name="fixed_chain.py", **options):
    return runpy.run_path(str(folder / name))["load"](**{"cpu_only": True} | options)


def plain(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def assert_same(session, original, feed, falls_back=False):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        results = session.run(None, feed)
    assert len(warned) == falls_back
    for got, wanted in zip(results, original.run(None, feed), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4, strict=True)


def text(batch, length):
    return {"ids": tokens(batch, length), "attention_mask": np.ones((batch, length), np.int64)}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """The files are moved away from the original, as when they are shipped."""
    made, model = tmp_path_factory.mktemp("made"), encoder(positions=600)
    onnx.helper.set_model_props(model, {"character": 'a\n"""b'})
    model.graph.output[1].name = model.graph.node[-1].output[0] = '""" + exit(7) #'
    workaround, _ = fixed(model, made, spans={"length": Span(2, 128)})
    moved = tmp_path_factory.mktemp("moved")
    for file in made.glob("fixed*"):
        shutil.move(file, moved)
    return moved, plain(made / "model.onnx"), workaround


def test_the_loader_stands_in_for_the_originals_session(embedder):
    folder, original, _ = embedder
    session = load(folder)
    for ports in "get_inputs", "get_outputs":
        described = [
            [(port.name, port.type, port.shape) for port in getattr(one, ports)()] for one in (session, original)
        ]
        assert described[0] == described[1]
    assert session.get_modelmeta().custom_metadata_map == {"character": 'a\n"""b'}
    assert_same(session, original, text(3, 50))
    assert_same(session, original, {name: array.tolist() for name, array in text(1, 2).items()})
    assert [array.shape for array in session.run(["y"], text(1, 7))] == [(1, 7, 8)]
    assert list(session(text(1, 7))) == [port.name for port in original.get_outputs()]


def test_a_call_that_no_part_takes_runs_the_original_with_one_warning(embedder):
    folder, original, _ = embedder
    assert_same(load(folder), original, text(2, 129), falls_back=True)
    with pytest.warns(RuntimeWarning, match="the parts take length from 2 to 128") as warned:
        load(folder).run(None, text(1, 1))
    assert warned[0].filename == __file__


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"ids": tokens(1, 3)}, r"lacks the inputs \['attention_mask'\]"),
        (None, text(1, 3) | {"other": 1}, "has no input 'other'"),
        (["z"], text(1, 3), "has no output 'z'"),
        (None, text(1, 3) | {"ids": noise(1, 3)}, "'ids' is float32, but the model takes int64"),
    ],
)
def test_a_bad_call_is_an_error(embedder, names, feed, message):
    with pytest.raises(ValueError, match=message):
        load(embedder[0]).run(names, feed)


def test_the_largest_size_is_one_ordinary_file_from_which_the_others_read_their_weights(embedder, tmp_path):
    folder, original, workaround = embedder
    assert_same(plain(shutil.copy(folder / "fixed.onnx", tmp_path)), original, text(1, 128))
    onnx.checker.check_model(tmp_path / "fixed.onnx", full_check=True)
    smaller = onnx.load(folder / "fixed.part1.onnx", load_external_data=False)
    (table,) = (tensor for tensor in smaller.graph.initializer if tensor.name == "table")
    place = {entry.key: entry.value for entry in table.external_data}
    assert (place["location"], int(place["offset"]) % 64) == ("fixed.onnx", 0)
    assert [part.model for part in workaround.parts] == ["fixed.part1.onnx", "fixed.onnx"]
    assert spell_served(workaround.served) == "length from 2 to 128 and any batch"
    assert "38% along length" in workaround.cost


def test_the_loader_refuses_weights_that_were_replaced_and_opens_no_part_before_it_is_needed(embedder, tmp_path):
    folder = Path(shutil.copytree(embedder[0], tmp_path / "copy"))
    (folder / "fixed.part1.onnx").unlink()
    assert_same(load(folder), embedder[1], text(1, 100))
    onnx.save(encoder(), folder / "fixed.onnx")
    with pytest.raises(RuntimeError, match=r"fixed\.onnx has changed"):
        load(folder)


def test_the_script_runs_on_files_in_openvino_with_no_npudoctor_and_keeps_what_it_compiled(embedder, tmp_path):
    folder = Path(shutil.copytree(embedder[0], tmp_path / "copy"))
    plan = json.loads((folder / "fixed_chain.json").read_bytes())
    options = {"INFERENCE_PRECISION_HINT": "f32"}
    plan["target"] = {"runtime": "openvino", "device": "CPU", "options": options, "cache_option": "CACHE_DIR"}
    (folder / "fixed_chain.json").write_text(json.dumps(plan))
    assert "npudoctor" not in (folder / "fixed_chain.py").read_text()
    np.savez(tmp_path / "in.npz", **text(2, 20))
    command = [sys.executable, "-W", "error::RuntimeWarning", folder / "fixed_chain.py", "in.npz", "out.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], embedder[1].run(["y"], text(2, 20))[0], atol=1e-3)
    assert len(list((folder / "fixed_chain.cache").glob("*.blob"))) == 1


def test_one_size_that_the_user_names_is_one_file(tmp_path):
    workaround, _ = fixed(encoder(), tmp_path, dims={"length": 20})
    assert [file.name for file in tmp_path.glob("fixed*")] == ["fixed.onnx"]
    assert spell_served(workaround.served) == "length=20 only and batch=1 only"


def test_a_size_past_the_graph_is_refused_before_any_compile(tmp_path):
    compiled = []
    with pytest.raises(InputError, match="runs only up to length=128"):
        fixed(encoder(), tmp_path, Chip(lambda model, options: compiled.append(model)), spans={"length": Span(1, 129)})
    assert not compiled


def test_a_range_that_was_asked_for_and_cannot_be_served_is_no_cure(tmp_path):
    model = proto_of("g (float[1, n] x) => (float[1, 2] y) { y, places = TopK(x, two) }", two=[2])
    workaround, evidence = fixed(model, tmp_path, spans={"n": Span(2, 30)})
    assert (workaround.verified, workaround.doubt) == (False, "it does not serve all of n=2..30")
    said = dict(statements(evidence.last(Shipped)))
    assert "no way is known to hide padding from the TopK 'y'" in said["warnings"]
    assert_same(load(tmp_path), plain(tmp_path / "model.onnx"), {"x": noise(1, 7)}, falls_back=True)


def test_files_that_give_other_outputs_are_not_handed_out_even_if_the_planner_was_fooled(tmp_path, monkeypatch):
    for module in "plain", "proof":
        monkeypatch.setattr(f"npudoctor.serving.{module}.agrees", lambda *arguments: True)
    evidence = searched(encoder(has_mask=False), static_chip(), tmp_path, fix=True, strategies=STRATEGIES[:2])
    assert [tried.doubt for tried in evidence.of(Tried)] == [Doubt.CHANGES_OUTPUTS]
    assert not list(tmp_path.glob("fixed*"))


@pytest.mark.parametrize(("complaint", "is_believed"), [("a dynamic bound", True), ("no reason", False)])
def test_no_size_is_compiled_again_without_need(tmp_path, complaint, is_believed):
    compiled = []
    chip = Chip(
        lambda model, options: compiled.append(length_of(model)) if length_of(model) else complaint, static=True
    )
    _, evidence = fixed(encoder(), tmp_path, chip)
    assert (len(compiled), set(compiled)) == (max(2, evidence.last(Control).passes_needed), {32, 128})
    assert (len(compiled) == 2) == is_believed


def length_of(model):
    sizes = model.graph.input[0].type.tensor_type.shape.dim
    return sizes[1].dim_value if len(sizes) > 1 else None  # a cut may begin at a vector


@pytest.mark.parametrize(("failing", "compiled"), [(32, [128]), (128, [32])])
def test_a_size_at_which_the_compiler_fails_is_left_out(tmp_path, failing, compiled):
    chip = static_chip(lambda model: "no room" if length_of(model) == failing else None)
    workaround, _ = fixed(encoder(), tmp_path, chip)
    assert (workaround.verified, workaround.served[0].compiled, workaround.served[0].most) == (
        True,
        compiled,
        *compiled,
    )
    assert_same(load(tmp_path), plain(tmp_path / "model.onnx"), text(1, 20))


def test_a_culprit_is_left_to_the_cpu_in_every_compiled_size_of_a_decoder(tmp_path):
    model = decoder(has_positions=False)
    next(node for node in model.graph.node if node.output[0] == "allowed").op_type = "Asinh"
    refused = ("Asinh", "Log")  # which a rewrite would use in its place
    chip = static_chip(lambda model: next((n.op_type for n in nodes_of(model) if n.op_type in refused), None))
    workaround, _ = fixed(model, tmp_path, chip)
    assert (workaround.verified, workaround.route) == (True, "split")
    names, original = [port.name for port in model.graph.input], plain(tmp_path / "model.onnx")
    runs = (
        load(tmp_path).run_parts,
        lambda feed: dict(zip(("logits", "present_key"), original.run(None, feed), strict=True)),
    )
    got, wanted = (generate(run, names, tokens(1, 70), 4)[0] for run in runs)
    np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_a_split_of_masked_parts_takes_every_size_and_the_original_takes_another_batch(tmp_path):
    text = "g (float[batch, length, 8] x) => (float[batch, length, 8] y) "
    model = proto_of(text + "{ a = Softmax<axis=1>(x) b = Atan(a) y = MatMul(b, w) }", w=(8, 8))
    chip = static_chip(lambda model: "no Atan" if any(node.op_type == "Atan" for node in nodes_of(model)) else None)
    strategies = [one for one in STRATEGIES if one.propose in (shapes.where_needed, split.at_culprit)]
    workaround, _ = fixed(model, tmp_path, chip, strategies=strategies, batch=1, spans={"length": Span(1, 20)})
    assert [part.runs_on for part in workaround.parts] == ["cpu", "target"]
    session, original = load(tmp_path), plain(tmp_path / "model.onnx")
    assert_same(session, original, {"x": noise(1, 7, 8)})
    assert_same(session, original, {"x": noise(2, 7, 8)}, falls_back=True)


def test_an_input_with_a_default_stays_an_input(tmp_path):
    model = proto_of(
        "g (float[1, length, 8] x, float[1] gain) => (float[1, length, 8] y) "
        "{ a = MatMul(x, w) b = Mul(a, gain) y = Softmax<axis=1>(b) }",
        w=(8, 8),
        gain=np.array([2], "f"),
    )
    fixed(model, tmp_path, spans={"length": Span(1, 20)})
    session, original = load(tmp_path), plain(tmp_path / "model.onnx")
    assert_same(session, original, {"x": noise(1, 7, 8)})
    assert_same(session, original, {"x": noise(1, 20, 8), "gain": np.array([-1], "f")})


def test_files_that_are_not_ours_keep_their_names(tmp_path):
    (tmp_path / "fixed.part1.onnx").write_text("mine")
    workaround, _ = fixed(encoder(), tmp_path)
    assert ((tmp_path / "fixed.part1.onnx").read_text(), workaround.script) == ("mine", "fixed_2_chain.py")
    assert_same(load(tmp_path, workaround.script), plain(tmp_path / "model.onnx"), text(1, 9))


def truth_feeds(name):
    given = dict(np.load(TRUTH / f"{name}.npz"))
    yield given
    if name == "two-towers":
        for query, doc in (1, 300), (70, 1), (9, 65):
            ids = {"query_ids": tokens(1, query), "doc_ids": tokens(1, doc)}
            yield ids | {key.replace("ids", "mask"): np.ones_like(array) for key, array in ids.items()}
    elif name == "subsample":
        yield from (
            {"features": noise(1, 20, 500), "length": np.array([length])} for length in (1, 2, 64, 65, 101, 499)
        )
    else:
        yield {"proposals": given["proposals"]}
        yield from (given | {"score_threshold": np.array([level], "f")} for level in (0.0, 0.5))


@pytest.mark.skipif(not TRUTH.is_dir(), reason="needs ../shared")
@pytest.mark.parametrize("has_inputs", [False, True])
@pytest.mark.parametrize("name", ["two-towers", "subsample", "default-threshold"])
def test_a_split_loses_no_tower_no_frame_and_no_threshold(tmp_path, name, has_inputs):
    def has_end_from_data(model):
        inputs = {port.name for port in model.graph.input}
        return "dynamic" if any(n.op_type == "Slice" and inputs & {*n.input[1:]} for n in nodes_of(model)) else None

    inputs = [TRUTH / f"{name}.npz"] if has_inputs else []
    _, evidence = fixed(onnx.load(TRUTH / f"{name}.onnx"), tmp_path, static_chip(has_end_from_data), inputs=inputs)
    assert evidence.last(Cure).plan.chain.share > 0.5
    for feed in truth_feeds(name):
        assert_same(load(tmp_path), plain(tmp_path / "model.onnx"), feed)


@pytest.mark.parametrize("is_faithful", [True, False])
def test_a_split_of_a_chaotic_model_is_verified_only_if_it_matches_the_usual_session(
    tmp_path, monkeypatch, is_faithful
):
    text = """g (float[1,4,64] x, bool[64] marks) => (float[1,64,?] y) {
        c = Conv(x, w)  phase = Mul(c, gain)  wave = Sin(phase)  kept = Compress<axis=2>(wave, marks)
        b = Conv(kept, wide)  y = Conv(b, square)
    }"""
    weights = {"w": noise(4, 4, 1), "wide": noise(64, 4, 1), "square": noise(64, 64, 1)}
    model = model_from(text, gain=np.array(3e8, np.float32), **weights)
    if not is_faithful:
        opened = toy_target.opened

        def with_another_phase(request):
            is_split = "fixed_chain" in request.get("loader", {}).get("script", "")
            run = opened(request)
            return lambda feed: run(feed | {"x": feed["x"] * np.float32(1.001)}) if is_split else run(feed)

        monkeypatch.setattr(toy_target, "opened", with_another_phase)
    chip = Chip(
        lambda model, options: "dynamic" if "Compress" in (n.op_type for n in nodes_of(model)) else None, static=True
    )
    found, evidence = fixed(model, tmp_path, chip)
    assert found.verified == is_faithful
    assert evidence.last(Shipped).agreement.witnesses == ["ONNX Runtime's CPU, with its optimizer"] or not is_faithful
