"""Kills apply, restore and expiry at random moments, and checks recovery after each.

    python -m benchmarks.soak_crashes [KILLS]

Every other kill is on S3: SeaweedFS if `weed` is on PATH, and moto otherwise.
"""

import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.engine.scenes import Scene
from tests.killing import KILLED, interrupt
from tests.servers import running
from tests.site import Prefix, Site


def main() -> None:
    wanted, draw = int(sys.argv[1]) if len(sys.argv) > 1 else 200, random.Random(0)
    kills: Counter[tuple[str, str]] = Counter()
    durations: dict[tuple[str, str], float] = {}
    with (
        running("seaweedfs" if shutil.which("weed") else "moto") as server,
        tempfile.TemporaryDirectory() as work,
    ):
        bucket, attempt = server.bucket(), 0
        while kills.total() < wanted:
            attempt += 1
            case = store, operation = ("disk", "s3")[attempt % 2], ("apply", "restore", "expire")[attempt % 3]
            places = [
                Prefix(server, f"{attempt}/{name}", bucket) for name in ("hot", "cold") if store == "s3"
            ]
            scene = Scene(Site(Path(work, str(attempt)), *places), operation, rows=2000, turn=attempt)
            delay, start = draw.uniform(0, durations[case]) if case in durations else None, time.monotonic()
            if interrupt(scene.site, scene.command, after_seconds=delay) == KILLED:
                kills[case] += 1
            else:
                durations[case] = time.monotonic() - start
            scene.check_readers()
            if draw.random() < 0.5:
                scene.site.lose_state()
            scene.check_recovery(finish_first=draw.random() < 0.5)
            shutil.rmtree(scene.site.root)
    for (store, operation), count in sorted(kills.items()):
        print(f"{operation} on {store}: recovered from {count} kills")


if __name__ == "__main__":
    main()
