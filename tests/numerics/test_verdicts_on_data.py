"""Whole runs of `fix` on a device with planted faults: what the verdict rests on, and how far it is claimed."""

import sys
import zipfile
from unittest import mock

import numpy as np
import onnx
import pytest
from support import ROOT, cli, model_from, randoms, save
from toys.toy_target import Chip, InProcess, lacking

from npudoctor import InputError, Options, fix, read_report
from npudoctor.core.remedies import Rewriting
from npudoctor.core.setups import Part, Setup
from npudoctor.graph.editing import Editor
from npudoctor.report.summary import headline
from npudoctor.settings import Request

sys.path.append(str(ROOT / "benchmarks"))
from planted.devices import Device, Fault
from planted_faults import fixed, one_run

IMAGE = "g (float[1,3,8,8] image) => (float[1,3,8,8] y) { y = Softplus(image) }"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_few_seeds_of_the_planted_faults(seed):
    assert not one_run(seed)["grade"].startswith("false")


def test_a_fault_at_an_unlikely_scale_limits_the_pass(tmp_path):
    report = fixed(model_from(IMAGE), Device("f32", [Fault("saturates", "Softplus", 6)]), tmp_path)
    assert report.exit_code == 0 and list(report.inputs.wrong_at) == ["images in 0..255"]
    limited = "on made-up inputs, but only for images in 0..1 and normalized images, not for images in 0..255"
    assert headline(report).endswith(limited) and "With images in 0..255" in report.warnings[0]
    assert (report.inputs.source, report.inputs.feeds, report.inputs.kinds) == ("made-up", 8, {"image": "images"})


def test_the_users_own_scale_decides(tmp_path):
    feeds = [{"image": np.full((1, 3, 8, 8), value)} for value in (1, 200)]
    report = fixed(model_from(IMAGE), Device("f32", [Fault("saturates", "Softplus", 6)]), tmp_path, feeds)
    assert report.verdict == "wrong-result" and (report.inputs.source, report.inputs.feeds) == ("given", 2)
    assert "made-up" not in headline(report)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = MatMul(x, positive)  y = Log(a)",
        "a = Slice(x, zero, two, one)  b = Slice(x, two, four, one)  size = Sub(b, a)  y = Log(size)",
    ],
)
def test_another_scale_stands_in_where_the_reference_is_not_finite(nodes, tmp_path):
    numbers = {name: np.array([number]) for name, number in {"zero": 0, "one": 1, "two": 2, "four": 4}.items()}
    model = model_from(f"g (float[9,4] x) => (float[9,2] y) {{ {nodes} }}", positive=np.abs(randoms(4, 2)), **numbers)
    report = fixed(model, Device("f32"), tmp_path)
    assert (report.verdict, report.checked, report.inputs.scales) == ("pass", "compare", ["values in 0..1"])


def test_only_the_feeds_that_are_not_finite_are_dropped(tmp_path):
    model = model_from("g (float[1,2] x) => (float[1,1] y) { a = MatMul(x, w)  y = Sqrt(a) }", w=randoms(2, 1))
    report = fixed(model, Device("f32"), tmp_path)
    assert report.checked == "compare" and 0 < report.inputs.feeds < 8


def test_nan_on_all_that_can_be_made_up_is_no_verdict(tmp_path):
    model = model_from("g (float[4,9] x) => (float[4,9] y) { a = MatMul(x, w)  y = Log(a) }", w=randoms(9, 9))
    with pytest.raises(InputError, match="so they prove nothing"):
        fixed(model, Device("f32"), tmp_path)


def test_the_feed_that_the_reference_refuses_is_named(tmp_path):
    model = model_from("g (int64[1] x) => (float[1,4] y) { y = Gather(table, x) }", table=randoms(9, 4))
    with pytest.raises(InputError, match=r"on your --inputs, first at 2\.npz"):
        fixed(model, Device("f32"), tmp_path, [{"x": [row]} for row in (0, 8, 9, 1, 99)])


def test_a_few_classes_that_are_right_by_luck_are_no_pass(tmp_path):
    text = "g (float[1,3] x) => (int64[1,1] y) { s = Tanh(x)  y = ArgMax<axis=1>(s) }"
    report = fixed(model_from(text), Device("f32", [Fault("loses the sign", "Tanh")]), tmp_path, [{"x": [[-1, 2, 0]]}])
    assert report.verdict == "wrong-result" and "'scores behind y' is off" in report.failure.summary


def test_a_split_is_claimed_only_at_the_scales_that_hold(tmp_path):
    text = "g (float[1,3,8,8] image) => (float[1,3,8,8] y) { a = Atan(image)  b = Add(a, image)  y = MatMul(b, w) }"
    device = Device("f32", [Fault("refuses", "Atan"), Fault("saturates", "MatMul", 50)])
    report = fixed(model_from(text, w=randoms(8, 8)), device, tmp_path)
    assert report.fixed.endswith(".py") and headline(report).endswith("not for images in 0..255")


@pytest.mark.slow
def test_a_repair_is_no_worse_on_the_target_at_any_scale(tmp_path):
    """The device lacks Sub's digits near zero only. What stands in for Sub saturates, which no small image shows."""
    model = model_from("g (float[1,3,8,8] image) => (float[1,3,8,8] y) { y = Sub(image, w) }", w=randoms(8) / 9)
    flushes = Fault("flushes", "Sub", 0.3)
    for name, faults in [("sound", [flushes]), ("saturating", [flushes, Fault("saturates", "Add", 6)])]:
        (folder := tmp_path / name).mkdir()
        report = fixed(model, Device("f32", faults), folder)
        uses_add = report.fixed and report.fixed.endswith(".onnx") and "Add" in str(onnx.load(report.fixed).graph.node)
        assert bool(uses_add) == (name == "sound")
    assert "with images in 0..255, the output 'y' is off" in report.to_json().decode()


