"""The visitors whom one kind of harm has reached, and how strongly their sides point to the new value."""

from collections.abc import Sequence

from msgspec import Struct

from raftstore.model.canary_statistics import (
    DOUBT_AT,
    evidence,
    evidence_of_steps,
    gets_new_value,
    has_doubtful_excess,
)
from raftstore.model.facts import Fact, fact
from raftstore.model.limits import MAX_REMEMBERED_VISITORS


class AffectedInStep(Struct):
    """Each pair is the old side and the new one."""

    # Those who were not affected in any earlier step.
    first: list[int]
    counted: list[int]
    # With those who were left out of the sample.
    estimated: list[int]


class Affected(Struct):
    """Once there are too many to remember, only those whose numbers are multiples of `sampling` count.

    That is independent of their side. Unlike a limit on their count, it also leaves room for late harm.
    """

    percents: Sequence[float]
    steps: list[AffectedInStep]
    # Each visitor, with a bit for each step in which they were counted.
    seen: dict[int, int] = {}
    sampling: int = 1

    @classmethod
    def nobody(cls, percents: Sequence[float]) -> "Affected":
        return cls(percents, [AffectedInStep([0, 0], [0, 0], [0, 0]) for _ in percents])

    def add(self, visitor: int, step: int) -> bool:
        """Says whether that is news of a visitor with the new value."""
        earlier, bit = self.seen.get(visitor, 0), 1 << step - 1
        if visitor % self.sampling or earlier & bit:
            return False
        counts, is_new = self.steps[step - 1], gets_new_value(visitor, self.percents[step - 1])
        counts.first[is_new] += not earlier
        counts.counted[is_new] += 1
        counts.estimated[is_new] += self.sampling
        self.seen[visitor] = earlier | bit
        while len(self.seen) > MAX_REMEMBERED_VISITORS:
            self.sampling *= 2
            self.seen = {each: bits for each, bits in self.seen.items() if each % self.sampling == 0}
        return is_new

    def is_in_doubt(self) -> bool:
        """For the end of the last step."""
        return self.weigh()[0] >= DOUBT_AT or has_doubtful_excess(
            (visitor, [percent for place, percent in enumerate(self.percents) if steps >> place & 1])
            for visitor, steps in self.seen.items()
        )

    def weigh(self) -> tuple[float, Fact]:
        """The evidence against the new value, and the counts behind it.

        One test counts each visitor once, in the step that first affected them, and combines the steps'
        evidence. Each step is also tested alone, because harmless early steps would outweigh late harm, and
        may have used up all the visitors. These tests share the chance of an error: half goes to the first.
        """
        steps = list(zip(self.steps, self.percents, strict=True))
        alone, (old, new), percent = max(
            (evidence(each.counted[1], each.counted[0], percent), each.counted, percent)
            for each, percent in steps
        )
        shares = fact("canary.failed_visitors", new=new, total=new + old, percent=percent)
        if len(steps) == 1:
            return alone, shares
        together = evidence_of_steps([(each.first[1], each.first[0], percent) for each, percent in steps])
        if together > alone:
            new = sum(each.first[1] for each in self.steps)
            total = sum(sum(each.first) for each in self.steps)
            expected = sum(sum(each.first) * percent / 100 for each, percent in steps)
            shares = fact("canary.visitors_of_steps", new=new, total=total, expected=expected)
        return max(together, alone / len(steps)) / 2, shares
