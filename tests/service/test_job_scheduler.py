"""Schedules across clock changes, and how jobs are queued."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from apscheduler.events import EVENT_JOB_MAX_INSTANCES

from retention_agent.service import job_scheduler
from retention_agent.service.job_scheduler import JobScheduler, PeriodicTrigger, ScheduleTrigger
from tests.service.served import make_policy, until

HOURLY = PeriodicTrigger(timedelta(hours=1))


def times(schedule, start, count, timezone="Europe/Paris"):
    trigger, found = ScheduleTrigger(make_policy(schedule=schedule, timezone=timezone)), [None]
    for _ in range(count):
        found.append(trigger.get_next_fire_time(found[-1], found[-1] or datetime.fromisoformat(f"{start}Z")))
    return [f"{time:%a %d %H:%M}" for time in found[1:]]


def test_weekday_0_and_7_are_sunday():
    assert times("0 3 * * 0", "2027-01-04T00:00", 1) == times("0 3 * * 7", "2027-01-04T00:00", 1)
    assert times("0 3 * * 0", "2027-01-04T00:00", 1) == ["Sun 10 02:00"]


def test_a_clock_change_fires_once_at_a_time_that_exists():
    assert times("30 2 * * *", "2027-03-27T00:00", 3) == ["Sat 27 01:30", "Sun 28 01:00", "Mon 29 00:30"]
    assert times("30 2 * * *", "2027-10-30T00:00", 3) == ["Sat 30 00:30", "Sun 31 00:30", "Mon 01 01:30"]
    assert times("30 * * * *", "2027-10-31T00:00", 3) == ["Sun 31 00:30", "Sun 31 01:30", "Sun 31 02:30"]


@pytest.mark.parametrize("now", ["00:31", "01:00", "01:10", "01:31"])
def test_a_run_during_the_repeated_hour_does_not_bring_its_time_back(now):
    assert times("30 2 * * *", f"2027-10-31T{now}", 1) == ["Mon 01 01:30"]


def test_missed_times_make_one_run():
    now = datetime(2027, 5, 1, 12, tzinfo=UTC)
    following = ScheduleTrigger(make_policy(schedule="0 * * * *")).get_next_fire_time(
        now - timedelta(days=90), now
    )
    assert following == now + timedelta(hours=1)


@pytest.fixture
def lock():
    return threading.Lock()


@pytest.fixture
def jobs(lock):
    scheduler = JobScheduler("p", lock)
    scheduler.start()
    yield scheduler
    if scheduler.running:
        scheduler.stop()


def drain(jobs):
    """Wait for all the jobs that are due now."""
    done = threading.Event()
    jobs.run_once(done.set)
    assert done.wait(60)


def test_times_that_come_during_a_job_queue_it_once(jobs):
    calls, dropped, release = [], [], threading.Event()
    jobs.add_listener(dropped.append, EVENT_JOB_MAX_INSTANCES)

    def slow():
        calls.append(1)
        release.wait(60)

    jobs.repeat(slow, PeriodicTrigger(timedelta(milliseconds=10)))
    until(lambda: len(dropped) > 3, "several more times")
    jobs.remove_job("slow")
    assert calls == [1]
    release.set()
    drain(jobs)
    assert calls == [1, 1]


def test_a_job_that_is_years_late_runs_once(jobs):
    calls = []
    jobs.repeat(lambda: calls.append(1), HOURLY, datetime(1970, 1, 2, tzinfo=UTC))
    drain(jobs)
    assert calls == [1]


def test_run_all_now_brings_jobs_forward_and_keeps_them_repeating(jobs):
    calls = []
    jobs.repeat(lambda: calls.append(1), HOURLY, datetime.now(UTC) + timedelta(days=365))
    jobs.run_all_now()
    drain(jobs)
    assert calls == [1]
    assert jobs.get_job("<lambda>").next_run_time <= datetime.now(UTC) + HOURLY.period


def test_a_job_that_raises_is_tried_again(jobs, monkeypatch):
    monkeypatch.setattr(job_scheduler, "_ERROR_RETRY_DELAY", timedelta(0))
    divisors, results = [1, 0], []
    jobs.run_once(lambda: results.append(1 / divisors.pop()))
    until(lambda: results, "the second try")


def test_a_job_waits_for_the_lock_and_a_stop_cancels_it(jobs, lock):
    calls, successor = [], JobScheduler("p", lock)
    with lock:
        jobs.run_once(lambda: calls.append("old"))
        until(lambda: not jobs.get_jobs(), "the job to come due")
        jobs.stop()
        successor.run_once(lambda: calls.append("new"))
        successor.start()
        until(lambda: not successor.get_jobs(), "the job to come due")
        assert calls == []
    drain(successor)
    successor.stop()
    assert calls == ["new"] and not jobs.has_crashed()
