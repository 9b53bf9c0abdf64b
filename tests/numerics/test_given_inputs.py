"""The user's feeds: the forms that they come in, and the errors that name the file and the input."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from numerics_support import parsed

from npudoctor.errors import InputError
from npudoctor.numerics.inputs.given import read_given

PLAIN = parsed("g (float[N,4] x) => (float[N,4] y) { y = Tanh(x) }")
PAIR = parsed(
    "g (float[N] a, float[N] b, float[1] gain) => (float[N] y) { s = Sub(a, b)  y = Mul(s, gain) }",
    gain=np.ones(1, np.float32),
)


def saved(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez(file, **arrays)
    return path


def rows(given):
    return [len(feed["x"]) for feed in given.feeds]


def taking(kind):
    return parsed(f"g ({kind}[2] x) => ({kind}[2] y) {{ y = Identity(x) }}")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_users_arrays_take_the_inputs_type(save, tmp_path):
    save(tmp_path / "in.npz", x=np.arange(8, dtype=">i4").reshape(2, 4))
    (feed,) = read_given([tmp_path / "in.npz"], PLAIN).feeds
    assert list(feed) == ["x"] and feed["x"].dtype == np.float32 and feed["x"][1, 3] == 7


def test_files_and_folders_of_differing_sizes_come_in_order_and_once(tmp_path):
    for name, size in [("f/call-10.npz", 3), ("f/call-9.NPZ", 2), ("alone.npz", 1)]:
        saved(tmp_path / name, x=np.ones((size, 4)))
    (tmp_path / "f/._call-9.npz").write_bytes(b"a fork")
    (tmp_path / "f/notes.txt").touch()
    given = read_given([tmp_path / "alone.npz", tmp_path / "f", tmp_path / "f/call-10.npz"], PLAIN)
    assert rows(given) == [1, 2, 3] and given.files == ["alone.npz", "call-9.NPZ", "call-10.npz"]


@pytest.mark.parametrize(("names", "first"), [(["b", "a"], 1), (["", ""], 0), (["p", "q"], 0)])
def test_onnxs_own_data_sets_go_by_name_or_else_by_number(names, first, tmp_path):
    for index in range(2):
        (folder := tmp_path / f"test_data_set_{index}").mkdir()
        (folder / "output_0.pb").write_bytes(b"not read")
        for number, name in enumerate(names):
            tensor = onnx.numpy_helper.from_array(np.full(index + 1, number, np.float32), name)
            (folder / f"input_{number}.pb").write_bytes(tensor.SerializeToString())
    assert [feed["a"].tolist() for feed in read_given([tmp_path], PAIR).feeds] == [[first], [first] * 2]
    assert len(read_given([folder], PAIR).feeds) == 1
    (folder / "input_1.pb").write_bytes(b"\xff\xff")
    with pytest.raises(InputError, match=r"test_data_set_1/input_1\.pb is not a readable ONNX tensor"):
        read_given([tmp_path], PAIR)
    (folder / "input_1.pb").unlink()
    with pytest.raises(InputError, match="test_data_set_1 has no numbers named"):
        read_given([tmp_path], PAIR)


def test_an_input_with_a_default_may_be_given(tmp_path):
    plain, own = saved(tmp_path / "1.npz", a=[1], b=[2]), saved(tmp_path / "2.npz", a=[1], b=[2], gain=[0.5])
    assert list(read_given([plain], PAIR).feeds[0]) == ["a", "b"]
    assert [feed["gain"].tolist() for feed in read_given([plain, own], PAIR).feeds] == [[1], [0.5]]


def test_a_recording_gives_its_runs_and_the_folder_of_the_model(tmp_path):
    for stem, size in [("net", 1), ("other", 2)]:
        files = [saved(tmp_path / stem / f"{call}.npz", x=np.full((size, 4), call)).name for call in range(3)]
        index = {"model": f"C:\\app\\{stem}.onnx", "runs": [{"files": files[1:], "fed_back": {"x": "y"}}]}
        (tmp_path / stem / "recording.json").write_text(json.dumps(index), encoding="utf-8-sig")
    given = read_given([tmp_path], PLAIN, tmp_path / "other.onnx")
    assert rows(given) == [2] * 3 and given.runs[0].fed_back == {"x": "y"}
    assert [feed["x"][0, 0] for feed in given.runs[0].feeds] == [1, 2]
    with pytest.raises(InputError, match="several models: 'net', 'other'"):
        read_given([tmp_path], PLAIN, tmp_path / "third.onnx")
    (tmp_path / "net/2.npz").unlink()
    assert read_given([tmp_path / "net"], PLAIN).runs == []


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"z": np.ones((1, 4))}, "bad.npz has no numbers named 'x'. It has 'z'"),
        ({"x": np.ones((1, 4)), "z": np.ones(1)}, "bad.npz has an array 'z', but the model has no such input"),
        ({"x": np.array(["a"])}, "bad.npz has no numbers named 'x'"),
        ({"x": np.ones((1, 5))}, "In bad.npz, 'x' is 1x5, but the model takes Nx4"),
        ({"x": np.ones(4)}, "In bad.npz, 'x' is 4, but"),
    ],
)
def test_a_feed_that_does_not_fit_is_named(arrays, words, tmp_path):
    saved(tmp_path / "a.npz", x=np.ones((1, 4)))
    saved(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=words):
        read_given([tmp_path], PLAIN)


@pytest.mark.parametrize(
    ("kind", "values", "words"),
    [
        ("uint8", np.array([0.25, 0.75], np.float32), "0.25 would become 0"),
        ("uint8", np.array([3, 256]), "256 would become 0"),
        ("uint64", np.array([3, -1]), "-1 would become"),
        ("int32", np.array([1, 2**31]), "2147483648 would become"),
        ("int64", np.array([1, np.nan]), "nan would become"),
        ("bool", np.array([0, 2]), "2 would become True"),
        ("float", np.array([1, 1_790_020_789_897]), "1790020789897 would become"),
        ("float16", np.array([1, 1e5], np.float32), "would become inf"),
        ("float16", np.array([1e-9, 2e-9]), "1e-09 would become 0"),
    ],
)
def test_a_cast_that_changes_the_values_is_refused(kind, values, words, tmp_path):
    with pytest.raises(InputError, match=rf"In in.npz, 'x' is {values.dtype}, but the model takes .*{words}"):
        read_given([saved(tmp_path / "in.npz", x=values)], taking(kind))


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("float", [0.1, 1e-60]),
        ("float", [np.nan, -np.inf]),
        ("float16", [0.1, 1e-9]),
        ("uint8", [0.0, 255.0]),
        ("bool", [0, 1]),
        ("int64", [True, False]),
    ],
)
def test_ordinary_rounding_and_exact_casts_are_taken(kind, values, tmp_path):
    (feed,) = read_given([saved(tmp_path / "in.npz", x=values)], taking(kind)).feeds
    assert feed["x"].dtype == taking(kind).graph.inputs[0].dtype.numpy()
    assert np.allclose(feed["x"], values, 1e-3, 1e-8, equal_nan=True)


def test_a_folder_with_no_feed_or_too_many_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no \.npz file"):
        read_given([tmp_path], PLAIN)
    for number in range(1001):
        (tmp_path / f"{number}.npz").touch()
    with pytest.raises(InputError, match="1,001 feeds, over the limit"):
        read_given([tmp_path], PLAIN)


def test_a_header_that_promises_terabytes_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**38, 4)})
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match="shorter than its header"):
        read_given([tmp_path / "in.npz"], PLAIN)
