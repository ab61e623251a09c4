"""Owners who write while a file is swapped or deleted, and kills at every step."""

import fcntl
import itertools
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from retention_agent.datasets.local import staging_dir, swap
from retention_agent.stores.base import ChangedError, ExistsError
from retention_agent.stores.local import syscalls
from tests.stores.children import die, in_child, survives
from tests.stores.sites import RUN, Folder

OLD, NEW, HOURS = b"1\n2\n3\n", b"1\n", 7200
APPENDER = """
import os, random, sys, time
path, name, burst, stop = sys.argv[1:]
count = 0
while not os.path.exists(stop):
    with open(path, "ab", buffering=0) as file:
        for _ in range(int(burst)):
            file.write(b"%s %d\\n" % (name.encode(), count))
            count += 1
            time.sleep(0 if burst == "1" else 0.0005)
    time.sleep(random.choice([0.001, 0.004, 0.02, 0.06]))
print(count)
"""


@pytest.fixture(autouse=True)
def short_close_timeout(monkeypatch):
    monkeypatch.setattr(staging_dir, "CLOSE_TIMEOUT_S", 0.05)


@pytest.fixture
def like_nfs(monkeypatch):
    monkeypatch.setattr(syscalls, "renameat2", lambda *_: False)
    monkeypatch.setattr(syscalls, "take_lease", lambda _: False)


def append(path, line):
    with path.open("ab") as file:
        file.write(line)


def around(monkeypatch, module, name, before=lambda: None, after=lambda: None):
    """Let an owner act just before or after the next call."""
    real = getattr(module, name)

    def once(*arguments, **options):
        monkeypatch.setattr(module, name, real)
        before()
        result = real(*arguments, **options)
        after()
        return result

    monkeypatch.setattr(module, name, once)


def start_blocked(path, line):
    """Start a writer, and return once a lease holds it up."""

    def leased_here(file):
        with suppress(OSError):
            return (
                os.path.samestat(os.fstat(file), path.stat())
                and fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_RDLCK
            )

    (lease,) = filter(leased_here, map(int, os.listdir("/proc/self/fd")))
    (writer := threading.Thread(target=append, args=(path, line))).start()
    while not syscalls.writer_is_waiting(lease):
        time.sleep(0.001)
    return writer


@pytest.mark.parametrize("bursts", [[1], [20], [1, 1]], ids=["reopening", "holding", "two"])
@pytest.mark.parametrize("deleting", [False, True], ids=["swap", "delete"])
def test_live_appenders_lose_no_line(folder, tmp_path, monkeypatch, bursts, deleting):
    monkeypatch.setattr(staging_dir, "CLOSE_TIMEOUT_S", 10)
    monkeypatch.setattr(swap, "GRACE_S", 0.02)
    path, stop, dataset = folder.put("log", b""), tmp_path / "stop", folder.dataset()
    command = [sys.executable, "-S", "-c", APPENDER, path]
    writers = [
        subprocess.Popen([*command, f"w{n}", str(b), stop], stdout=subprocess.PIPE)
        for n, b in enumerate(bursts)
    ]
    archive, deadline = [], time.monotonic() + 60

    def forget():
        while len(archive) < 15 and time.monotonic() < deadline:
            if not (entry := dataset.stat("log")) or not entry.size:
                time.sleep(0.001)
                continue
            lines = path.read_bytes().splitlines(keepends=True)
            with suppress(ChangedError):
                if deleting:
                    dataset.delete(entry, RUN)
                else:
                    dataset.commit(folder.stage(dataset, "log", b"".join(lines[1::2]), entry))
                archive.append(lines if deleting else lines[::2])
            dataset.sweep(RUN)

    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(forget).result()
    finally:
        stop.touch()
        counts = [int(writer.communicate()[0]) for writer in writers]
    left = folder.contents()
    written = [b"w%d %d\n" % (n, line) for n, count in enumerate(counts) for line in range(count)]
    assert Counter(itertools.chain(*archive, left.pop("log", b"").splitlines(keepends=True))) == Counter(
        written
    )
    assert (len(archive), left) == (15, {})


def test_a_file_that_is_open_for_writing_is_left_alone(folder):
    path, dataset = folder.put("a", OLD), folder.dataset()
    staged = folder.stage(dataset, "a", NEW)
    with path.open("ab"):
        for act in (lambda: dataset.commit(staged), lambda: dataset.delete(staged.replaces, RUN)):
            with pytest.raises(ChangedError, match="open for writing"):
                act()
    with path.open("rb") as reader:
        dataset.commit(staged)
        assert reader.read() == OLD
    assert folder.contents() == {"a": NEW}


def test_writers_that_meet_both_inodes(folder, monkeypatch):
    monkeypatch.setattr(staging_dir, "CLOSE_TIMEOUT_S", 10)
    path, dataset, writers = folder.put("a", OLD), folder.dataset(), []
    staged = folder.stage(dataset, "a", NEW)
    before, after = (lambda line=line: writers.append(start_blocked(path, line)) for line in (b"x\n", b"y\n"))
    around(monkeypatch, syscalls, "renameat2", before, after)
    with pytest.raises(ChangedError):
        dataset.commit(staged)
    for writer in writers:
        writer.join()
    dataset.discard(staged)
    assert folder.contents() in ({"a": OLD + b"x\ny\n"}, {"a": OLD + b"y\nx\n"})


@pytest.mark.parametrize("deleting", [False, True])
def test_a_replacement_at_the_last_instant_wins(folder, monkeypatch, deleting):
    path, dataset = folder.put("a", OLD), folder.dataset()
    staged = folder.stage(dataset, "a", NEW)
    around(monkeypatch, swap, "_remove_checksum", after=lambda: folder.put("b", b"theirs").rename(path))
    with pytest.raises(ChangedError):
        dataset.delete(staged.replaces, RUN) if deleting else dataset.commit(staged)
    assert dataset.resolve(staged) is False
    dataset.sweep(RUN)
    assert folder.contents() == {"a": b"theirs"}


