"""export.py B40.bin.gz: `export` against `gzip -dc`, on Linux."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from timing import NPUDOCTOR, against, timed

net, gzips, exports = sys.argv[1], [], []
for _ in range(3):
    with tempfile.TemporaryDirectory() as folder:
        gzips.append(timed("sh", "-c", 'gzip -dc "$0" >/dev/null', net).seconds)
        exports.append(timed(*NPUDOCTOR, "export", net, "-o", Path(folder, "net.onnx")))
        exports[-1].when("Wrote")
ours, gzip = median(run.seconds for run in exports), median(gzips)
print(f"gzip -dc: {gzip:.1f} s; export: {ours:.1f} s")
met = [
    against("Time, in gzips", ours / gzip, 1.5),
    against("Peak memory, GB", max(run.peak_mb for run in exports) * 2**20 / 1e9, 1.5),
]
sys.exit(not all(met))
