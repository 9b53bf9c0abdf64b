"""This operating system's side of the supervisor."""

import sys

if sys.platform == "win32":
    from npudoctor.supervisor.windows import ProcessTree, cpu_clocks, program_with_stack, python_with_stack
else:
    from npudoctor.supervisor.linux import ProcessTree, cpu_clocks, program_with_stack, python_with_stack

__all__ = ["ProcessTree", "cpu_clocks", "program_with_stack", "python_with_stack"]
