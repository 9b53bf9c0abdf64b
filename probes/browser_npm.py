"""Fetches releases of onnxruntime-web from the registry that the user's npm settings name, with no Node.

It needs only the standard library, as both npudoctor and a bundle use it.
"""

import base64
import contextlib
import hashlib
import http.client
import json
import os
import re
import shutil
import ssl
import tarfile
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

PACKAGE = "onnxruntime-web"
_PUBLIC_REGISTRY = "https://registry.npmjs.org/"
# The two imports that are tested, and the WebAssembly that they load. No other name is ever written.
_WANTED = re.compile(r"package/dist/ort((\.webgpu)?\.min|-wasm-simd-threaded(\.jsep|\.asyncify)?)\.(mjs|wasm)")
_MOST_BYTES = 2**29  # of a download, and of each file in it
_SILENT_SECONDS = 60
_ABANDONED_SECONDS = 3600
_SCANNER_SECONDS = 60  # Windows moves no folder while a virus scanner reads a file in it


class FetchError(Exception):
    """Its message never holds a credential."""


def npm_settings() -> dict[str, str]:
    """Returns the user's .npmrc, overruled by the project's, overruled by the environment."""
    given = {
        key[len("npm_config_") :].lower().replace("_", "-"): value
        for key, value in os.environ.items()
        if key.lower().startswith("npm_config_") and value
    }
    here = Path.cwd()
    roots = (f for f in (here, *here.parents) if (f / "package.json").is_file() or (f / "node_modules").is_dir())
    user = Path(given.get("userconfig", "~/.npmrc")).expanduser()
    return _read_npmrc(user) | _read_npmrc(next(roots, here) / ".npmrc") | given


def _read_npmrc(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    data, settings = path.read_bytes(), {}
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    for line in text.splitlines():
        if found := re.match(r"""\s*([^\s=;#]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^;#]*))""", line):
            key, value = found[1], found[2] or found[3] or (found[4] or "").strip()
            settings[key.lower()] = re.sub(r"\$\{(\w+)\??\}", lambda name: os.getenv(name[1], ""), value)
    return settings


class Registry:
    def __init__(self) -> None:
        self._settings = npm_settings()
        address = self._settings.get("registry") or _PUBLIC_REGISTRY
        # A password may hold any character, so all that comes before the last @ is taken for credentials.
        if not (found := re.fullmatch(r"(https?://)(?:(.*)@)?([^@\s?#]+)", address, re.IGNORECASE)):
            raise FetchError("The registry in your npm settings is not an http or https address. Check your .npmrc.")
        self._address, self._login = f"{found[1]}{found[3].rstrip('/')}/", unquote(found[2] or "")
        self._host = found[3].partition("/")[0]  # its path may hold a token

    def releases(self) -> dict[str, dict[str, str]]:
        """Returns the address and the hashes of each release."""
        with self._open(self._address + PACKAGE, "application/vnd.npm.install-v1+json, application/json") as answer:
            listing = answer.read(_MOST_BYTES)
        try:
            return {version: dict(about["dist"]) for version, about in json.loads(listing)["versions"].items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise FetchError(f"{self._host} did not answer as an npm registry does. Check your npm settings.") from None

    def fetch(self, version: str, folder: Path, advance: Callable[[int], None] = lambda size: None) -> None:
        """Makes `folder`, whole or not at all, after checking the download's hash."""
        if not (dist := self.releases().get(version)):
            raise FetchError(f"The npm registry at {self._host} has no {PACKAGE} {version}. Check the number.")
        # A mirror may list the public registry's addresses, and npm then asks the mirror all the same.
        address = str(dist.get("tarball")).replace(_PUBLIC_REGISTRY, self._address, 1)
        if not address.startswith(("https://", "http://")):
            raise FetchError(f"The npm registry at {self._host} gives no address for {PACKAGE} {version}.")
        with tempfile.TemporaryFile() as archive:  # it has no name, so a killed download leaves nothing
            with self._open(address, "*/*") as answer:
                while archive.tell() <= _MOST_BYTES and (chunk := answer.read(2**18)):
                    advance(archive.write(chunk))
            if not _has_hash(archive, dist):
                raise FetchError(
                    f"The download of {PACKAGE} {version} does not have the hash that {self._host} lists, "
                    "so it was thrown away. Try again, or check your npm settings."
                )
            _unpack(archive, folder)

    @contextlib.contextmanager
    def _open(self, address: str, accepted: str) -> Iterator[Any]:
        try:
            request = urllib.request.Request(address, headers={"Accept": accepted})
            if authorization := self._authorization(address):
                request.add_unredirected_header("Authorization", authorization)
            with self._opener().open(request, timeout=_SILENT_SECONDS) as answer:
                yield answer
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise FetchError(
                f"{PACKAGE} could not be fetched from the npm registry at {self._host} ({_harmless(error)}). "
                "Check the connection and your npm settings."
            ) from None

    def _opener(self) -> urllib.request.OpenerDirector:
        context = ssl.create_default_context(cafile=self._settings.get("cafile") or None)
        if extra := os.getenv("NODE_EXTRA_CA_CERTS"):
            with contextlib.suppress(OSError):  # Node, too, goes on without a file that it cannot read
                context.load_verify_locations(extra)
        proxy = self._settings.get("https-proxy") or self._settings.get("proxy") or ""
        proxies = {"http": proxy, "https": proxy} if "://" in proxy else None  # None: the system's
        return urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=context), urllib.request.ProxyHandler(proxies)
        )

    def _authorization(self, address: str) -> str | None:
        """A credential goes only to the address that it was given for, or to one below it."""
        if self._login and address.startswith(self._address):
            return f"Basic {base64.b64encode(self._login.encode()).decode()}"
        parts = urlsplit(address)
        scope = f"//{parts.netloc}{parts.path}".lower()
        while (scope := scope.rpartition("/")[0]) != "/":
            token, both, user, password = (
                self._settings.get(f"{scope}/:{key}") or self._settings.get(f"{scope}:{key}")
                for key in ("_authtoken", "_auth", "username", "_password")
            )
            if user and password:
                both = base64.b64encode(f"{user}:".encode() + base64.b64decode(password)).decode()
            if token or both:
                return f"Bearer {token}" if token else f"Basic {both}"
        return None


