"""The policy's keys. Each attribute's docstring is its entry in the reference and the JSON Schema."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializeAsAny,
)

from retention_agent.policy.labels import StepLabel
from retention_agent.policy.mistakes import Mistake, PolicyKeyError, line_of
from retention_agent.policy.units import Duration, Names, Share, Size

Task = Literal["classification", "regression"]
Metric = Literal["accuracy", "balanced_accuracy", "f1_macro", "auc", "r2"]
StorageClass = Literal[
    "STANDARD", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "GLACIER_IR", "GLACIER", "DEEP_ARCHIVE"
]
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def _enough_memory(size: int) -> int:
    if size < 128_000_000:
        raise ValueError("should be at least 128MB")
    return size


def _bare_path(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


def measures(metric: Metric, task: Task) -> bool:
    return (metric == "r2") == (task == "regression")


def _bare_column(value: object) -> object:
    return {"column": value} if isinstance(value, str | int | float) else value


def _as_list(value: object) -> object:
    return () if value in (None, "") else value if isinstance(value, list | tuple) else [value]


Metrics = Annotated[tuple[Metric, ...], BeforeValidator(_as_list)]


def _random_split(value: object) -> object:
    if isinstance(value, str) and value != "random":
        raise ValueError("write `random`, `{time: COLUMN}` or `{group: COLUMN}`")
    return {} if value == "random" else value


class Section(BaseModel):
    """A mapping in a policy: frozen, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


def auto_step(has_target: bool) -> dict[str, str]:
    """The step that `forget: auto` stands for, as a policy would write it."""
    return {"selector": "balanced", "fraction": "max"} if has_target else {"selector": "duplicates"}


class Step(Section):
    """One entry of `forget`. Rules and selectors subclass it and add their options."""

    is_rule: ClassVar[bool] = False
    """True for `where`, `files` and `columns`. The guard reports a rule's effect but never refuses it."""

    selector: str
    """The method's name."""

    @property
    def repeatable(self) -> bool:
        """Whether it would take nothing more from its own survivors."""
        return self.is_rule

    @property
    def removes_duplicate_rows(self) -> bool:
        """Whether it compares rows across all files, and so runs on the files and not on a sample."""
        return False

    def needs_target(self) -> bool:
        return False

    def named_columns(self) -> tuple[str, ...]:
        """The columns that the step's options name, which must exist in the source."""
        return ()


class Place(Section):
    """A folder or an S3 prefix."""

    path: Annotated[str, Field(min_length=1)]
    """A folder, relative to the policy file, or `s3://bucket/prefix`."""
    endpoint_url: str | None = None
    """The S3 server, when it is not AWS. A tier or ledger without one uses the source's."""
    profile: str | None = None
    """The AWS profile that holds the keys. Keys never go in a policy."""
    region: str | None = None
    """The bucket's region."""

    @property
    def is_s3(self) -> bool:
        return self.path.startswith("s3://")


class CsvOptions(Section):
    """How to read delimited text. What is left out is worked out from each file."""

    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The character between fields."""
    encoding: str | None = None
    """The text encoding, such as `cp1252`."""
    header: bool | None = None
    """Whether a line names the columns. Without one they are `column0`, `column1` and so on."""
    skip_rows: Annotated[int, Field(ge=0)] | None = None
    """The number of title lines above the header."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for files in which `1,234` could be read both ways."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Day or month first, for files in which `01/02/2024` could be read both ways."""


class Source(Place):
    """The dataset to thin."""

    path: Annotated[str, Field(min_length=1)]
    """A folder, one file or `s3://bucket/prefix`; relative to the policy file."""
    include: Names = ()
    """Glob patterns of the files to look at. Default: all."""
    exclude: Names = ()
    """Glob patterns of the files to leave out."""
    min_age: Duration = timedelta(hours=1)
    """Younger files are left alone."""
    time: str | None = None
    """Age files by the newest value of this column or partition, not by modification time."""
    csv: CsvOptions = CsvOptions()
    """How to read delimited text."""
    old_versions: Literal["keep", "purge"] = "keep"
    """In a versioned bucket, whether to remove the versions that a rewrite supersedes."""
    price: Annotated[float, Field(ge=0)] | None = None
    """Dollars per GB-month, for the estimate of savings. Default: 0.08 for a folder, 0.023 on S3."""


class Tier(Place):
    """A place that holds what was forgotten."""

    storage_class: StorageClass | None = None
    """The S3 storage class of the parts."""
    after: Duration | None = None
    """The time from archival at which parts move here. Every tier but the first needs it."""
    price: Annotated[float, Field(ge=0)] | None = None
    """Dollars per GB-month, for the estimate of savings. Default: the storage class's list price, or
    0.015 for a folder."""
    request_price: Annotated[float, Field(ge=0)] | None = None
    """Dollars for writing 1,000 objects here. Default: the storage class's list price."""


