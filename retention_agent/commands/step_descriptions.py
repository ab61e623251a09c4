"""A step of a policy, past or present, in plain words."""

import inspect
import json
from dataclasses import dataclass
from pathlib import Path

from retention_agent.planner.validation import step_class
from retention_agent.policy.document import read_document
from retention_agent.policy.labels import ERASE, StepLabel
from retention_agent.policy.model import Step, auto_step
from retention_agent.selectors.base import Selector


@dataclass(frozen=True)
class StepDescription:
    step: str
    why: str
    options: tuple[tuple[str, str], ...] = ()
    """As the policy's author wrote them."""


def _first_paragraph(step: type[Step]) -> str:
    return " ".join(inspect.cleandoc(step.__doc__ or "").partition("\n\n")[0].split())


def parse_steps(text: str, scratch: Path) -> list[object]:
    """The entries of `forget` in a policy's text. Not validated: an old policy may be invalid now."""
    file = scratch / "policy.yaml"
    file.write_text(text, encoding="utf-8")
    steps = read_document(file).values["forget"]
    return steps if isinstance(steps, list) else [{"forget": steps}]


def describe_step(label: str, steps: list[object]) -> StepDescription:
    parsed = StepLabel.parse(label)
    if parsed.number == 0:
        return StepDescription(
            label, "`erase` removed them." if label == ERASE else "`repair` found them in the archive."
        )
    entry = steps[parsed.number - 1] if steps else None
    options = {key: v for key, v in entry.items() if key != "selector"} if isinstance(entry, dict) else {}
    fair, default_fraction = False, None
    try:
        step = step_class(parsed.selector)
    except ValueError:
        why = "A plug-in that is not installed here."
    else:
        why = _first_paragraph(step) + (
            " It is a rule, so the guard does not limit it." if step.is_rule else ""
        )
        if issubclass(step, Selector):
            fair, default_fraction = step.equal_chance, step.model_fields["fraction"].default
        if fair:
            why += " Any row had the same chance to stay, so these are worth no less than the rest."
    effective = auto_step(has_target=not parsed.is_duplicates) if options.get("forget") else options
    if effective.get("fraction", default_fraction) == "max":
        why += " The guard chose how much: the most that `guard.max_loss` allowed."
    elif "fraction" in options:
        why += (
            f" The share was set by `fraction`{'' if fair else ', and those ranked least useful went first'}."
        )
    as_text = (
        (k, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for k, v in options.items()
    )
    return StepDescription(label, why, tuple(as_text))
