"""A worker process: reads one request from standard input, and writes the response to standard output."""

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
from retention_agent.runtime.process_tuning import hide_pandas_from_arrow
from retention_agent.service.messages import PolicyFile, RunOutcome, WorkerRequest, WorkerResponse


def _load_policy_file(file: Path) -> PolicyFile:
    try:
        policy = load_policy(file)
        return PolicyFile(file, None, policy.model_copy(update={"forget": ()}), pickle.dumps(policy))
    except RetentionError as error:
        return PolicyFile(file, str(error))
    except Exception as error:
        # A faulty plug-in pauses only the policies that name it.
        return PolicyFile(file, f"{file}: {type(error).__name__}: {error}")


def _index(policy: Policy, request: WorkerRequest) -> WorkerResponse:
    started = time.time()
    return WorkerResponse(indexed_at=started, file_count=api.index(policy, state=request.state).files)


def _recover(policy: Policy, request: WorkerRequest) -> WorkerResponse:
    with suppress(LockedError):
        if api.status(policy, state=request.state).unfinished_run:
            api.recover(policy, state=request.state)
    return WorkerResponse()


def _run(policy: Policy, request: WorkerRequest) -> WorkerResponse:
    if request.max_bytes is not None:
        limits = policy.limits.model_copy(update={"max_bytes": request.max_bytes})
        policy = policy.model_copy(update={"limits": limits})
    response = WorkerResponse(indexed_at=time.time())
    result = api.run(policy, state=request.state)
    if result.files_changed and not policy.source.is_s3:
        # Index again, so that the run's own writes are older than the catalog and trigger no indexing.
        with suppress(RetentionError):
            response = _index(policy, request)
    return replace(response, exit_code=result.exit_code, outcome=_summarize(result))


def _summarize(result: RunResult) -> RunOutcome:
    from retention_agent.ledger.results import DeferredSkip

    failed = [skip for skip in result.skipped if skip.failed]
    sentences = [verdict(result), result.reason or ""]
    if failed:
        sentences.append(
            f"{plural(len(failed), 'file')} failed, such as {failed[0].path}: {failed[0].reason}"
        )
    unlisted = result.skipped_total > len(result.skipped)
    return RunOutcome(
        run=result.run,
        status=result.status,
        summary=" ".join(filter(None, sentences)),
        reclaimed=int(result.bytes.reclaimed),
        archived=int(result.bytes.archived),
        failed_files=len(failed),
        backlog=unlisted or any(isinstance(skip, DeferredSkip) for skip in result.skipped),
    )


def _render_report(policy: Policy, request: WorkerRequest) -> WorkerResponse:
    from retention_agent.report.html import render_html

    return WorkerResponse(html=render_html(api.report(policy, state=request.state)))


def handle_request(request: WorkerRequest) -> WorkerResponse:
    """Carry out the task, and add the policy's current status to the response where it can be read."""
    if request.task == "read":
        return WorkerResponse(policy_files=tuple(map(_load_policy_file, request.files)))
    policy = pickle.loads(request.pickled_policy)
    handler = {"index": _index, "recover": _recover, "run": _run, "report": _render_report}[request.task]
    try:
        response = handler(policy, request)
    except (RetentionError, OSError) as error:
        response = WorkerResponse(getattr(error, "exit_code", 1), str(error))
    with suppress(RetentionError, OSError):
        response = replace(response, status=api.status(policy, state=request.state))
    return response


def _lower_priority(nice: int) -> None:
    """Lower the CPU and I/O priorities. Call it before any thread starts, as threads inherit them."""
    import psutil

    os.nice(nice)
    if sys.platform == "linux":
        # Not the idle class: a disk that is never idle would never get its run.
        psutil.Process().ionice(psutil.IOPRIO_CLASS_BE, 7)


def _exit_when_stdin_closes() -> None:
    """Block until the service dies, which closes standard input, and then end this process."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    # What a library prints must not mix with the response.
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    request = pickle.load(sys.stdin.buffer)
    if request.nice:
        _lower_priority(request.nice)
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    hide_pandas_from_arrow()
    with responses:
        pickle.dump(handle_request(request), responses)


if __name__ == "__main__":
    main()
