"""KataGo may be built on a commit between two releases. Its library then states a number that no wheel has."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from npudoctor.core import packages
from npudoctor.core.installer import Installer
from npudoctor.errors import UnavailableError
from npudoctor.settings import Request, changed, target_of

_TITLES = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime"}


def with_published_releases(request: Request, given: Mapping[str, Any]) -> Request:
    """Puts the nearest release in place of each such number. It asks the index only about what must be downloaded."""
    for package in _TITLES.keys() - given.keys() - given.get("releases", {}).keys():
        with contextlib.suppress(UnavailableError):  # the download will fail too, and say why
            request = _with_published(request, package)
    return replace(request, other=request.other and with_published_releases(request.other, given))


def _with_published(request: Request, package: str) -> Request:
    target, release = target_of(request.settings), getattr(request.settings, package)
    if not any(name.split()[0] == f"{package}=={release}" for name in Installer.of(target).downloads(target)):
        return request
    if (nearest := packages.nearest(release, packages.published(package))) in (None, release):
        return request
    warning = (
        f"The program's {_TITLES[package]} {release} is not a published release, so the nearest, {nearest}, was "
        "tested. The program may behave otherwise."
    )
    settings = changed(request.settings, {package: nearest})
    return replace(request, settings=settings, warnings=[*request.warnings, warning])
