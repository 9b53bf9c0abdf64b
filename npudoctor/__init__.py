"""Finds out why a neural net crashes, hangs or goes wrong on an accelerator. See docs/api.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npudoctor.core.options import Options
    from npudoctor.errors import InputError, UnavailableError
    from npudoctor.jobs.check import check
    from npudoctor.jobs.fix import fix
    from npudoctor.progress import Progress
    from npudoctor.report.report import Report, read_report
    from npudoctor.settings import Settings

__version__ = "0.3.0"
__all__ = ["InputError", "Options", "Progress", "Report", "Settings", "UnavailableError", "check", "fix", "read_report"]

_MODULES = ("errors", "progress", "core.options", "settings", "report.report", "jobs.check", "jobs.fix")


def __getattr__(name: str) -> Any:
    """Imports late, so that `--help` need not wait for numpy and onnx."""
    for module in _MODULES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
