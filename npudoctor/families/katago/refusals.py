"""The values in a config that stop KataGo as it starts, by its own checks or by those of the OpenVINO provider."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_MODES = ("AUTO", "MULTI", "HETERO")
_PRECISIONS = {"NPU": ("FP16", "ACCURACY"), "GPU": ("FP16", "FP32", "ACCURACY"), "CPU": ("FP32", "ACCURACY")}


class DeviceType(NamedTuple):
    """The provider's `device_type`, such as NPU, GPU.1, AUTO:NPU,GPU or the older NPU_FP16."""

    text: str
    mode: str  # what stands before the colon
    names: list[str]  # in upper case, with any index; none for a bare AUTO
    precision: str  # what stands after the underscore

    @classmethod
    def parse(cls, text: str) -> "DeviceType":
        mode, _, listed = ("AUTO:" if text.upper() == "AUTO" else text.replace(" ", "")).rpartition(":")
        names = [re.sub(r"[_(].*", "", name) for name in listed.upper().split(",") if name and name[0] != "-"]
        return cls(text, mode, names, "" if mode else listed.partition("_")[2])

    @property
    def kinds(self) -> set[str]:
        return {name.partition(".")[0] for name in self.names}


def refusals(device: DeviceType, precision: str, streams: int, is_released: bool) -> Iterator[str]:
    """Yields a warning for each reason why a server thread on this device would not start."""
    if device.mode not in ("", *_MODES):
        yield f"The OpenVINO provider refuses the device {device.text}: its modes are {', '.join(_MODES)}."
    elif device.text != device.text.upper():
        yield f"With the device {device.text}, the whole net would run on the CPU. Write {device.text.upper()}."
    if is_released and device.kinds == {"CPU"}:
        yield f"KataGo 1.18 refuses the OpenVINO device {device.text}. For the CPU, set onnxProvider = cpu."
    if device.mode in _MODES and "NPU" not in device.kinds and streams != 1:
        yield f"The OpenVINO provider refuses onnxOpenVINONumStreams = {streams} with {device.text}. Delete that line."
    if precision and device.precision:
        yield f"The OpenVINO provider refuses a precision beside {device.text}. Write {device.names[0]}."
    if asked := precision or device.precision:
        allowed = _PRECISIONS.get("" if device.mode else "".join(device.kinds), _PRECISIONS["GPU"])
        if asked.upper() == "FP32" and device.kinds == {"NPU"}:
            yield "The config asks for FP32, which the NPU lacks; KataGo 1.18 refuses that."
        elif asked not in allowed:
            mend = f"Write {' or '.join(allowed)}, in capitals."
            yield f"The OpenVINO provider refuses the precision {asked[:40]} on {device.text}. {mend}"
