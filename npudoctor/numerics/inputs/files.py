"""Reads one feed: an .npz file, or a folder test_data_set_N of ONNX's own tests."""

import io
import math
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from npudoctor.defaults import MAX_INPUT_BYTES
from npudoctor.errors import InputError
from npudoctor.graph.arrays import Array, Feed
from npudoctor.numerics.inputs.fitting import (
    check_names,
    check_shape,
    givable_inputs,
    in_its_type,
    is_plain,
    why_too_large,
)
from npudoctor.text import read_bytes

_MOST_HEADER_BYTES = 2**14
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # Python unpacks the others with no limit
_TENSOR_FILE = re.compile(r"input_([0-9]{1,6})\.pb", re.IGNORECASE)


def read_npz(path: Path, file: str, model: ir.Model) -> Feed:
    """`file` is what to call it."""
    inputs = givable_inputs(model)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_INPUT_BYTES:
                raise InputError(f"{file} unpacks to over the limit of 2 GB. Save fewer inputs.")
            entries = {entry.removesuffix(".npy"): entry for entry in archive.namelist()}
            check_names(file, entries, model)
            shapes = {name: _stored_shape(file, archive, entry, inputs[name]) for name, entry in entries.items()}
            if why := why_too_large(model, shapes):
                raise InputError(f"In {file}, {why}, in the types that the model takes. Save smaller arrays.")
            arrays = {name: np.lib.format.read_array(archive.open(entry)) for name, entry in entries.items()}
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file ({error}). Save it with numpy.savez.") from None
    return {name: in_its_type(file, value, arrays[name]) for name, value in inputs.items() if name in arrays}


def _stored_shape(file: str, archive: zipfile.ZipFile, entry: str, value: ir.Value) -> tuple[int, ...]:
    """numpy takes the memory that a header asks for, before it finds that the data is not there."""
    if archive.getinfo(entry).compress_type not in _BOUNDED_METHODS:
        raise ValueError("it is compressed in a way that numpy does not use")
    with archive.open(entry) as stream:
        header = io.BytesIO(stream.read(_MOST_HEADER_BYTES))
    is_first_version = np.lib.format.read_magic(header) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    found, _, dtype = read_header(header)
    _require_numbers(file, value.name or "", dtype)
    if min(found, default=0) < 0 or math.prod(found) * dtype.itemsize > archive.getinfo(entry).file_size:
        raise ValueError(f"{value.name!r} is shorter than its header says")
    check_shape(file, value, found)
    return found


def _require_numbers(file: str, name: str, dtype: np.dtype[np.generic]) -> None:
    if not is_plain(dtype):
        raise InputError(f"{file} has no numbers named {name!r}: that array is of type {dtype}. Save it as numbers.")


def tensor_files(folder: Path) -> dict[int, Path]:
    """Returns a folder's files input_N.pb, by their number."""
    found = ((_TENSOR_FILE.fullmatch(path.name), path) for path in folder.iterdir())
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def read_data_set(folder: Path, file: str, model: ir.Model) -> Feed:
    """A tensor goes to the input of its name. Many have none or another, and then its number decides."""
    inputs, arrays = givable_inputs(model), dict[str, Array]()
    tensors = {number: _read_tensor(path, f"{file}/{path.name}") for number, path in tensor_files(folder).items()}
    are_named = all(name in inputs for name, _ in tensors.values())
    for number, (name, array) in tensors.items():
        by_place = list(inputs)[number] if number < len(inputs) else name or f"input_{number}.pb"
        arrays[name if are_named else by_place] = array
    check_names(file, arrays, model)
    for name, array in arrays.items():
        _require_numbers(file, name, array.dtype)
        check_shape(file, inputs[name], array.shape)
    return {name: in_its_type(file, value, arrays[name]) for name, value in inputs.items() if name in arrays}


def _read_tensor(path: Path, file: str) -> tuple[str, Array]:
    try:
        tensor = onnx.TensorProto.FromString(read_bytes(path, MAX_INPUT_BYTES // 2**20))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its numbers lie in another file")
        return tensor.name, onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{file} is not a readable ONNX tensor ({error}). Save the inputs with numpy.savez.") from None
