"""Runs a command in a child process that is killed, or meets an error, at a chosen durable step.

A durable step is a sync, rename, link or removal outside the state folder, or a write to S3. The
product has no hook for this: the child wraps the system calls.
"""

import itertools
import multiprocessing
import os
import signal
import sys
import threading

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "boto3",
        "pandas",
        "tests.killing",
        *(f"retention_agent.{name}" for name in ("cli.main", "api", "planner.planning", "engine.apply")),
        *(f"retention_agent.{name}" for name in ("engine.export", "report.terminal", "stores.s3.store")),
        "retention_agent.datasets.s3.dataset",
        *(f"retention_agent.formats.{name}" for name in ("parquet.format", "text.delimited")),
    ]
)
KILLED = -signal.SIGKILL
NOT_REACHED = 99
_S3_WRITES = ("Put", "Delete", "Copy", "Complete", "Create", "Upload", "Abort")


def _child(arguments, environment, step, error, lasting, after_seconds):
    from botocore.client import BaseClient

    from retention_agent.cli.main import cli
    from retention_agent.stores.local import syscalls

    os.environ.update(environment)
    state, steps, struck = arguments[-1], itertools.count(1), []

    def durable_step():
        number = next(steps)
        if number == step or (lasting and number > step):
            struck.append(number)
            if error is None:
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(error, os.strerror(error))

    def wrap(owner, name, counts):
        original = getattr(owner, name)

        def wrapped(*given, **options):
            if counts(*given, **options):
                durable_step()
            return original(*given, **options)

        setattr(owner, name, wrapped)

    def outside_state(path, *_, dir_fd=None, **__):
        where = (
            path
            if dir_fd is None and not isinstance(path, int)
            else os.readlink(f"/proc/self/fd/{dir_fd or path}")
        )
        return not str(where).startswith(state)

    for name in ("fsync", "rename", "replace", "link") + (() if lasting else ("unlink",)):
        wrap(os, name, outside_state)
    wrap(syscalls, "renameat2", lambda *_: True)
    wrap(BaseClient, "_make_api_call", lambda _, operation, __: operation.startswith(_S3_WRITES))
    if after_seconds is not None:
        threading.Timer(after_seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
    with open(os.devnull, "w") as sys.stdout, open(f"{state}.stderr", "w") as sys.stderr:
        try:
            cli(arguments)
        except SystemExit as leaving:
            code = leaving.code
        except BaseException as crash:
            sys.excepthook(type(crash), crash, crash.__traceback__)
            code = 70
    os._exit(NOT_REACHED if step and not struck and code == 0 else code)


def interrupt(site, command, *more, step=0, error=None, lasting=False, after_seconds=None):
    """The exit code: `KILLED`, or `NOT_REACHED` if the command succeeded in fewer steps.

    With `error`, the step fails with that errno instead, and with `lasting` so does every later write.
    """
    settings = (site.arguments(command, *more), dict(os.environ), step, error, lasting, after_seconds)
    child = _context.Process(target=_child, args=settings)
    child.start()
    child.join(120)
    if child.exitcode is None:
        child.kill()
        raise TimeoutError(f"{command} hung at step {step}")
    return child.exitcode
