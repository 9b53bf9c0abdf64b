"""Runs pip, against the index that the user gave to pip or else to uv, and tells why it failed."""

import contextlib
import math
import os
import re
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from npudoctor.errors import UnavailableError
from npudoctor.supervisor.child import Child, Command
from npudoctor.supervisor.redaction import Secrets
from npudoctor.supervisor.scratch import Scratch
from npudoctor.supervisor.watchdog import Limits
from npudoctor.text import decode

_STEP = Limits(seconds=1800, memory_mb=math.inf, idle=1800)
_PIP = sys.executable, "-P", "-X", "utf8", "-m", "pip", "--disable-pip-version-check", "--no-input"
# pip takes an index that it cannot reach for one that lacks the package, and says more only with -vv.
_NOT_FETCHED = re.compile(r"Could not fetch URL \w+://(?:\S*@)?([^/\s]+)\S*: (?!404)(.*?)(?: for url: \S+)? - skipping")
_ADVICE = {
    "proxy": "Check the system's proxy settings, and HTTPS_PROXY.",
    "ssl|certificate": "Check the clock. If your network inspects TLS, point SSL_CERT_FILE at its certificate.",
    "^40[13]": "Check the login in the index's address.",
    "": "Check the connection. To use a mirror, set UV_DEFAULT_INDEX or PIP_INDEX_URL.",
}


class StepFailed(UnavailableError):
    log = ""


def run_step(argv: Sequence[str], variables: Mapping[str, str], scratch: Scratch, problem: str) -> str:
    """Returns what a program said. Raises StepFailed, with `problem` and its last words, if it fails."""
    with Child(Command(argv, variables, reports=False, answers_by_exit_code=True), scratch) as child:
        child.close_input()
        outcome = child.watch(_STEP)
    if outcome.passed:
        return child.log.text()
    failure = StepFailed(f"{problem} {outcome.reason or outcome.status}")
    failure.log = child.log.text()
    raise failure


def listed_versions(package: str) -> list[str]:
    with Scratch() as scratch:
        said = _pip(["index", "versions"], package, scratch)
    return said.partition("Available versions:")[2].partition("\n")[0].replace(",", " ").split()


def unpack_wheel(requirement: str, target: Path, scratch: Scratch, options: Sequence[str] = ()) -> None:
    """`pip install --target` would move the files once more, and give up if a virus scanner held one."""
    downloads = Path(tempfile.mkdtemp(dir=scratch.folder))
    _pip(["download", "--no-deps", "--only-binary=:all:", "--dest", str(downloads), *options], requirement, scratch)
    with zipfile.ZipFile(next(downloads.glob("*.whl"))) as wheel:
        for member in wheel.infolist():
            member.filename = re.sub(r"^[^/]+\.data/(pure|plat)lib/(?=.)", "", member.filename)
            wheel.extract(member, target)


def _pip(words: Sequence[str], requirement: str, scratch: Scratch) -> str:
    variables = {"TMPDIR": str(scratch.folder)}
    if os.getenv("SSL_CERT_FILE") and "PIP_CERT" not in os.environ and Path(os.environ["SSL_CERT_FILE"]).is_file():
        variables["PIP_CERT"] = os.environ["SSL_CERT_FILE"]  # uv goes by that one
    problem, causes = f"pip could not fetch {requirement}.", []
    for index in _indexes(scratch):
        try:
            return run_step([*_PIP, "-vv", *words, requirement], variables | index, scratch, problem)
        except StepFailed as failure:
            causes.append(_cause(failure))
    raise UnavailableError(f"{problem} {' '.join(dict.fromkeys(causes))}")


def _cause(failure: StepFailed) -> str:
    if re.search(r"No space left on device|\[WinError 112\]", failure.log):
        return "The disk is full. Free some space, or point NPUDOCTOR_CACHE at another disk."
    if found := _NOT_FETCHED.search(failure.log):
        advice = next(advice for words, advice in _ADVICE.items() if re.search(words, found[2], re.I))
        return f"The index at {found[1]} did not answer: {Secrets().text(found[2])[:300]}. {advice}"
    if "No matching distribution" in failure.log:
        return "The index has no such release for this system and this Python. Check the number."
    errors = re.findall(r"^(?:ERROR|error): (.*)", failure.log, re.M) or failure.log.strip().splitlines()[-1:]
    return f"Check the connection. {Secrets().text(' '.join(errors))[:500]}"


def _indexes(scratch: Scratch) -> list[dict[str, str]]:
    """Returns pip's variables for each index to try in turn. With none, pip follows its own settings."""
    addresses = _uv_indexes()
    if any(addresses):
        pips_own = run_step([*_PIP, "config", "list"], {}, scratch, "pip cannot read its settings.")
        if re.search(r"\.(index-url|no-index)=", pips_own):
            return [{}]
    return [_variables_for(address) if address else {} for address in addresses]


def _variables_for(address: str) -> dict[str, str]:
    plain = re.match(r"http://(?:.*@)?([^/]+)", address)  # uv takes such an index, and pip only if it is trusted
    return {"PIP_INDEX_URL": address} | ({"PIP_TRUSTED_HOST": plain[1]} if plain else {})


def _uv_indexes() -> list[str | None]:
    """In the order in which `uvx` asks them. The last is its default, where None stands for PyPI."""
    others = f"{os.getenv('UV_INDEX', '')} {os.getenv('UV_EXTRA_INDEX_URL', '')}".split()
    defaults = [os.getenv("UV_DEFAULT_INDEX"), os.getenv("UV_INDEX_URL")]
    for settings in _uv_settings():
        for index in settings.get("index", []):
            if not index.get("explicit") and index.get("format") != "flat":
                (defaults if index.get("default") else others).append(index["url"])
        others += settings.get("extra-index-url", [])
        defaults.append(settings.get("index-url"))
    addresses = *others, next(filter(None, defaults), None)
    return [address and re.sub(r"^[\w.-]+=", "", address) for address in addresses]  # it may be NAME=URL


def _uv_settings() -> list[dict[str, Any]]:
    """The user's, and then the first of the system's. `uvx` reads no project's."""
    if sys.platform == "win32":
        own, shared = os.getenv("APPDATA", ""), [os.getenv("PROGRAMDATA", "")]
    else:
        own = os.getenv("XDG_CONFIG_HOME") or "~/.config"
        shared = [*(os.getenv("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    has_one = [folder for folder in shared if folder and os.access(Path(folder, "uv/uv.toml"), os.F_OK)]
    paths = [Path(folder, "uv/uv.toml") for folder in (own, *has_one[:1]) if folder]
    if chosen := os.getenv("UV_CONFIG_FILE"):
        paths = [Path(chosen)]
    elif os.getenv("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        paths = []
    found = []
    for path in paths:
        with contextlib.suppress(OSError, RuntimeError, tomllib.TOMLDecodeError):  # uv itself reports a broken one
            found.append(tomllib.loads(decode(path.expanduser().read_bytes())))
    return found
