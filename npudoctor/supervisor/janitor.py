"""janitor.py FOLDER: removes FOLDER when told to, or once its parent and that one's children are gone."""

import shutil
import sys
import time
from pathlib import Path


def main(folder: Path) -> None:
    sys.stdin.buffer.read(1)
    for _ in range(50):  # Windows keeps a dying process's files for a moment
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(0.2)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