class Protect(Section):
    """What is never forgotten, whatever the steps say."""

    rows: str | None = None
    """A SQL condition. A row for which it is true or NULL is kept."""
    columns: Names = ()
    """Columns that are never blanked or dropped."""
    files: Names = ()
    """Glob patterns of files that are never changed."""
    evaluation: bool = True
    """Selectors leave test and validation data whole: files, folders and partitions with such a name, and the
    rows that a split column marks. Rules still apply to them."""


class Split(Section):
    """How the reserve is chosen. With neither key, it is a random sample."""

    time: str | None = None
    """Reserve the rows that are newest by this column."""
    group: str | None = None
    """Keep the rows that share a value of this column on one side."""


class Target(Section):
    """A column that users predict, with a budget of its own. No target is an input for another."""

    column: str
    """Its name."""
    task: Task | None = None
    """Default: the policy's `task`, or else inferred from the values."""
    ignore: Names = ()
    """Columns that its models may not use as input, beside those of the policy's `ignore`."""
    metric: Metrics = ()
    """Default: `guard.metric`."""
    max_loss: Share | None = None
    """Default: `guard.max_loss`."""


class Guard(Section):
    """The accuracy budget."""

    max_loss: Share = 0.01
    """The largest loss of the metric, in total over all runs."""
    confidence: Annotated[Share, Field(ge=0.5, lt=1)] = 0.95
    """The confidence of the upper bound on the loss."""
    metric: Metrics = ()
    """One or several, which must all pass. Default: `accuracy` and `auc`, or `r2` for regression."""
    models: Annotated[Names, Field(min_length=1)] = ("gbm", "logistic")
    """`gbm`, `knn`, `logistic`, `forest` or a plug-in. All must pass."""
    split: Annotated[Split, BeforeValidator(_random_split)] = Split()
    """`random`, `{time: COLUMN}` or `{group: COLUMN}`."""
    enforce: bool = True
    """With `false`, the loss is measured and reported but refuses nothing."""


class Limits(Section):
    """Circuit breakers and resources."""

    max_fraction: Share | None = None
    """The largest share of the source's bytes that one run may take. Default: 0.5 of whatever the
    guard does not bound the loss of. When set, it applies to the whole plan."""
    max_bytes: Size | None = None
    """Take about this much in one run, oldest files first, and leave the rest for later runs."""
    memory: Annotated[Size, AfterValidator(_enough_memory)] = 2_000_000_000
    """The most memory that a run may use. Below 1GB the libraries' own share can take it past this."""
    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Files handled at once. Default: one for each core, as far as `memory` allows."""
    scheduler: str | None = None
    """The address of a Dask scheduler, such as `tcp://dask:8786`."""


class When(Section):
    """Run when the source's filesystem fills."""

    disk_above: Share
    """Start a run when the filesystem is fuller than this."""
    until: Share | None = None
    """Stop once it is down to this. Default: ten points below `disk_above`."""
    cooldown: Duration = timedelta(hours=1)
    """The least time between two such runs."""