def _harmless(error: Exception) -> str:
    """An exception's own text may quote a header or a proxy's address."""
    if isinstance(error, urllib.error.HTTPError):
        return f"HTTP status {error.code}"
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    return getattr(cause, "strerror", None) or type(cause).__name__


def _has_hash(archive: IO[bytes], dist: dict[str, str]) -> bool:
    """Some registries list only the older SHA-1."""
    listed = re.search(r"\b(sha512|sha384|sha256)-([\w+/=]+)", str(dist.get("integrity")))
    digest = hashlib.new(listed[1] if listed else "sha1")
    archive.seek(0)
    while chunk := archive.read(2**20):
        digest.update(chunk)
    if listed:
        return base64.b64encode(digest.digest()).decode() == listed[2]
    return digest.hexdigest() == dist.get("shasum")


def _unpack(archive: IO[bytes], folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial-{PACKAGE}-"
    for left in folder.parent.glob(f"{prefix}*"):  # by a run that was killed in this very step
        with contextlib.suppress(OSError):
            if time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(left)
    archive.seek(0)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as partial:
        (dist := Path(partial, "dist")).mkdir()
        try:
            with tarfile.open(fileobj=archive, mode="r|gz") as tar:
                for member in tar:
                    is_wanted = member.isfile() and member.size <= _MOST_BYTES and _WANTED.fullmatch(member.name)
                    if is_wanted and (content := tar.extractfile(member)):
                        (dist / member.name.rpartition("/")[2]).write_bytes(content.read())
        except tarfile.TarError as error:
            raise FetchError(f"The registry's file for {folder.name} is damaged: {error}.") from None
        if not ((dist / "ort.min.mjs").exists() and any(dist.glob("*.wasm"))):
            raise FetchError(f"{folder.name} lacks the files that npudoctor loads. Choose another release.")
        _move(dist, folder)


def _move(unpacked: Path, folder: Path) -> None:
    deadline = time.monotonic() + _SCANNER_SECONDS
    while not folder.is_dir():  # another run may be quicker
        try:
            unpacked.rename(folder)
        except OSError as error:
            is_held = getattr(error, "winerror", None) in (5, 32) and time.monotonic() < deadline
            if not (is_held or folder.is_dir()):
                raise
            time.sleep(0.1)
