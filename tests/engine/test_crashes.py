"""A kill or a failing disk at every durable step."""

import errno
import itertools
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.engine.scenes import Scene
from tests.killing import KILLED, NOT_REACHED, interrupt
from tests.site import Prefix, Site

OPERATIONS = ["apply", "restore", "expire"]


def every_step(new_site, operation, faults=({},)):
    codes = []
    for step in itertools.count(1):
        scene = Scene(new_site(step), operation, turn=step)
        code = interrupt(scene.site, scene.command, step=step, **faults[step % len(faults)])
        assert "Traceback" not in (said := Path(f"{scene.site.state}.stderr").read_text()), said
        scene.check_readers()
        if step % 3 == 0:
            scene.site.lose_state()
        scene.check_recovery(finish_first=step % 2)
        if code == NOT_REACHED:
            break
        codes.append(code)
    return codes


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.slow
def test_a_kill_at_every_step_on_disk(tmp_path, operation):
    codes = every_step(lambda step: Site(tmp_path / str(step)), operation)
    assert set(codes) == {KILLED} and len(codes) > 10


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.slow
def test_a_kill_at_every_step_on_s3(tmp_path, s3, operation):
    bucket = s3.bucket()

    def new_site(step):
        return Site(
            tmp_path / str(step), Prefix(s3, f"{step}/hot", bucket), Prefix(s3, f"{step}/cold", bucket)
        )

    codes = every_step(new_site, operation)
    assert set(codes) == {KILLED} and len(codes) > 4


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.slow
def test_a_full_disk_or_a_permission_error_at_every_step(tmp_path, operation):
    faults = {"error": errno.ENOSPC, "lasting": True}, {"error": errno.EACCES}
    codes = every_step(lambda step: Site(tmp_path / str(step)), operation, faults)
    assert set(codes) <= {0, 1, 4} and codes.count(1) > 3


@pytest.mark.slow
def test_many_files_go_through_worker_processes_that_die_with_the_run(site):
    site.policy("id % 2 = 0", limits={"workers": 2, "max_fraction": 1})
    for i in range(400):
        site.hot.write(f"{i}.csv", b"id\n%d\n%d\n" % (2 * i, 2 * i + 1))
    originals = site.hot.snapshot()
    with subprocess.Popen(
        [sys.executable, "-m", "retention_agent", *site.arguments("run")], stdout=subprocess.PIPE
    ) as run:
        while not site.cold.parts() and run.poll() is None:
            time.sleep(0.2)
        run.kill()
        # The workers hold the pipe open for as long as they live.
        run.communicate(timeout=30)
    assert run.returncode == KILLED
    assert site("run")["rows"]["after"] == 400
    site("restore")
    assert (site.hot.snapshot(), site.cold.parts()) == (originals, [])


@pytest.mark.parametrize("name", ["a.csv", "a.log"])
@pytest.mark.slow
def test_recovery_does_not_take_an_identical_file_for_the_one_that_was_removed(tmp_path, name):
    for step in itertools.count(1):
        site = Site(tmp_path / str(step)).policy([{"selector": "files", "include": "old/*"}])
        for folder in ("old", "new"):
            site.hot.write(f"{folder}/{name}", b"id\n1\n")
        originals, code = site.hot.snapshot(), interrupt(site, "run", step=step)
        site("run")
        site("restore")
        assert (site.hot.snapshot(), site.cold.parts()) == (originals, [])
        if code == NOT_REACHED:
            break
