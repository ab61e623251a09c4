"""How plans and manifests name a step, such as `2:enn`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StepLabel:
    number: int
    """The step's position in `forget`, from 1. It is 0 for what no step of a policy took."""
    selector: str

    @classmethod
    def parse(cls, label: str) -> "StepLabel":
        number, _, selector = label.partition(":")
        return cls(int(number), selector)

    def __str__(self) -> str:
        return f"{self.number}:{self.selector}"

    @property
    def is_duplicates(self) -> bool:
        """Whether the step took exact repeats. Of a past step, only the label is left to tell."""
        return self.selector == "duplicates"


ERASE = str(StepLabel(0, "erase"))
"""The label of the rows that `erase` took."""
RECOVERED = str(StepLabel(0, "recovered"))
"""The label of the rows of a part that a repair took in, whose own step is not known."""
