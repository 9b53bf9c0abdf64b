"""The process that writes a dump, so that a slow or broken one can simply be killed.

dump_helper.py FINDINGS DUMP PID
dump_helper.py FINDINGS DUMP -- COMMAND...
"""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":  # started isolated, since the environment is the debugged program's
    sys.path.insert(0, str(Path(__file__).parents[2]))

if sys.platform == "win32":
    from npudoctor.supervisor.windows_dump import SUFFIX, dump_crash, dump_process
else:
    from npudoctor.supervisor.linux_dump import SUFFIX, dump_crash, dump_process

__all__ = ["NO_CRASH", "SUFFIX"]

NO_CRASH = "it did not crash when run again"


def main(findings: str, dump: str, target: str, *argv: str) -> None:
    def found(kind: str, library: str | None) -> None:
        Path(findings).write_text(json.dumps({"kind": kind, "library": library}))

    os.environ["NPUDOCTOR_EVENTS"] += "-rerun"  # or the end of a probe that passes would be taken for ours
    try:
        if argv:
            if not dump_crash(argv, Path(dump), found):
                raise OSError(NO_CRASH)
        else:
            dump_process(int(target), Path(dump))
    except OSError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
