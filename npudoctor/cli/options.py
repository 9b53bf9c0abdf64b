"""The options that several commands share, and their meaning as settings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from npudoctor import families
from npudoctor.core.options import Options
from npudoctor.defaults import MAX_BATCH

if TYPE_CHECKING:
    from npudoctor.settings import Request

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
SECONDS = click.FloatRange(0, 10**7, min_open=True)
BATCH = click.IntRange(1, MAX_BATCH)


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _batch(context: click.Context, option: click.Parameter, text: str | None) -> int | str | None:
    return text if text in (None, "dynamic") else BATCH(text, option, context)


def _shapes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int, ...]] | None:
    found = [re.fullmatch(r"(.+)=([1-9][0-9]{0,8}(?:[xX,][1-9][0-9]{0,8})*)", text) for text in texts]
    if not all(found):
        raise click.BadParameter("write it like input=1x3x224x224.")
    return {match[1]: tuple(map(int, re.split("[xX,]", match[2]))) for match in found if match} or None


def _properties(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if not all(re.match(r"[A-Za-z]\w*=", text) for text in texts):
        raise click.BadParameter("write it like NPU_TILES=1.")
    return {text.partition("=")[0]: text.partition("=")[2] for text in texts}


def _dims(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, int | str] | None:
    found = [re.fullmatch(r"(.+)=(?:([1-9][0-9]{0,8})|([0-9 ]*[.,][0-9., ]*))", text) for text in texts]
    if not all(found):
        raise click.BadParameter("write it like sequence_length=128, or =1..512, or =32,128,512.")
    return {match[1]: match[3] or int(match[2]) for match in found if match} or None


def _releases(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    found = [re.fullmatch(r"([\w.-]+)==(\S+)", text) for text in texts]
    if not all(found):
        raise click.BadParameter("write it like openvino==2026.2.1.")
    return {match[1].lower().replace("_", "-"): match[2] for match in found if match} or None


device = click.option("--device", metavar="NPU|GPU|CPU", help="Default NPU. There is never a fallback.")
runtime = together(
    click.option("--target", metavar="NAME", help="Where to run, in one word; `npudoctor targets` lists them."),
    click.option(
        "--release",
        "releases",
        multiple=True,
        metavar="PACKAGE==VERSION",
        callback=_releases,
        help="Use this release of one of the target's packages, downloaded once into the cache folder.",
    ),
    click.option("--platform", metavar="NAME", help="Compile offline for this NPU: lunar-lake, 4000, ..."),
    click.option(
        "--runtime", type=click.Choice(["openvino", "onnxruntime"], case_sensitive=False), help="Default openvino."
    ),
    click.option("--provider", metavar="NAME", help="An installed ONNX Runtime provider; default OpenVINO's."),
    click.option("--openvino", metavar="VERSION", help="Use this release, downloaded once into the cache folder."),
    click.option("--provider-wheel", metavar="NAME==VERSION", help="Use this wheel of the OpenVINO provider."),
    click.option(
        "--set", "properties", multiple=True, metavar="KEY=VALUE", callback=_properties, help="A device property."
    ),
)
stack = click.option(
    "--stack-size", "stack_mb", type=click.IntRange(1, 1024), metavar="MB", help="Every thread's stack."
)
graph = together(
    *families.GRAPH_OPTIONS,
    click.option(
        "--shape", "shapes", multiple=True, metavar="NAME=1x3x224x224", callback=_shapes, help="An input's shape."
    ),
    click.option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=SIZE",
        callback=_dims,
        help="A named dimension, in every input: one size, a range A..B, or sizes A,B,C.",
    ),
)
batch = click.option("--batch", metavar="N|dynamic", callback=_batch, help="The batch size.")
config = together(*families.CONFIG_OPTIONS)
app = click.option(
    "--app", multiple=True, type=PATH, help="Use the releases that lie beside this program. Twice: compare two builds."
)
inputs = click.option(
    "--inputs",
    multiple=True,
    type=PATH,
    metavar="PATH",
    help="Your own inputs: an .npz file, or a folder of them as `record` saves it. May be repeated.",
)
watch = together(
    click.option(
        "--timeout", type=SECONDS, metavar="SECONDS", help="For one trial; by default it follows the model's size."
    ),
    click.option(
        "--idle-timeout", "idle", type=SECONDS, metavar="SECONDS", help="How long doing nothing is not yet a hang."
    ),
    click.option("--memory", "memory_mb", type=click.IntRange(16), metavar="MB", help="The memory cap for one trial."),
    click.option("--dumps/--no-dumps", default=True, help="Dump the first crash or hang of each kind."),
    click.option("--out", type=PATH, metavar="DIR", help="The folder for the report."),
)
limits = together(
    click.option("--budget", type=SECONDS, metavar="SECONDS", help="For the whole run; default 1800."),
    click.option("--max-resets", type=click.IntRange(0), metavar="N", help="Ask before more device resets; default 3."),
    click.option("--no-cache", "remember", flag_value=False, default=True, help="Run every offline trial anew."),
    click.option("--accept-licence", is_flag=True, help="Agree to the licence of a vendor's download, unasked."),
    watch,
)
judging = together(
    click.option(
        "--tolerance",
        type=click.FloatRange(0, 1000),
        metavar="FRACTION",
        help="The largest relative error that is right, such as 0.01. By default what rounding can do, up to 0.05.",
    ),
    click.option("--strict", is_flag=True, help="Exit with 1 on a warning, or on outputs that were not compared."),
)
diagnose = click.option("--diagnose/--no-diagnose", default=True, help="Go on after the first trial.")


def typed_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of `Settings` that an option was given for."""
    from npudoctor.settings import Settings

    return {name: values[name] for name in Settings.__struct_fields__ if values.get(name) is not None}


def given_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Returns only what was typed, as flat settings. What `--target` stands for counts as typed."""
    from npudoctor.settings import Settings, target_fields

    given = typed_settings(values)
    if "device" in given:
        given["device"] = given["device"].upper()
    if name := values.get("target") or _this_machines_device(values):
        named = target_fields(name)
        if "platform" in named and "platform" in given:
            raise click.UsageError(f"--target {name} names a platform already. Leave out --platform.")
        if not given.get("device", named["device"]).startswith(named["device"]):
            raise click.UsageError(f"--target {name} runs on the {named['device']}. Leave out --device.")
        given = named | given
    if "openvino" in given.get("releases", {}):
        given["openvino"] = given["releases"].pop("openvino")
    properties: dict[str, str] = given.pop("properties", {})
    if clash := properties.keys() & Settings.__struct_fields__:
        raise click.UsageError(f"--set is for a device's properties, and {clash.pop()} has an option of its own.")
    return given | properties


def _this_machines_device(values: dict[str, Any]) -> str | None:
    """Returns the target that a bare device means, on a machine where the default runtime cannot reach it."""
    from npudoctor.settings import Settings, target_fields

    chosen = ("runtime", "provider", "platform", "openvino", "provider_wheel", "config", "override_config", "app")
    device = (values.get("device") or "NPU").lower()
    if any(values.get(name) for name in chosen) or device not in ("npu", "cpu"):
        return None
    return device if target_fields(device)["runtime"] != Settings().runtime else None


def request(values: dict[str, Any]) -> "Request":
    from npudoctor.families.registry import request_for

    return request_for(given_settings(values), values)


def run_options(values: dict[str, Any]) -> Options:
    return Options(**{name: values[name] for name in Options.__dataclass_fields__ if values.get(name) is not None})
