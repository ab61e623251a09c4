"""Runs code in a forked child: to kill it between two system calls, or to give up root."""

import os
import signal
import traceback

from retention_agent.stores.local import syscalls

STEPS = [(os, name) for name in ("fsync", "rename", "link", "unlink", "mkdir", "rmdir", "write")]
STEPS.append((syscalls, "renameat2"))
NOBODY = 65534


def in_child(work):
    """Whether the work ran to its end. An exception in it fails the test."""
    if (pid := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code == 0


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def survives(work, steps):
    """Kill the work just before it changes the disk for the time after `steps`."""
    left = [steps]

    def counted(call):
        def step(*arguments, **options):
            if left[0] == 0:
                die()
            left[0] -= 1
            return call(*arguments, **options)

        return step

    def doomed():
        for module, name in STEPS:
            setattr(module, name, counted(getattr(module, name)))
        work()

    return in_child(doomed)


def unprivileged(work, folder):
    """Root passes every permission check. The folder becomes `/`, as its parents are root's alone."""

    def dropped():
        os.chroot(folder)
        os.chdir("/")
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        work()

    assert in_child(dropped)
