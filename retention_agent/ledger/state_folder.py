"""The state folder: a cache of catalogs and plans, one sub-folder for each policy."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from retention_agent.errors import RetentionError, UsageError
from retention_agent.ledger.codec import decode, encode
from retention_agent.ledger.content import short_digest
from retention_agent.ledger.places import same_place
from retention_agent.ledger.plan import Plan
from retention_agent.ledger.results import MAX_SKIPS_LISTED, Problem, RunResult
from retention_agent.policy.model import Policy

_PLANS_KEPT = 10


def state_root(given: Path | str | None = None) -> Path:
    from_systemd = os.environ.get("STATE_DIRECTORY", "").split(":")[0]
    if chosen := given or os.environ.get("RETENTION_AGENT_STATE") or from_systemd:
        return Path(os.path.abspath(chosen))
    from platformdirs import user_state_path

    return user_state_path("retention-agent")


def _read_about(path: Path) -> dict[str, str]:
    try:
        about: dict[str, str] = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return about


def known_policies(root: Path) -> list[Path]:
    """The policy files that have been used with this state folder."""
    files = {_read_about(note).get("policy", "") for note in root.glob("*/about.json")}
    return sorted(path for path in map(Path, files) if path.is_file())


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that readers see the old content or the new. A cache needs no fsync."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    with os.fdopen(handle, "wb") as stream:
        stream.write(data)
    os.replace(name, path)


def _process_exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


class StateFolder:
    def __init__(self, policy: Policy, root: Path | str | None = None) -> None:
        self.root = state_root(root)
        self._policy = policy
        places = short_digest(policy.source.path, policy.ledger_place.path)
        self.path = self.root / f"{policy.name}-{places[:8]}"
        self.catalog = self.path / "catalog.duckdb"

    def new_scratch(self) -> Path:
        """Make a folder for this command's temporary files, and delete those of dead ones: they hold rows."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in self.path.glob("scratch-*-*"):
                if not _process_exists(int(folder.name.split("-")[1])):
                    shutil.rmtree(folder, ignore_errors=True)
            return Path(tempfile.mkdtemp(dir=self.path, prefix=f"scratch-{os.getpid()}-"))
        except OSError as error:
            raise RetentionError(
                f"can't write to the state folder {self.root}: {error.strerror}; choose one with --state"
            ) from None

    def set_note(self, **facts: object) -> None:
        about = _read_about(self.path / "about.json")
        new = about | {key: str(value) for key, value in facts.items()}
        new["policy"] = os.path.abspath(self._policy.file)
        if new != about:
            with suppress(OSError):
                write_atomically(self.path / "about.json", json.dumps(new).encode())

    def note(self, fact: str) -> str | None:
        return _read_about(self.path / "about.json").get(fact)

    def used_ledgers(self) -> dict[Path, str | None]:
        """The sub-folders that have seen a ledger of this name and source, each with the ledger's place.

        Release 1 noted neither source nor place, so its sub-folders are known by the policy's file.
        """
        policy, found = self._policy, {}
        for note in self.root.glob(f"{policy.name}-????????/about.json"):
            about = _read_about(note)
            seen, now = about.get("source"), policy.source.path
            if seen is None:
                seen, now = about.get("policy", ""), os.path.abspath(policy.file)
            if int(about.get("ledger", 0)) and same_place(seen, now):
                found[note.parent] = about.get("place")
        return found

    def forget_ledgers(self) -> None:
        """Drop every trace that this name and source have had a ledger."""
        for folder in {self.path, *self.used_ledgers()}:
            (folder / "about.json").unlink(missing_ok=True)

    def save_result(self, result: RunResult) -> None:
        with suppress(OSError):
            write_atomically(self.path / "last-run.json", encode(result))

    def last_result(self) -> RunResult | None:
        with suppress(FileNotFoundError, ValueError):
            return decode(RunResult, (self.path / "last-run.json").read_bytes())
        return None

    def last_result_time(self) -> datetime:
        return datetime.fromtimestamp((self.path / "last-run.json").stat().st_mtime, UTC)

    def recent_results(self) -> list[RunResult]:
        """The results of the saved plans and of the last run, oldest first."""
        found, plans = [], list(self.path.glob("plans/*.json"))
        for path in sorted([*plans, *self.path.glob("last-run.json")], key=os.path.getmtime):
            with suppress(FileNotFoundError, ValueError):
                data = path.read_bytes()
                found.append(decode(Plan, data).result if path in plans else decode(RunResult, data))
        return found

    def save_plan(self, plan: Plan) -> None:
        folder = self.path / "plans"
        folder.mkdir(exist_ok=True)
        write_atomically(folder / f"{plan.id}.json", encode(plan))
        self.set_note(plan=plan.id)
        for old in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_PLANS_KEPT]:
            old.unlink(missing_ok=True)

    def retire_plans(self) -> None:
        """Reduce the saved plans, which are stale, to their results. Their layouts may name deleted keys."""
        for path in self.path.glob("plans/*.json"):
            with suppress(OSError, ValueError):
                plan, times = decode(Plan, path.read_bytes()), path.stat()
                write_atomically(path, encode(replace(plan, files=(), baseline=None)))
                os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    def forget_results(self) -> None:
        for path in (*self.path.glob("plans/*.json"), self.path / "last-run.json"):
            path.unlink(missing_ok=True)

    def save_problems(self, problems: tuple[Problem, ...]) -> None:
        """Store what `verify` found, for `status` to show."""
        self.set_note(problems=json.dumps([vars(problem) for problem in problems[:MAX_SKIPS_LISTED]]))

    def known_problems(self) -> list[Problem]:
        return [Problem(**fields) for fields in json.loads(self.note("problems") or "[]")]

    def load_plan(self, plan_id: str | None = None) -> Plan:
        saved = {path.stem: path for path in self.path.glob("plans/*.json")}
        path = saved.get(plan_id or self.note("plan") or "")
        if path is None:
            raise UsageError(f"no saved plan {plan_id or 'for this policy'} in {self.root}; run `plan` first")
        try:
            return decode(Plan, path.read_bytes())
        except ValueError:
            raise UsageError(f"the saved plan {path} can't be read; run `plan` again") from None
