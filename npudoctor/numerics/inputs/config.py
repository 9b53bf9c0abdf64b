"""What the config.json and preprocessor_config.json beside a model say of its inputs."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npudoctor.errors import InputError
from npudoctor.text import decode, read_bytes

_NAMES = ("config.json", "preprocessor_config.json", "scheduler_config.json")
_MOST_MB = 16
_DEEPEST = 2  # as in timm's "pretrained_cfg", or CLIP's "text_config"


@dataclass(frozen=True)
class ModelConfig:
    """The files' settings, merged. They are only hints, so one of the wrong type counts as absent."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()

    def integer(self, *keys: str) -> int | None:
        """Returns the first of these settings that is a whole number from 0 up."""
        found = (self.settings.get(key) for key in keys)
        return next((number for number in found if type(number) is int and 0 <= number < 2**62), None)

    def numbers(self, *keys: str) -> list[float]:
        """Returns the first of these settings that is a number, or a list of them."""
        for key in keys:
            setting = self.settings.get(key)
            listed: list[Any] = setting if isinstance(setting, list) else [setting]
            if listed and all(type(number) in (int, float) and abs(number) < math.inf for number in listed):
                return listed
        return []

    def switch(self, key: str) -> bool | None:
        setting = self.settings.get(key)
        return setting if isinstance(setting, bool) else None


NO_CONFIG = ModelConfig()


def read_config(model: Path) -> ModelConfig:
    """Reads the files beside a model. A hub's repository keeps them one folder above its folder "onnx"."""
    folder = model.absolute().parent
    folders = [folder, folder.parent] if folder.name.lower() == "onnx" else [folder]
    settings: dict[str, Any] = {}
    files, unreadable = list[str](), list[str]()
    for name in _NAMES:
        if not (path := next((path for place in folders for path in _called(name, place)), None)):
            continue
        try:
            settings |= _flat(json.loads(decode(read_bytes(path, _MOST_MB))))
            files.append(path.name)
        except (InputError, ValueError, RecursionError):
            unreadable.append(path.name)
    return ModelConfig(settings, tuple(files), tuple(unreadable))


def _called(name: str, folder: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        yield from (path for path in sorted(folder.iterdir()) if path.name.lower() == name and path.is_file())


def _flat(settings: object, depth: int = 1) -> dict[str, Any]:
    """An outer setting holds over an inner one of the same name."""
    if not isinstance(settings, dict):
        raise ValueError("not a JSON object")
    inner = (_flat(part, depth + 1) for part in settings.values() if isinstance(part, dict) and depth < _DEEPEST)
    merged = {key: setting for part in inner for key, setting in part.items()}
    return merged | {key: setting for key, setting in settings.items() if setting is not None}
