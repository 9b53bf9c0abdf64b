"""Minidumps on 64-bit Windows. A crash is caught by running the program as its debugger."""

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
import struct
import subprocess
from collections.abc import Callable, Sequence
from ctypes import wintypes
from pathlib import Path

from npudoctor.supervisor.blame import STACK_BYTES, Region, blame
from npudoctor.supervisor.classify import decode_exit

SUFFIX = ".dmp"
_DEBUG_PROCESS = 0x1
_ALL_ACCESS = 0x1FFFFF
_EXCEPTION, _PROCESS_EXIT = 1, 5  # debug events
_HANDLED, _NOT_HANDLED = 0x00010002, 0x80010001
_BREAKPOINT, _STACK_OVERFLOW = 0x80000003, 0xC00000FD
_STACKS_ONLY = 0x1000  # MiniDumpNormal with MiniDumpWithThreadInfo: no heap, so no weights
_CONTEXT_SIZE = 1232  # on x64; ARM64's is smaller
_CONTEXT_ALL, _FLAGS_AT, _STACK_POINTER_AT = (0x40000F, 0, 0x100) if "ARM64" in sys.version else (0x10001F, 0x30, 0x98)

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.OpenProcess.restype = _kernel.OpenThread.restype = wintypes.HANDLE


class _ExceptionRecord(ctypes.Structure):
    _fields_ = (
        ("code", wintypes.DWORD),
        ("flags", wintypes.DWORD),
        ("nested", ctypes.c_uint64),
        ("address", ctypes.c_uint64),
        ("parameters", ctypes.c_uint64 * 16),
    )


class _DebugEvent(ctypes.Structure):
    """With its largest member, the exception, standing for the union."""

    _fields_ = (
        ("kind", wintypes.DWORD),
        ("pid", wintypes.DWORD),
        ("thread", wintypes.DWORD),
        ("record", _ExceptionRecord),
        ("first_chance", wintypes.DWORD),
    )


class _DumpException(ctypes.Structure):
    _pack_, _layout_ = 4, "ms"
    _fields_ = (("thread", wintypes.DWORD), ("pointers", ctypes.c_void_p), ("in_client", wintypes.BOOL))


def dump_process(pid: int, path: Path, exception: _DumpException | None = None) -> None:
    write = ctypes.WinDLL("dbghelp", use_last_error=True).MiniDumpWriteDump
    with path.open("wb") as file:
        target = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
        details = ctypes.byref(exception) if exception else None
        if not write(_open(pid), pid, target, _STACKS_ONLY, details, None, None):
            raise OSError(f"MiniDumpWriteDump failed with 0x{ctypes.get_last_error() & 0xFFFFFFFF:08X}")


def dump_crash(argv: Sequence[str], path: Path, found: Callable[[str, str | None], None]) -> bool:
    """Returns whether it crashed."""
    process = subprocess.Popen(argv, creationflags=_DEBUG_PROCESS)
    event = _DebugEvent()
    while _kernel.WaitForDebugEvent(ctypes.byref(event), 0xFFFFFFFF):
        code = event.record.code if event.kind == _EXCEPTION else None
        # An overflow may not live to have a second chance.
        if code == _STACK_OVERFLOW or (code and not event.first_chance):
            _dump_exception(event, path, found)
            return True
        if event.kind == _PROCESS_EXIT and event.pid == process.pid:
            break
        answer = _HANDLED if code in (None, _BREAKPOINT) else _NOT_HANDLED
        _kernel.ContinueDebugEvent(event.pid, event.thread, wintypes.DWORD(answer))
    return False


def _open(pid: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(_kernel.OpenProcess(_ALL_ACCESS, False, pid))


def _dump_exception(event: _DebugEvent, path: Path, found: Callable[[str, str | None], None]) -> None:
    room = ctypes.create_string_buffer(_CONTEXT_SIZE + 16)
    start = -ctypes.addressof(room) % 16  # a CONTEXT must be aligned
    context = ctypes.addressof(room) + start
    struct.pack_into("I", room, start + _FLAGS_AT, _CONTEXT_ALL)
    thread = wintypes.HANDLE(_kernel.OpenThread(_ALL_ACCESS, False, event.thread))
    if not _kernel.GetThreadContext(thread, ctypes.c_void_p(context)):
        raise ctypes.WinError(ctypes.get_last_error())
    (pointer,) = struct.unpack_from("Q", room, start + _STACK_POINTER_AT)
    process, code = _open(event.pid), event.record.code
    library = blame(event.record.address, _stack(process, pointer), _modules(process), code == _STACK_OVERFLOW)
    found(decode_exit(code)[1] or "", library)
    pointers = (ctypes.c_void_p * 2)(ctypes.addressof(event.record), context)
    dump_process(event.pid, path, _DumpException(event.thread, ctypes.addressof(pointers), False))


def _stack(process: wintypes.HANDLE, pointer: int) -> bytes:
    page, stack = ctypes.create_string_buffer(512), b""
    for address in range(pointer & ~7, pointer + STACK_BYTES, len(page)):
        if _kernel.ReadProcessMemory(process, ctypes.c_void_p(address), page, ctypes.c_size_t(len(page)), None):
            stack += page.raw
    return stack


def _modules(process: wintypes.HANDLE) -> list[Region]:
    handles, needed = (ctypes.c_void_p * 2048)(), wintypes.DWORD()
    _kernel.K32EnumProcessModules(process, handles, ctypes.sizeof(handles), ctypes.byref(needed))
    name, layout, regions = ctypes.create_unicode_buffer(260), ctypes.create_string_buffer(24), []
    for module in map(ctypes.c_void_p, handles[: needed.value // 8]):
        _kernel.K32GetModuleBaseNameW(process, module, name, len(name))
        _kernel.K32GetModuleInformation(process, module, layout, len(layout))
        base, size = struct.unpack_from("QI", layout)
        regions.append(Region(base, base + size, name.value))
    return regions
