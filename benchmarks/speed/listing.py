"""`index` beside `find` and `rclone`, and the commands that must answer at once."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from benchmarks.pages import page, table
from benchmarks.speed.bench import COLUMNS, COMMAND, Bench, against, execute, write_flights
from tests.servers import running


def _index(bench: Bench, name: str, count: int, peer: str, *command: object) -> list[list[str]]:
    first = bench.agent("index")
    if first.result["files"] != count:
        raise SystemExit(f"index found {first.result['files']} of {count} files")
    theirs = min(execute(*command, keep_output=False).seconds for _ in range(2))
    again = min(bench.agent("index").seconds for _ in range(2))
    return [
        against(f"first `index`, {name}", first.seconds, peer, theirs, 0.5),
        against(f"`index` again, {name}", again, peer, theirs, 0.5),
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


def measure_start(bench: Bench) -> str:
    write_flights(bench.fresh() / "a.parquet", 100_000)
    bench.policy("month = 1")
    bench.agent("run")
    bench.policy(
        [{"selector": "where", "sql": "month = 1"}, {"selector": "coreset", "fraction": "max"}], target="late"
    )
    commands = {
        "--help": lambda: execute(COMMAND, "--help"),
        "validate": lambda: bench.agent("validate"),
        "status": lambda: bench.agent("status"),
    }
    medians = {name: sorted(command().seconds for _ in range(7))[3] for name, command in commands.items()}
    lines = [
        [f"`{name}`", f"{s:.2f}", f"0.5 s: {'met' if s <= 0.5 else '**missed**'}"]
        for name, s in medians.items()
    ]
    return page(
        "The median of seven, for a policy with a SQL rule and a selector. `validate` also checks column "
        "names against the data.",
        table(["Command", "Seconds", "Goal"], lines),
    )
