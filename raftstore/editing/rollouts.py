"""The steps of a rollout, as people type and read them."""

import re
from collections.abc import Callable, Sequence

from raftstore.formats.conversion import is_percentage
from raftstore.model.api.canaries import CanaryItem, CanaryOptions
from raftstore.model.errors import Invalid


def parse_steps(text: str) -> tuple[float, ...]:
    """From text such as "1,10,50" or "1% 10% 50%"."""
    words = [word.removesuffix("%") for word in re.findall(r"[^\s,;%]+%?", text)]
    if not (words and all(is_percentage(f"{word}%") and 0.01 <= float(word) < 100 for word in words)):
        raise Invalid(
            "Each step must be a percentage of at least 0.01 and less than 100, as in 1,10,50. "
            "Everyone gets the new value after the last step."
        )
    steps = tuple(map(float, words))
    CanaryOptions(steps=steps, seconds=1).check()
    return steps


def show_steps(steps: Sequence[float]) -> str:
    return ", ".join(f"{step:g}" for step in steps)


def share(item: CanaryItem, show_number: Callable[[str], str] = str) -> str:
    """Such as "10% of visitors", or "10%, split by tenant"."""
    whom = " of visitors" if item.by == "id" else f", split by {item.by}"
    return f"{show_number(f'{item.percent:g}')}%{whom}"


def progress(item: CanaryItem, show_number: Callable[[str], str] = str) -> str:
    """Such as "10% of visitors (step 2 of 4)"."""
    step = f" (step {item.step} of {len(item.steps)})" if len(item.steps) > 1 else ""
    return share(item, show_number) + step
