"""Runs docs/walkthrough.md as it is written."""

import os
import re
import shlex
import subprocess
import sys
import wave

import numpy as np
import pytest
from support import ROOT

from npudoctor.numerics.inputs.signals import speech
from npudoctor.toolchains.openvino import wine

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not wine.is_possible() or bool(wine.lacks()), reason="needs Wine"),
    pytest.mark.xdist_group("wine"),
]
PROGRAMS = {"python": [sys.executable], "npudoctor": [sys.executable, "-m", "npudoctor"]}


def run(command, folder):
    words = [word for given in shlex.split(command) for word in PROGRAMS.get(given, [given])]
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONWARNINGS": "error:This call runs the original"}
    done = subprocess.run(
        words, cwd=folder, env=env | {"ORT_DISABLE_TELEMETRY": "1"}, input="", text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def record_a_voice(path):
    random = np.random.default_rng(0)
    voice = np.concatenate([np.zeros(8000), speech((1, 32000), 16000, random)[0]])
    in_a_room = voice + random.normal(0, 0.003, voice.shape)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((32767 * in_a_room).astype(np.int16).tobytes())


def test_the_program_prints_the_same_marks_through_the_loader(tmp_path):
    text = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")
    download, record, fix, again = re.findall(r"```sh\n(.*?)```", text, re.S)
    program, opening = re.findall(r"```python\n(.*?)```", text, re.S)
    record_a_voice(tmp_path / "speech.wav")
    (tmp_path / "app.py").write_text(program)

    run(download, tmp_path)
    marks = run(record, tmp_path)
    assert set(marks) == {"#", "."}
    assert run(fix, tmp_path).lstrip().startswith("FIXED")
    changed, count = re.subn(r"(?m)^session = .*$", opening, program)
    (tmp_path / "app.py").write_text(changed)
    assert count == 1 and run(again, tmp_path) == marks
