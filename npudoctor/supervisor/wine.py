"""A child that is a Windows program, started through Wine by a supervisor on Linux."""

from npudoctor.supervisor.classify import NTSTATUS

UNDER_WINE = "NPUDOCTOR_UNDER_WINE"  # in a command's environment, it marks such a child
_ABORT = 3  # abort()'s own exit code, which is far more common than STATUS_BREAKPOINT
# Linux keeps only the last byte of an exit code. That is enough to tell the known statuses apart.
STATUS_BY_LAST_BYTE = {status & 0xFF: status for status in NTSTATUS if status & 0xFF != _ABORT}
