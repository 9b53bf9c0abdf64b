"""A log means the same however it was saved or pasted."""

import html
import io
import logging
import textwrap

import pytest
from rich.console import Console
from rich.logging import RichHandler
from support import SAVED_AS

from benchmarks.explain import LOGS, read_samples
from npudoctor.errors import InputError
from npudoctor.explain.pasted import pasted_lines
from npudoctor.jobs.explain import explain, explain_text
from npudoctor.text import decode

SAMPLES = read_samples(LOGS / "development")
# Their telling words are late in a long line, or among brackets and underscores.
HARD_TO_PASTE = [
    "cuda-arena",
    "npu-upper-bounds",
    "web-page-for-wasm",
    "katago-opencl-no-platform",
    "qnn-stub-mismatch",
]
POWERSHELL_NOTES = """At line:1 char:1
+ .\\app.exe 2>&1
+ ~~~~~~~~~~~~~~
    + CategoryInfo          : NotSpecified: (:String) [], RemoteException
    + FullyQualifiedErrorId : NativeCommandError
"""


def each_line(change):
    return lambda log: "\n".join(change(line) for line in log.splitlines())


def cut_at(width):
    return each_line(lambda line: "\n".join(line[start : start + width] for start in range(0, len(line), width)))


def wrapped_by_powershell(log):
    wrap = textwrap.TextWrapper(119, drop_whitespace=False, break_on_hyphens=False)
    return each_line(wrap.fill)(f"app.exe : {log}") + "\n" + POWERSHELL_NOTES


def logged_by_rich(log):
    console = Console(file=io.StringIO(), width=80)
    handler = RichHandler(console=console, show_path=False, log_time_format="[%m/%d/%y %H:%M:%S]")
    handler.emit(logging.makeLogRecord({"msg": log, "levelname": "ERROR"}))
    return console.file.getvalue()


PASTED_AS = {
    "rich": logged_by_rich,
    "rich under compose": lambda log: each_line(lambda line: f"ml_server  | {line}")(logged_by_rich(log)),
    "rich in the journal": lambda log: each_line(lambda line: f"Sep 13 15:50:22 pc app[801]: {line}")(
        logged_by_rich(log)
    ),
    "console of 80": cut_at(80),
    "console of 120": cut_at(120),
    "powershell error": wrapped_by_powershell,
    "mail": each_line(lambda line: textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False)),
    "quoted": lambda log: "It says:\n" + each_line(lambda line: f"> {line}")(f"```text\n{log}```"),
    "inline code": each_line(lambda line: f"`{line}`"),
    "escaped": each_line(lambda line: html.escape(line).replace("_", "\\_")),
    "coloured": each_line(lambda line: "\x1b[1;31m" + line.replace(" ", "\x1b[0m ", 3) + "\x1b[m"),
    "colour without its escape": each_line(lambda line: f"[1;31m{line}[0m"),
    "wide characters": "\0".join,
}


@pytest.mark.parametrize("form", PASTED_AS)
def test_a_log_has_the_same_kind_when_pasted(form):
    samples = {sample.name: sample for sample in SAMPLES}
    for name in HARD_TO_PASTE:
        assert explain_text(PASTED_AS[form](samples[name].log)).kind in samples[name].kinds, name


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_log_means_the_same_however_it_was_saved(saved):
    log = "Loading model\nRuntimeError: Exception from core.cpp:110:\nNo NPU devices were found.\nPS C:\\go>\n"
    assert explain_text(decode(SAVED_AS[saved](log))) == explain_text(log)


@pytest.mark.parametrize("later", [20, 2000])
def test_an_error_far_from_the_end_is_found(later, monkeypatch):
    monkeypatch.setattr("npudoctor.explain.pasted._PART", 1000)
    before, after = ("".join(f"frame {n} was drawn\n" for n in range(lines)) for lines in (200, later))
    assert explain_text(f"{before}CUDA failure 2: out of memory\n{after}").kind == "out-of-memory"


def test_a_log_that_was_not_wrapped_is_seldom_joined():
    joined = [s.name for s in SAMPLES if len(pasted_lines(s.log)) < len([line for line in s.log.split("\n") if line])]
    assert joined == ["cuda-face-swap-path", "genai-config-of-vision"]  # a console did wrap these


def test_what_only_looks_like_markup_is_kept():
    line = "Error at D:\\a\\_work\\bfc_arena.cc in ForeignNode[model.head] after [12ms]"
    assert explain_text(line).error == line


@pytest.mark.parametrize(
    "traceback",
    [
        "Cell In[8], line 7\n  6     raise MemoryError('out of memory')\n----> 7 run(feeds[name])\nKeyError: 'x'",
        "│   6 │   raise MemoryError('out of memory') │\n│ ❱ 7 │   run(feeds[name]) │\nKeyError: 'x'",
        "ml  |   File \"a.py\", line 6, in run\nml  |     seen = 'out of memory' in logs[name]\nml  | KeyError: 'x'",
    ],
    ids=["notebook", "rich", "compose"],
)
def test_source_code_in_a_traceback_is_not_taken_for_the_error(traceback):
    found = explain_text(traceback)
    assert (found.kind, found.error) == (None, "KeyError: 'x'")


@pytest.mark.parametrize("name", ['\\"NPU\\"', "\u201cNPU\u201d"], ids=["in JSON", "on a forum"])
def test_changed_quotes_are_undone(name):
    assert explain_text(f"Device with {name} name is not registered in the OpenVINO Runtime").kind == "missing-library"


def test_a_chinese_windows_is_understood():
    assert explain_text("ImportError: 找不到指定的模块。").kind == "missing-library"
    assert explain_text("OSError: 找不到指定的程序。").kind == "version-mismatch"


def test_a_log_in_an_old_chinese_encoding_is_read_as_far_as_it_can_be(tmp_path):
    (tmp_path / "a.log").write_bytes("Exception(1) tid(4790) 8007000E 内存资源不足，无法完成此操作。".encode("gbk"))  # noqa: RUF001
    found, _ = explain(str(tmp_path / "a.log"))
    assert found.kind == "out-of-memory"
    assert "encoding that cannot be read" in found.notes[0]


def test_a_log_that_cannot_be_read_is_refused(tmp_path):
    (tmp_path / "a.log").write_bytes("错误 找不到指定的模块".encode("gbk"))
    with pytest.raises(InputError, match="encoding"):
        explain(str(tmp_path / "a.log"))
