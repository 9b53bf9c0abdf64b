"""Kinds of error from public reports, what each means, and what to do. Adding one is adding a row."""

import re
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from npudoctor.supervisor.signature import MAX_LINE, clean_lines

Owner = Literal["the set-up", "the driver", "the compiler", "the model", "ONNX Runtime", "unknown"]


@dataclass(frozen=True)
class KnownError:
    name: str
    stage: str
    owner: Owner
    pattern: str  # for one line, in any letter case
    cause: str
    next_step: str
    unless: str = ""  # harmless if a later line has this


class Match(Struct):
    name: str
    stage: str
    owner: str
    cause: str
    next_step: str
    line: str


_DRIVER = "Update the NPU driver, and run `npudoctor env` to see whether it fits the OpenVINO release."
_CHECK = "Run `npudoctor check MODEL`: it finds the node, and tries settings and rewrites."
_ENV = "Run `npudoctor env`, which names what is missing."

# The specific come before the general: the first that matches is the likely cause.
TABLE = [
    KnownError(
        "device-permission", "set-up", "the set-up",
        r"/dev/(accel|dri)\S*.*(permission denied|EACCES|not permitted)|permission denied.*/dev/(accel|dri)",
        "This user may not open the device.",
        "Run `sudo usermod -aG render $USER`, then log out and in. In a container, pass the device and its group.",
    ),
    KnownError(
        "no-firmware", "set-up", "the set-up",
        r"failed to (request|boot the) firmware|firmware: failed to load \S*vpu|firmware load for \S*vpu\S* failed"
        r"|Incompatible FW",
        "The kernel found no NPU firmware that it can use, so no device appears.",
        "Install intel-fw-npu, check that the kernel is new enough for this NPU, and restart.",
        unless=r"Initialized intel_vpu",
    ),
    KnownError(
        "plugin-not-registered", "set-up", "the set-up",
        r"is not registered in the (OpenVINO Runtime|InferenceEngine)",
        "The OpenVINO in use has no plugin for that device.",
        "Run OpenVINO's setupvars script before the program, or put the plugin's library beside openvino's.",
    ),
    KnownError(
        "mismatched-libraries", "set-up", "the set-up",
        r"undefined symbol|procedure entry point|specified procedure could not be found|failed with error 127"
        r"|0xC0000139|must be used with LEVEL0 backend|version `\S+' not found",
        "Libraries from different builds are mixed, or a stale one was loaded.",
        "Keep one release of OpenVINO and of Level Zero; `npudoctor env` lists the stray copies.",
    ),
    KnownError(
        "folder-name", "set-up", "the set-up",
        r'Cannot load library "[A-Z]:[^"]*([^\x00-\x7f]|\\x[89a-f])[^"]*npu_compiler',
        "The NPU compiler would not load, probably because its folder's name is not plain ASCII.",
        "Move the program to a folder with only English letters in its path, such as C:\\katago.",
    ),
    KnownError(
        "missing-library", "set-up", "the set-up",
        r"LoadLibrary\w* failed|cannot open shared object file|DLL load failed|Cannot load library|0xC0000135"
        r"|Error loading .* which (is missing|depends on)|specified module could not be found",
        "A library would not load; probably the OpenVINO libraries are not on the path.",
        "Put the OpenVINO release that the provider was built for beside the program, or on PATH.",
    ),
    KnownError(
        "driver-too-old", "compile", "the driver",
        r"Plugin L0 API (minor|major) version|Unsupported configuration key: NPU_|is NOT compatible with the ELF"
        r"|driver.{0,30}(too old|outdated)|(?<!try to )update (your|the) (NPU )?driver|Incompatible (graph|driver) ext"
        r"|\[ NOT_FOUND \] Option 'NPU_\w+' is not supported",
        "The driver, its compiler or the firmware is probably older than this OpenVINO, or from another release.",
        _DRIVER,
    ),
    KnownError(
        "no-driver", "set-up", "the set-up",
        r"No available (backend|devices)|Could not find an? (valid )?NPU device|zeInit\w*.{0,40}(fail|UNINITIALIZED)"
        r"|Cannot find backend|OpenVINO finds no NPU|Device \W?NPU\W? is not available(?!.*fall)"
        r"|no NPU (device )?(was )?found",
        "The runtime reaches no NPU: the driver is missing, or the device is off or absent.",
        _ENV,
    ),
    KnownError(
        "no-offline-compiler", "set-up", "the set-up",
        r"Plugin compiler is (absent|unavailable)|VCL compiler loading failed",
        "This OpenVINO has no NPU compiler of its own, which compiling offline needs.",
        "Use OpenVINO 2026.0 or later on Windows. On Linux, scripts/wine.sh runs it under Wine.",
    ),
    KnownError(
        "out-of-memory", "compile", "the model",
        r"OUT_OF_(HOST|DEVICE)_MEMORY|bad_alloc|bad allocation|out of memory|MemoryError|failed to allocate|oom-kill",
        "Memory ran out. The NPU's software has limits of its own, so this can happen with RAM to spare.",
        "Use a smaller batch or a smaller model, and close other programs.",
    ),
    KnownError(
        "device-lost", "infer", "the driver",
        r"DEVICE[_ ]LOST|device hung|DXGI_ERROR_DEVICE_(REMOVED|HUNG)|Recovery triggered by|Recovering the [NV]PU"
        r"|Job timeout detected|LiveKernelEvent.*141|VIDEO_ENGINE_TIMEOUT",
        "The device stopped answering and was reset.",
        "Restart, or reload intel_vpu on Linux, and update the driver. If it recurs, `npudoctor check` the model.",
    ),
    KnownError(
        "queues-exhausted", "load", "the driver",
        r"zeCommandQueueCreate.*UNINITIALIZED",
        "Probably one process holds more than 255 compiled models, and the queues ran out.",
        "End that process, which frees them; no restart is needed.",
    ),
    KnownError(
        "stale-cache", "load", "the set-up",
        r"INVALID_NATIVE_BINARY|(blob|cache)\b.{0,60}(corrupt|incompatible|mismatch|invalid|not compatible|outdated)"
        r"|(fail\w*|cannot|can't|could not|unable)( to)? (import|load|read|deserialize).{0,40}\b(blob|cache)"
        r"|(invalid|incompatible|corrupt\w*|stale) (\w+ )?(blob|cache)|first run.{0,30}(works|ok|fine).{0,40}second",
        "A compiled model in the cache is unusable; a new driver or release does that.",
        "Delete the cache folder (CACHE_DIR, or onnxOpenVINOCacheDir for KataGo), and run again.",
    ),
    KnownError(
        "dynamic-shapes", "compile", "the model",
        r"called (on a|for) dynamic|dynamic (shape|dimension)s? .{0,30}(not |un)supported|on dynamic shape"
        r"|upper bounds? "
        r"(are |is )?not specified|Missing upper bound|922337203685477580[78]|get_length\(\).*dynamic"
        r"|length of dynamic dim",
        "The model has dynamic dimensions, which the NPU does not take, although CPU and GPU do.",
        "Give the inputs static shapes; `npudoctor check MODEL` finds which ones matter and writes such a file.",
    ),
    KnownError(
        "duplicated-names", "compile", "the compiler",
        r"LocationVerifier.*duplicated names|Found \d+ duplicated names",
        "A check inside the compiler failed: seen with old drivers, and with asymmetric group-wise INT4 weights.",
        "Update the driver. For INT4, export again with symmetric (--sym) or channel-wise quantization.",
    ),
    KnownError(
        "unsupported-precision", "compile", "the model",
        r"Unsupported (precision|element type|data type)",
        "The device does not run this data type.",
        "Export the model in FP16 or INT8, or use the GPU or CPU.",
    ),
    KnownError(
        "unsupported-operator", "compile", "the compiler",
        r"Unsupported (operation|op|layer|node|value of attribute)\b|has unsupported|No conversion rule found"
        r"|OpConversionFailure|does not support the following ONNX op|failed to legalize|Cannot create \w+ layer"
        r"|Could not find an implementation for|(operation|operator|layer) .{0,60}is(n't| not) supported",
        "The runtime or the compiler cannot handle one operator as the model uses it; an old driver can be why.",
        f"Update the driver. {_CHECK}",
    ),
    KnownError(
        "provider-declined", "compile", "ONNX Runtime",
        r"fallback to CPU EP has been explicitly disabled|the graph is not acyclic|provider offers no CPU",
        "The provider does not take the whole model, and would leave part of it to ONNX Runtime's CPU kernels.",
        "Call OpenVINO directly (--runtime openvino), or let `npudoctor check MODEL` find the operator.",
    ),
    KnownError(
        "compiler-abort", "compile", "the compiler",
        r"LLVM ERROR",
        "The compiler ended the process; the reason is in the diagnostic just before.",
        _CHECK,
    ),
    KnownError(
        "stack-overflow", "compile", "the compiler",
        r"stack overflow|0xC00000FD|-1073741571|3221225725",
        "A thread overflowed its stack; in a compile, that is probably endless recursion in the compiler.",
        _CHECK,
    ),
    KnownError(
        "non-finite", "infer", "the model",
        r"non-?finite|\b(NaNs?|infs?)\b.{0,20}\b(in|for) (the )?(output|result)"
        r"|(outputs?|results?|logits)\b.{0,30}\bNaNs?\b",
        "The device returned NaN or infinity; probably an FP16 overflow.",
        "For KataGo, remove `onnxSkipScale8 = true` and try another batch size. "
        "`npudoctor check` measures the headroom.",
    ),
    KnownError(
        "job-failed", "infer", "the driver",
        r"ze(Fence|Event|CommandQueue|CommandList)\w+ result: ZE_RESULT_ERROR_UNKNOWN",
        "A job on the device failed, with no reason given.",
        _DRIVER,
    ),
    KnownError(
        "cpu-fallback", "set-up", "the set-up",
        r"fall(ing|s|en)? ?back to (OV |the |\W+)?CPU|is not in available provider names"
        r"|Failed to create \w+ExecutionProvider"
        r"|nodes were not assigned to the preferred execution provider",
        "The program carried on, wholly or in part, on the CPU, so it looks fine but is slow.",
        "Look above this line for the reason. `npudoctor check MODEL` never falls back.",
    ),
    KnownError(
        "compile-failed", "compile", "the compiler",
        r"Compiler returned msg|Compilation failed|pfnCreate2? result|Failed Pass|Pass failed",
        "The NPU compiler refused the model without a clear reason; one such case was a regression in the driver.",
        f"Try the previous driver. {_CHECK}",
    ),
    KnownError(
        "native-crash", "compile", "unknown",
        r"SIGSEGV|Segmentation fault|access violation|0xC0000005|-1073741819|3221225477",
        "Native code crashed. In an NPU compile, an unbounded batch is one known cause.",
        f"Fix the batch at 1. {_CHECK}",
    ),
    KnownError(
        "wrong-results", "infer", "unknown",
        r"(wrong|incorrect|garbage) (results?|outputs?)|(outputs?|results?) (differs?|mismatch)|Mismatched elements",
        "The outputs are wrong with no error; one such case was a fault in the driver.",
        "Update the driver. `npudoctor check MODEL` compares with the CPU and names the first wrong node.",
    ),
]  # fmt: skip


def recognise(text: str) -> list[Match]:
    lines = [line[:MAX_LINE] for line in dict.fromkeys(clean_lines(text))]
    joined, matches = "\n".join(lines), []
    for known in TABLE:
        found = re.search(known.pattern, joined, re.I)
        if found and not (known.unless and re.search(known.unless, joined[found.end() :], re.I)):
            line = lines[joined.count("\n", 0, found.start())]
            matches.append(Match(known.name, known.stage, known.owner, known.cause, known.next_step, line))
    return matches