@pytest.mark.parametrize("flaw", ["clips", "freezes the default"])
def test_a_repair_that_is_right_only_on_the_feeds_of_the_search_is_refused(flaw, tmp_path):
    text = "g (float[4,9] x, float gain) => (float[4,9] y) <float gain = {0.5}> { a = Sub(x, w)  y = Mul(a, gain) }"
    honest = Rewriting.edit

    def flawed(remedy, plan, workshop):
        model = honest(remedy, plan, workshop).parts[0].graph.load()
        editor = Editor(model, "flaw")
        for node in [node for node in model.graph if node.outputs[0].name == "y"]:
            limit = editor.constant(np.array(20 if flaw == "clips" else 0.5, np.float32))
            place = int(flaw != "clips")
            node.replace_input_with(place, editor.op("Min", node.inputs[place], limit))
            editor.insert_before(node)
        return type(plan)(plan.variant, [Part(workshop.store.save(model))], ["a"])

    with mock.patch.object(Rewriting, "edit", flawed):
        report = fixed(model_from(text, w=randoms(9)), Device("f32", [Fault("refuses", "Sub")]), tmp_path)
    reason = (
        "with values 100 times larger" if flaw == "clips" else "with other values of the inputs that have a default"
    )
    assert not (tmp_path / "fixed.onnx").exists() and reason in report.to_json().decode()


@pytest.mark.parametrize("takes_made_up", [True, False])
def test_no_value_of_the_users_reaches_the_bundle(takes_made_up, tmp_path):
    """A cut would record the integers that it reads. The default that the user gave is as private."""
    secret = np.array([0x5EC2E7AB, 0x5EC2E7AC])
    # Unless both ids have these residues, the Reshape fails.
    guard = "known = Equal(small, residues)  which = NonZero(known)  z = Reshape(which, two)"
    text = f"""g (int64[2] ids, int64[1] salt) => (float[2] y, int64[2] z) <int64[1] salt = {{1}}> {{
        salted = Add(ids, salt)  same = Sub(salted, salt)  small = Mod(same, rows)
        {"z = Identity(small)" if takes_made_up else guard}
        both = Max(same, salted)  y = Cast<to=1>(both) }}"""
    model = model_from(text, rows=np.array(997), residues=secret % 997, two=np.array([2]))
    fixed(model, Device("f32", [Fault("refuses", "Max")]), tmp_path, [{"ids": secret, "salt": [0x7A17C0DE]}])
    with zipfile.ZipFile(tmp_path / "out/bundle.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    numbers = [*secret.tolist(), *(secret + 0x7A17C0DE).tolist(), 0x7A17C0DE]
    spellings = [form for n in numbers for form in (str(n).encode(), n.to_bytes(4, "little"))]
    assert "reproducer.onnx" in files
    assert [name for name, data in files.items() if any(form in data for form in spellings)] == []


def test_a_value_that_picks_a_branch_stays_out_of_the_bundle_though_it_is_folded(tmp_path):
    text = """g (float[N,L,4] x, int64 user) => (float[N,L,4] y) <int64 nobody = {0}> { is_guest = Equal(user, nobody)
        y = If(is_guest) <then_branch = a () => (float[N,L,4] plain) { plain = Neg(x) }, else_branch = b () =>
        (float[N,L,4] own) { f = Cast<to=1>(user)  p = MatMul(x, w)  own = Sub(p, f) }> }"""
    np.savez(tmp_path / "in.npz", x=randoms(1, 5, 4), user=7654321)
    chip = Chip(
        lambda model, options: "open sizes" if "dim_param" in str(model.graph.input) else lacks_sub(model, options),
        static=True,
    )
    lacks_sub, model = lacking(Sub="Sub is not supported"), save(model_from(text, w=randoms(4, 4)), tmp_path / "m.onnx")
    with (
        mock.patch("npudoctor.trials.lab.Runner", InProcess),
        mock.patch.object(Request, "setup", lambda _: Setup(chip.target)),
    ):
        report = fix(
            model, tmp_path / "f.onnx", out=tmp_path / "o", options=Options(remember=False), inputs=tmp_path / "in.npz"
        )
    with zipfile.ZipFile(tmp_path / "o/bundle.zip") as archive:
        packed = b"".join(map(archive.read, archive.namelist()))
    assert report.fixed and "a value of your --inputs" in report.faults[-1].details.withheld
    assert (
        b"user as in your inputs" in packed and b"7654321" not in packed and np.float32(7654321).tobytes() not in packed
    )


def test_inputs_may_be_repeated_and_be_folders(tmp_path):
    model = save(model_from("g (float[N] x) => (float[N] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    (tmp_path / "more").mkdir()
    for size, name in enumerate(["one.npz", "more/a.npz", "more/b.npz"], 1):
        np.savez(tmp_path / name, x=np.ones(size))
    words = "--target", "onnxruntime-cpu", "--no-diagnose", "--inputs", "one.npz", "--inputs", "more", "--out", "o"
    done, report = cli("check", model, *words, cwd=tmp_path), read_report(tmp_path / "o/report.json")
    assert done.returncode == 0 and (report.inputs.source, report.inputs.feeds) == ("given", 3)
