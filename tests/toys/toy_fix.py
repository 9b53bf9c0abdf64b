"""The whole of `fix` on a toy chip, with no child but the janitor."""

import contextlib
from unittest import mock

from support import model_from, randoms, save
from toys.toy_target import Chip, InProcess, lacking

from npudoctor import Options, Settings, fix, toolchains

# The chip takes the first as it is. It lacks Det, which has no other spelling.
RUNS = "g (float[2,8,8] x) => (float[2,8,8] y) { y = MatMul(x, w) }"
SPLITS = "g (float[2,8,8] x) => (float[2] y) { a = MatMul(x, w)  b = MatMul(a, w)  c = Det(b)  y = Neg(c) }"
FAILS = "g (float[2,8,8] x) => (float[2] y) { y = Det(x) }"


def model_file(text, path, seed=0):
    return save(model_from(text, **({"w": randoms(8, 8, seed=seed) / 3} if "w)" in text else {})), path)


@contextlib.contextmanager
def toy_chip():
    """Gives the chip's settings."""
    toolchains.register(chip := Chip(lacking(Det="Det is not supported")))
    try:
        with mock.patch("npudoctor.trials.lab.Runner", InProcess), mock.patch("npudoctor.jobs.session.system_events"):
            yield Settings(runtime=chip.runtime, device="CPU", platform="mark-1")
    finally:
        toolchains.TOOLCHAINS.remove(chip)


def toy_fix(model, file="fixed.onnx", **more):
    with toy_chip() as settings:
        return fix(model, file, settings, options=Options(remember=False), **more)
