"""A child of the service: takes one order on standard input, and answers on standard output."""

import os
import pickle
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from retention_agent import api
from retention_agent.errors import LockedError, RetentionError
from retention_agent.ledger.results import RunResult
from retention_agent.planner.validation import load_policy
from retention_agent.policy.model import Policy
from retention_agent.report.wording import plural, verdict
from retention_agent.runtime.process_tuning import keep_pandas_from_arrow, tune_process
from retention_agent.service.messages import Answer, DiskReading, Order, Outcome


def _read(file: Path) -> DiskReading:
    try:
        policy = load_policy(file)
        return DiskReading(file, None, policy.model_copy(update={"forget": ()}), pickle.dumps(policy))
    except RetentionError as error:
        return DiskReading(file, str(error))
    except Exception as error:
        # A faulty plug-in pauses only the policies that name it.
        return DiskReading(file, f"{file}: {type(error).__name__}: {error}")


def _index(policy: Policy, order: Order) -> Answer:
    started = time.time()
    return Answer(indexed_at=started, files=api.index(policy, state=order.state).files)


def _recover(policy: Policy, order: Order) -> Answer:
    with suppress(LockedError):
        if api.status(policy, state=order.state).unfinished_run:
            api.recover(policy, state=order.state)
    return Answer()


def _run(policy: Policy, order: Order) -> Answer:
    if order.max_bytes is not None:
        limits = policy.limits.model_copy(update={"max_bytes": order.max_bytes})
        policy = policy.model_copy(update={"limits": limits})
    answer = Answer(indexed_at=time.time())
    result = api.run(policy, state=order.state)
    if result.files_changed and not policy.source.is_s3:
        # Looking once more puts the run's own writes in the past, so that they trigger nothing.
        with suppress(RetentionError):
            answer = _index(policy, order)
    return replace(answer, exit_code=result.exit_code, outcome=_outcome(result))


def _outcome(result: RunResult) -> Outcome:
    from retention_agent.planner.file_plans import DEFERRED

    failed = [skip for skip in result.skipped if skip.failed]
    said = [verdict(result), result.reason or ""]
    if failed:
        said.append(f"{plural(len(failed), 'file')} failed, such as {failed[0].path}: {failed[0].reason}")
    unlisted = result.skipped_total > len(result.skipped)
    return Outcome(
        run=result.run,
        status=result.status,
        summary=" ".join(filter(None, said)),
        reclaimed=int(result.bytes.reclaimed),
        archived=int(result.bytes.archived),
        failed_files=len(failed),
        backlog=unlisted or any(skip.reason == DEFERRED for skip in result.skipped),
    )


def _page(policy: Policy, order: Order) -> Answer:
    from retention_agent.report.html import render_html

    return Answer(page=render_html(api.report(policy, state=order.state)))


def obey(order: Order) -> Answer:
    if order.task == "read":
        return Answer(readings=tuple(map(_read, order.files)))
    policy = pickle.loads(order.pickled)
    task = {"index": _index, "recover": _recover, "run": _run, "page": _page}[order.task]
    try:
        answer = task(policy, order)
    except (RetentionError, OSError) as error:
        answer = Answer(getattr(error, "exit_code", 1), str(error))
    with suppress(RetentionError, OSError):
        answer = replace(answer, status=api.status(policy, state=order.state))
    return answer


def _give_way(nice: int) -> None:
    """Threads inherit both priorities, so this comes before any is started."""
    import psutil

    os.nice(nice)
    if sys.platform == "linux":
        # Not the idle class: a disk that is never idle would never be relieved.
        psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)


def _die_with_the_service() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    # What a library prints must not mix with the answer.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    order = pickle.load(sys.stdin.buffer)
    if order.nice:
        _give_way(order.nice)
    threading.Thread(target=_die_with_the_service, daemon=True).start()
    tune_process()
    keep_pandas_from_arrow()
    with answers:
        pickle.dump(obey(order), answers)


if __name__ == "__main__":
    main()