@pytest.mark.parametrize("deleting", [False, True])
def test_without_leases_only_idle_files_change(folder, like_nfs, deleting):
    def forget(key):
        dataset.delete(dataset.stat(key), RUN) if deleting else dataset.commit(
            folder.stage(dataset, key, NEW)
        )

    for key, age in {"busy": 3000, "quiet": HOURS, "woken": HOURS}.items():
        folder.put(key, OLD, age)
    dataset = folder.dataset()
    with pytest.raises(ChangedError, match="less than an hour"):
        forget("busy")
    forget("quiet")
    with (folder.root / "woken").open("ab") as sleeper:
        forget("woken")
        sleeper.write(b"late\n")
    dataset.sweep(RUN)
    changed = {"woken": OLD + b"late\n"} if deleting else {"quiet": NEW, "woken": NEW + b"late\n"}
    assert folder.contents() == {"busy": OLD} | changed


def test_without_an_exchange_nothing_is_overwritten(folder, monkeypatch):
    monkeypatch.setattr(syscalls, "renameat2", lambda *_: False)
    dataset = folder.dataset()
    first, second = (folder.stage(dataset, "a", content, {}) for content in (OLD, NEW))
    dataset.commit(first)
    with pytest.raises(ExistsError):
        dataset.commit(second)
    with pytest.raises(ChangedError, match="can't exchange"):
        dataset.commit(folder.stage(dataset, "a", NEW))
    dataset.sweep(RUN)
    assert folder.contents() == {"a": OLD}


@pytest.mark.parametrize("nfs", [False, True], ids=["leases", "nfs"])
@pytest.mark.parametrize("writer", [False, True], ids=["alone", "writer"])
@pytest.mark.parametrize("deleting", [False, True], ids=["swap", "delete"])
def test_a_kill_at_every_step(tmp_path_factory, request, nfs, writer, deleting):
    if nfs:
        request.getfixturevalue("like_nfs")
    outcomes = set()
    for steps in itertools.count():
        folder = Folder(tmp_path_factory.mktemp("kill"))
        path, crc, dataset = folder.put("a", OLD, HOURS), folder.put(".a.crc", b"crc"), folder.dataset()
        staged = folder.stage(dataset, "a", NEW)
        # Stands for a writer that is held up on the original when the agent dies.
        original = os.open(path, os.O_PATH)
        act = (dataset.delete, staged.replaces, RUN) if deleting else (dataset.commit, staged)
        finished = survives(lambda act=act: act[0](*act[1:]), steps)
        shown = path.read_bytes() if path.exists() else None
        assert shown in (OLD, None if deleting else NEW)
        assert shown == OLD or not crc.exists()
        late = b"late\n" if writer and os.fstat(original).st_nlink else b""
        if late:
            append(type(path)(f"/proc/self/fd/{original}"), late)
        os.close(original)
        assert dataset.resolve(staged) is (shown == NEW)
        dataset.sweep(RUN)
        crc.unlink(missing_ok=True)
        assert folder.contents() == ({"a": (shown or OLD) + late} if shown or late else {})
        outcomes.add(shown)
        if finished:
            break
    assert len(outcomes) == 2


def killed_after_the_exchange(folder, monkeypatch):
    """The dataset, the staged file, and the path that the original has now."""
    folder.put("a", OLD)
    dataset = folder.dataset()
    staged = folder.stage(dataset, "a", NEW)
    assert not in_child(
        lambda: (around(monkeypatch, syscalls, "renameat2", after=die), dataset.commit(staged))
    )
    return dataset, staged, folder.root / staged.handle["aside"] / staging_dir.CONTENT


def test_a_recovery_that_is_killed_adds_each_line_once(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(staging_dir, "APPEND_BYTES", 12)
    for steps in itertools.count():
        folder = Folder(tmp_path_factory.mktemp("kill"))
        dataset, staged, displaced = killed_after_the_exchange(folder, monkeypatch)
        append(displaced, b"first\nsecond\n")
        finished = survives(lambda dataset=dataset, staged=staged: dataset.resolve(staged), steps)
        append(folder.root / "a", b"other\n")
        assert dataset.resolve(staged) is True
        dataset.sweep(RUN)
        assert sorted(folder.contents()["a"].split()) == [b"1", b"first", b"other", b"second"]
        if finished:
            break


def test_after_a_kill_a_writer_that_stays_gets_its_file_back(folder, monkeypatch):
    dataset, staged, displaced = killed_after_the_exchange(folder, monkeypatch)
    with displaced.open("ab", buffering=0) as writer:
        writer.write(b"x\n")
        assert dataset.resolve(staged) is False
        dataset.sweep(RUN)
        writer.write(b"y\n")
    assert folder.contents() == {"a": OLD + b"x\ny\n"}


@pytest.mark.parametrize("both", [False, True])
def test_after_a_kill_a_rewrite_of_the_displaced_file_is_kept(folder, monkeypatch, both):
    dataset, staged, displaced = killed_after_the_exchange(folder, monkeypatch)
    displaced.write_bytes(b"another table\n")
    if both:
        append(folder.root / "a", b"x\n")
    assert dataset.resolve(staged) is (None if both else False)
    dataset.sweep(RUN)
    found = {key.partition("-")[0]: content for key, content in folder.contents().items()}
    assert found == (
        {"a": NEW + b"x\n", "a.displaced": b"another table\n"} if both else {"a": b"another table\n"}
    )