class Policy(Section):
    """What to forget from one source, and where it goes."""

    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)]
    """The policy format."""
    name: Annotated[str, Field(pattern=r"^\w[\w .-]*$", max_length=100)]
    """Names the policy's folder in each tier. Keep it once the policy has run."""
    source: Annotated[Source, BeforeValidator(_bare_path)]
    """The dataset to thin."""
    target: Annotated[
        tuple[Annotated[Target, BeforeValidator(_bare_column)], ...], BeforeValidator(_as_list)
    ] = ()
    """The column that users predict, or a list of them. Without one, accuracy is not measured."""
    task: Task | None = None
    """Default: inferred from the target."""
    ignore: Names = ()
    """Columns that no model may use as input."""
    protect: Protect = Protect()
    """What is never forgotten."""
    forget: tuple[SerializeAsAny[Step], ...]
    """The steps, in order. `auto` is one `balanced` step at `max`, or `duplicates` without a target."""
    forgotten_columns: Literal["blank", "drop"] = "blank"
    """`blank` makes the values NULL and keeps the schema; `drop` removes the column."""
    guard: Guard = Guard()
    """The accuracy budget."""
    limits: Limits = Limits()
    """Circuit breakers and resources."""
    action: Literal["archive", "delete"] = "archive"
    """`delete` keeps no copy."""
    tiers: tuple[Annotated[Tier, BeforeValidator(_bare_path)], ...] = ()
    """Where forgotten data goes, warmest first."""
    delete_after: Duration | None = None
    """Delete archived data this long after its archival. Default: never."""
    ledger: Annotated[Place | None, BeforeValidator(_bare_path)] = None
    """Where the durable record lives. Default: the first tier."""
    schedule: Annotated[str, AfterValidator(lambda text: _CRON_WORDS.get(text, text))] | None = None
    """A cron expression for `serve`, or `@hourly`, `@daily`, `@weekly`, `@monthly`, `@yearly`."""
    timezone: str = "UTC"
    """The time zone of the schedule, such as `Europe/Paris`."""
    when: When | None = None
    """Also run when the source's filesystem fills."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Seeds every random choice."""

    _file: Path = PrivateAttr(default=Path("policy.yaml"))
    _text: str = PrivateAttr(default="")
    _lines: dict[str, int] = PrivateAttr(default_factory=dict)

    @property
    def file(self) -> Path:
        return self._file

    @property
    def text(self) -> str:
        """The YAML as its author wrote it."""
        return self._text

    def mistake(self, key: str, cause: str) -> Mistake:
        """A mistake at a dotted key such as `forget.0.sql`."""
        return Mistake(str(self._file), line_of(key, self._lines), key, cause)

    def error(self, key: str, cause: str) -> PolicyKeyError:
        """The error to raise about a dotted key. Its message starts with the file, the line and the key."""
        return PolicyKeyError(self.mistake(key, cause))

    def where(self, key: str) -> str:
        """`file:line: key`, to start a message about a dotted key."""
        return f"{self._file}:{line_of(key, self._lines)}: {key}"

    def written_in(self, file: Path, text: str, lines: dict[str, int]) -> "Policy":
        """This policy, knowing where it came from."""
        policy = self.model_copy()
        policy._file, policy._text, policy._lines = file, text, lines
        return policy

    @property
    def ledger_place(self) -> Place:
        return self.ledger or self.tiers[0]

    @property
    def deletes(self) -> bool:
        """Whether forgotten data is ever deleted, at once or when its archive expires."""
        return self.action == "delete" or self.delete_after is not None

    def max_loss_of(self, target: Target) -> float:
        return self.guard.max_loss if target.max_loss is None else target.max_loss

    def unfit_metrics(self, position: int, task: Task) -> list[tuple[str, Metric]]:
        """The metrics named for a target that don't measure its task, each with its dotted key.

        With several targets, each takes those of `guard.metric` that fit it, so none of these is unfit.
        """
        own = self.target[position].metric
        key = f"{self.target_key(position)}.metric" if own else "guard.metric"
        named = own or (self.guard.metric if len(self.target) == 1 else ())
        return [(key, metric) for metric in named if not measures(metric, task)]

    def target_key(self, position: int) -> str:
        """The dotted key of a target, for messages."""
        return f"target.{position}" if len(self.target) > 1 else "target"

    def label(self, step: int) -> str:
        """How plans and manifests name a step, such as `2:enn`."""
        return str(StepLabel(step + 1, self.forget[step].selector))
