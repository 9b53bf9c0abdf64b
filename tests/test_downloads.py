"""Downloads, against an index on loopback: mirrors, faults of the network, and a virus scanner."""

import http.server
import io
import os
import threading
import zipfile
from pathlib import Path

import pytest
from support import linux_only

from npudoctor import Progress, UnavailableError
from npudoctor.core import downloading, packages
from npudoctor.toolchains.browser.shared import browser_npm

WHEEL = "a-1.0.0-py3-none-any.whl"


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a-1.0.0.data/platlib/a/library.dll", "code")
        archive.writestr("a-1.0.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1.0.0\n")
        archive.writestr("a-1.0.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return data.getvalue()


class Index(http.server.BaseHTTPRequestHandler):
    """The first part of a path is the status to answer with. As a proxy, it wants a login."""

    def do_GET(self):
        self.send_response(int(self.path.split("/")[1]))
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(wheel() if self.path.endswith(".whl") else f'<a href="{WHEEL}">a</a>'.encode())

    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *words):
        pass


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Call it with variables, in which HOST is the index. pip and uv have no other settings."""
    for name in [name for name in os.environ if name.upper().startswith(("PIP_", "UV_")) or "PROXY" in name.upper()]:
        monkeypatch.delenv(name)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def set_variables(**variables):
            for name, value in variables.items():
                monkeypatch.setenv(name, str(value).replace("HOST", f"127.0.0.1:{server.server_port}"))

        set_variables(NPUDOCTOR_CACHE=tmp_path / "cache", PIP_CONFIG_FILE=os.devnull, PIP_RETRIES=0, PIP_NO_CACHE_DIR=1)
        set_variables(**dict.fromkeys(("XDG_CONFIG_HOME", "APPDATA"), tmp_path), HTTPS_PROXY="http://HOST")
        yield set_variables
        server.shutdown()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"PIP_INDEX_URL": "https://HOST/200"}, "407 Proxy Authentication Required.*proxy settings"),
        ({"PIP_INDEX_URL": "https://HOST/200", "NO_PROXY": "127.0.0.1"}, "ssl.*SSL_CERT_FILE"),
        ({"PIP_INDEX_URL": "http://ann:opensesame@HOST/403"}, "403.*login"),
        ({"PIP_INDEX_URL": "http://HOST/404", "UV_DEFAULT_INDEX": "http://HOST/200"}, "no such release"),
    ],
    ids=["proxy", "tls", "login", "pip's own index wins"],
)
def test_a_failed_download_names_its_cause(variables, cause, settings):
    settings(**variables)
    with pytest.raises(UnavailableError, match=cause) as raised:
        packages.install("a==1.0.0", Progress())
    assert "sesame" not in str(raised.value) and "ann" not in str(raised.value).split(":")


def held_open(monkeypatch, times):
    """The next renames fail, as they do on Windows while a scanner reads a file. Returns the refusals left."""
    left = list(range(times))

    def unless_held(rename):
        def held(source, target):
            if left and left.pop() is not None:
                error = PermissionError(13, "Access is denied")
                error.winerror = 5
                raise error
            return rename(source, target)

        return held

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, unless_held(getattr(Path, name)))
    return left


def test_a_download_comes_from_uvs_mirror_and_outlasts_a_scanner(settings, monkeypatch, tmp_path):
    settings(UV_DEFAULT_INDEX="http://HOST/200")
    (tmp_path / "pip.py").write_text("raise SystemExit('a file of the user')")
    monkeypatch.chdir(tmp_path)
    left = held_open(monkeypatch, 3)
    assert (packages.install("a==1.0.0", Progress()) / "a/library.dll").read_text() == "code" and not left


def test_a_scanner_that_never_lets_go_is_named(settings, monkeypatch, tmp_path):
    held_open(monkeypatch, 1000)
    monkeypatch.setattr(packages, "_SCANNER_SECONDS", 0.2)
    with pytest.raises(UnavailableError, match="virus scanner"), packages.staged(tmp_path / "cache/a") as (place, _):
        place.mkdir()
    assert not list((tmp_path / "cache").iterdir())


def test_an_npm_download_outlasts_a_scanner(monkeypatch, tmp_path):
    (tmp_path / "dist").mkdir()
    held_open(monkeypatch, 2)
    browser_npm._move(tmp_path / "dist", tmp_path / "release")
    assert (tmp_path / "release").is_dir()


@pytest.mark.parametrize(
    ("toml", "variables", "expected"),
    [
        ('index-url = "A"', {}, ["A"]),
        ('[[index]]\nurl = "A"\ndefault = true\n[[index]]\nurl = "B"', {}, ["B", "A"]),
        ('[[index]]\nurl = "A"\nexplicit = true', {}, [None]),
        ('\ufeffindex-url = "A"\r\n', {"UV_INDEX_URL": "B", "UV_INDEX": "ours=C D"}, ["C", "D", "B"]),
        ('index-url = "A"', {"UV_NO_CONFIG": "1"}, [None]),
    ],
    ids=range(5),
)
def test_uvs_indexes_are_asked_in_its_order(toml, variables, expected, settings, tmp_path):
    (tmp_path / "uv").mkdir()
    (tmp_path / "uv/uv.toml").write_bytes(toml.encode("utf-8"))
    settings(**variables)
    assert downloading._uv_indexes() == expected


@linux_only
def test_only_the_first_of_the_systems_settings_counts(settings, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name / "uv").mkdir(parents=True)
        (tmp_path / name / "uv/uv.toml").write_text(f'extra-index-url = ["https://{name}.test"]')
    settings(XDG_CONFIG_DIRS=os.pathsep.join(str(tmp_path / name) for name in ("none", "first", "second")))
    assert downloading._uv_indexes() == ["https://first.test", None]


@pytest.mark.parametrize(
    ("release", "expected"), [("1.33.0", "1.32.1"), ("1.30.0", "1.30.2"), ("1.31.0", "1.30.2"), ("1.2.0", "1.9.0")]
)
def test_the_nearest_release(release, expected):
    assert packages.nearest(release, ["1.9.0", "1.29.0", "1.30.2", "1.32.0", "1.32.1"]) == expected
