"""`index` beside `find` and `rclone`."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from benchmarks.pages import page, table
from benchmarks.speed.bench import COLUMNS, Bench, against, execute
from tests.servers import running


def _index(bench: Bench, name: str, count: int, peer: str, *command: object) -> list[list[str]]:
    bench.agent("index")  # warms the caches, and compiles the kernels
    shutil.rmtree(bench.folder / "state")
    first = bench.agent("index")
    if first.result["files"] != count:
        raise SystemExit(f"index found {first.result['files']} of {count} files")
    theirs = min(execute(*command, keep_output=False).seconds for _ in range(2))
    again = min((bench.agent("index") for _ in range(2)), key=lambda usage: usage.seconds)
    if again.result["opened"]:
        raise SystemExit(f"index opened {again.result['opened']} files again")
    idle = bench.agent("run")
    if idle.result["status"] != "nothing_to_do":
        raise SystemExit(f"the run on {name} found something to do")
    return [
        against(f"first `index`, {name}", first.seconds, peer, theirs, 0.5),
        against(f"`index` again, {name}", again.seconds, peer, theirs, 0.5),
        against(f"`run` with nothing new, {name}", idle.seconds, peer, theirs, None),
    ]


def _name(number: int) -> str:
    return f"{number // 1000}/{number}.{'log' if number % 1000 else 'csv'}"


def measure(bench: Bench) -> str:
    hot, count = bench.fresh(), bench.sized(1_000_000)
    for i in range(count):
        if i % 1000 == 0:
            (hot / _name(i)).parent.mkdir()
        (hot / _name(i)).write_bytes(b"" if i % 1000 else b"n\n1\n")
    bench.policy([{"selector": "files", "older_than": "1y"}])
    lines = _index(bench, f"{count:,} files", count, "`find -printf`", "find", hot, "-printf", "%p %s %T@\n")
    bench.fresh()
    if shutil.which("weed") and shutil.which("rclone"):
        with running("seaweedfs") as server, ThreadPoolExecutor(4) as threads:
            bucket, count = server.bucket(), bench.sized(50_000)

            def put(i: int) -> None:
                server.client.put_object(Bucket=bucket, Key=_name(i), Body=b"n\n1\n")

            list(threads.map(put, range(count)))
            bench.policy(
                [{"selector": "files", "older_than": "1y"}],
                {"path": f"s3://{bucket}", "endpoint_url": server.endpoint},
            )
            os.environ.pop("AWS_CA_BUNDLE", None)
            remote = f":s3,provider=SeaweedFS,env_auth=true,endpoint='{server.endpoint}':{bucket}"
            lines += _index(
                bench, f"{count:,} S3 objects", count, "`rclone lsf -R`", "rclone", "-q", "lsf", "-R", remote
            )
    return page(
        "Folders of 1,000 files, one of which is a table. The first `index` opens each table, and later ones "
        "open none. Caches are warm, and S3 is SeaweedFS on the same machine.",
        table(COLUMNS, lines),
    )
