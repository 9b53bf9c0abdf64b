"""Takes what identifies a person or a machine out of text."""

import functools
import getpass
import json
import os
import re
import socket
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

import msgspec

from npudoctor.numerics.accuracy import Precision
from npudoctor.report.report import Report
from npudoctor.supervisor.redaction import Secrets, secret_settings

# These name nobody, and are also ordinary words in logs and models.
_COMMON = {
    "root",
    "user",
    "admin",
    "administrator",
    "runner",
    "localhost",
    "default",
    "test",
    "intel",
    "npu",
    "gpu",
    "cpu",
}
_SLASH = r"(?:\\{1,8}|/{1,4}|%5C|%2F)"
_NAME_PART = r"[^\\/\s\"'<>|:*?]+"
_PATTERNS = [
    # A folder's name may hold spaces, which is known only if more of the path follows.
    (rf"(\b[A-Z]:{_SLASH}(?:Users|Documents and Settings){_SLASH}"
     r"|(?<!\w)\\?/(?:home|Users)\\?/|:\\+home\\+|/[a-z]/Users/)"
     rf"(?:{_NAME_PART}(?: {_NAME_PART}){{0,3}}(?={_SLASH})|{_NAME_PART})", r"\1<user>"),
    (r"((?:serial[ _-]?(?:number|no)?|\bS/N|uuid|luid|machine[_ -]?id)\\?[\"']?\s*[=:]\s*\\?[\"']?)[\w-]{4,}",
     r"\1<serial>"),
    (r"(PCI\\+VEN_[\w&]+\\+)[\w&]+", r"\1<serial>"),
    (r"\bS-1-5-21(?:-\d+){3,}", "<user>"),
    (r"\b[\w.+-]{1,64}@[\w-]{1,64}\.[a-z]{2,}\b", "<email>"),
]  # fmt: skip
# Values that we chose, and that a reader of the report depends on.
_STRUCTURAL = {"verdict", "kind", "stage", "stages", "route", "source", "on_cut", "on_whole", "tried", "log", "sha256"}
_STRUCTURAL |= {"device", "runtime", "provider", "platform", "batch", "verified_stage", "command", "status"}
_STRUCTURAL |= {"checked", "runs_on", "issue_form", "how", "rules", "model_map", "state"}
# What a reader must find again, on the disk or in the model, even if it looks random.
_NAMES = {
    "usage",
    "path",
    "passing",
    "arrays",
    "fixed",
    "script",
    "model",
    "models",
    "operators",
    "rewritten",
    "layer_errors",
}
_NAMES |= {"profile", "profile_after", "precision"}


class Scrubber:
    def __init__(self, names: dict[str, str]) -> None:
        """`names`: each private text, and what stands in for it."""
        known = [
            (_as_a_word(text), mark)
            for text, mark in sorted(names.items(), key=lambda entry: -len(entry[0]))
            if len(text) > text.isascii() and text.lower() not in _COMMON
        ]
        self._rules = [(re.compile(pattern, re.I), mark) for pattern, mark in [*known, *_PATTERNS]]
        self._secrets = Secrets()

    @staticmethod
    def for_this_machine() -> "Scrubber":
        host, home = socket.gethostname(), Path.home()
        names = {host: "<host>", host.split(".")[0]: "<host>", home.name: "<user>", str(home): "<home>"}
        names |= _from_environment(("COMPUTERNAME", "USERDOMAIN"), "<host>")
        names |= _from_environment(("USERNAME", "USER", "LOGNAME", "SUDO_USER"), "<user>") or {
            getpass.getuser(): "<user>"
        }
        return Scrubber(names)

    def text(self, text: str) -> str:
        return self._anonymous(self._secrets.text(text))

    def report(self, report: Report) -> Report:
        return _changed(without_secrets(report), self._anonymous, _STRUCTURAL)

    def _anonymous(self, text: str) -> str:
        for pattern, mark in self._rules:
            text = pattern.sub(mark, text)
        return text


def secrets_of(report: Report) -> Secrets:
    """Returns the secrets of a run, which a device's options may add to."""
    settings = (trial.settings for trial in report.trials)
    return Secrets(known=[value for each in (report.settings, *settings) for value in secret_settings(each).values()])


def without_secrets(report: Report) -> Report:
    """Returns the report as it may lie on the user's own disk, and so in a CI job's artifacts."""
    return _changed(report, secrets_of(report).text, _STRUCTURAL | _NAMES)


def _changed(report: Report, change: Callable[[str], str], kept: set[str]) -> Report:
    change = functools.cache(change)  # every trial repeats the same settings

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key in kept else walk(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item) for item in value]
        return change(value) if isinstance(value, str) and value not in get_args(Precision) else value

    return msgspec.convert(walk(msgspec.to_builtins(report)), Report)


def _from_environment(variables: Iterable[str], mark: str) -> dict[str, str]:
    return {os.environ[name]: mark for name in variables if os.environ.get(name)}


def _as_a_word(text: str) -> str:
    """Other scripts have no spaces between words, so only a plain name needs an edge before it."""
    if text.isascii() and text[0].isalnum():
        return rf"(?:(?<![a-z0-9])|(?<=%[0-9a-f]{{2}})|(?<=\\[nrt])){_spellings(text)}(?![a-z0-9])"
    return _spellings(text) + r"(?![a-z0-9])"


def _spellings(text: str) -> str:
    """As typed, and as JSON, a URL, Python's repr and a wrong code page would write it, with any slashes."""
    raw = text.encode(errors="replace")
    forms = {text, json.dumps(text)[1:-1], quote(raw), repr(raw)[2:-1], ascii(text)[1:-1]}
    forms |= {raw.decode(page, errors="replace") for page in ("cp1252", "cp437")}
    patterns = (_SLASH.join(map(re.escape, re.split(r"[\\/]+", form))) for form in sorted(forms, key=len, reverse=True))
    return f"(?:{'|'.join(patterns)})"
