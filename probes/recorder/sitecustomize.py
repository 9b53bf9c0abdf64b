"""`npudoctor record` puts this folder first on PYTHONPATH, so that each Python of the user's program starts here."""

import os
import sys


def _start() -> None:
    if sys.version_info >= (3, 8):  # noqa: UP036
        import npudoctor_recorder

        npudoctor_recorder.watch_imports()
    here = os.path.normcase(os.path.dirname(os.path.abspath(__file__)))
    sys.path[:] = [folder for folder in sys.path if os.path.normcase(os.path.abspath(folder)) != here]
    # The environment's own module of this name still runs. Python passes over the error if there is none.
    del sys.modules["sitecustomize"]
    import sitecustomize  # noqa: F401


_start()
