"""The registry of model families. The first that reads a file gets it."""

from collections.abc import Mapping
from typing import Any

from npudoctor.core.family import Family
from npudoctor.families.katago.family import KataGo
from npudoctor.families.onnx.family import Onnx
from npudoctor.families.openvino_ir.family import OpenVinoIr
from npudoctor.settings import Configured, Request, Settings, changed, validated, with_implied_fields

# ONNX has no signature to know it by, so it comes last.
FAMILIES: list[Family] = [KataGo(), OpenVinoIr(), Onnx()]


def register(family: Family) -> None:
    FAMILIES.insert(0, family)


def request_for(given: Mapping[str, Any], options: Mapping[str, Any]) -> Request:
    """Returns what to test, from the settings that were typed and from any family's own options."""
    found = (family.request(given, options) for family in FAMILIES if isinstance(family, Configured))
    return next(filter(None, found), None) or Request(validated(changed(Settings(), with_implied_fields(given))))
