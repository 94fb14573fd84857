"""The four policies of Mamadou Wane's "When event exemplars miss later failures" (sections 2.3, 4.1, 9).

None of them reads a result, so their queues can be frozen before anything is checked.
"""

from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b

import numpy as np

from gapwatch.arrays import Bools, Ints, Words
from gapwatch.errors import InputError
from gapwatch.events.exemplars import onset_exemplars
from gapwatch.selection.pool import Pool, Queue, Stratum
from gapwatch.slices import STAGES

POLICIES = ("event", "follow-up", "static", "random")
PRIORITY, FOLLOW_UP, AUDIT, RANDOM = "priority", "follow-up", "audit", "random"


def queue(pool: Pool, policy: str, budget: int, seed: int, pattern: str | None) -> Queue:
    """`budget` distinct rows, or every row of a run that has fewer."""
    return Policies(pool, pattern).queue(policy, budget, seed)


def priority_slots(budget: int) -> int:
    """
    >>> [priority_slots(budget) for budget in (1, 4, 10, 128)]
    [1, 3, 8, 96]
    """
    return budget - budget // 4


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()


@dataclass(frozen=True)
class Policies:
    """What the queues of one run share, whatever their seed."""

    pool: Pool
    pattern: str | None = None

    def queue(self, policy: str, budget: int, seed: int) -> Queue:
        if budget < 1:
            raise InputError(f"The budget is {budget}, so nothing could be checked. Give 1 or more.")
        match policy:
            case "event":
                return self._with_audit(np.array(list(self.owners), np.int64), budget, seed)
            case "follow-up":
                return self._followed_up(self.queue("event", budget, seed), seed)
            case "static":
                chosen = self._with_audit(self.matches, budget, seed)
                sample = [row for row, slot in chosen.slots.items() if slot == PRIORITY]
                matches = [Stratum(self._mask(self.matches), sample)] if sample else []
                return Queue(chosen.slots, matches + chosen.strata)
            case "random":
                rows, strata = self._balanced(np.ones(len(self.pool.steps), np.bool_), budget, seed)
                return Queue(dict.fromkeys(rows, RANDOM), strata)
        raise InputError(f"The case study has no policy {policy!r}. Name one of {', '.join(POLICIES)}.")

    @cached_property
    def rising(self) -> list[int]:
        """The members that nominate exemplars, in order of rank."""
        return (self.pool.members["direction"] == "rise").arg_true().to_list()

    def window(self, member: int) -> Ints:
        """The member's carriers from its onset to its alert, both included."""
        onset, alert = (self.pool.members[name][member] for name in ("onset_step", "alert_step"))
        start, stop = np.searchsorted(self.pool.steps, [onset, alert + 1])
        return np.asarray(start + np.flatnonzero(self.pool.carriers(member)[start:stop]))

    @cached_property
    def nominations(self) -> list[tuple[int, int]]:
        """Every (member, exemplar row), in priority order. Several members may nominate one row."""
        place = self.pool.history.rows["id"].rank("ordinal").to_numpy()
        found: list[tuple[int, int]] = []
        for member in self.rising:
            rows = self.window(member)
            rows = rows[np.lexsort((place[rows], self.pool.steps[rows]))]
            found += [(member, row) for _, row in onset_exemplars(rows, self.pool.history)]
        return found

    @cached_property
    def owners(self) -> dict[int, int]:
        """The distinct exemplars in priority order, each with the first member to nominate it."""
        owners: dict[int, int] = {}
        for member, row in self.nominations:
            owners.setdefault(row, member)
        return owners

    @cached_property
    def matches(self) -> Ints:
        """The static policy's candidates, in priority order."""
        if not self.pattern:
            raise InputError("The static policy needs a rule. Give a regular expression with --pattern.")
        # As in the study, every schedule has the same priority cases.
        return self._shuffled(np.flatnonzero(self.pool.matching(self.pattern)), "static")

    @cached_property
    def _identities(self) -> Words:
        return np.frombuffer(b"".join(map(_digest, self.pool.ids)), "<u8")

    def _shuffled(self, rows: Ints, key: str) -> Ints:
        """The rows in the order of a hash of the key and their identities, and of nothing else."""
        mixed = self._identities[rows] ^ np.frombuffer(_digest(key), "<u8")
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return rows[np.argsort(mixed)]

    def _mask(self, rows: Ints) -> Bools:
        mask = np.zeros(len(self.pool.steps), np.bool_)
        mask[rows] = True
        return mask

    def _balanced(self, allowed: Bools, slots: int, seed: int) -> tuple[list[int], list[Stratum]]:
        """Draw from each stage in turn. A stage that runs out leaves its slots to the others.

        One seed gives every policy the same order of rows, which is what pairs their schedules.
        """
        populations = [allowed & (self.pool.stage == stage) for stage in range(STAGES)]
        orders = [self._shuffled(np.flatnonzero(rows), f"audit {seed}")[:slots] for rows in populations]
        turns = np.concatenate([np.arange(len(order)) for order in orders])
        drawn = np.concatenate(orders)[np.argsort(turns, kind="stable")][:slots]
        strata = [Stratum(rows, drawn[rows[drawn]].tolist()) for rows in populations if rows.any()]
        return drawn.tolist(), strata

    def _with_audit(self, ranked: Ints, budget: int, seed: int) -> Queue:
        """Either allocation takes the slots that the other cannot fill, so that budgets stay equal."""
        wanted = budget - min(len(ranked), priority_slots(budget))
        audit, strata = self._balanced(~self._mask(ranked), wanted, seed)
        priority = ranked[: budget - len(audit)].tolist()
        return Queue(dict.fromkeys(priority, PRIORITY) | dict.fromkeys(audit, AUDIT), strata)

    def _followed_up(self, original: Queue, seed: int) -> Queue:
        owned: dict[int, list[int]] = {}
        for row, slot in original.slots.items():
            if slot == PRIORITY:
                owned.setdefault(self.owners[row], []).append(row)
        taken = self._mask(np.array(list(original.slots), np.int64))
        replaced: dict[int, int] = {}
        for member, rows in owned.items():
            if len(rows) < 2:
                continue
            later = self.pool.steps > self.pool.members["alert_step"][member]
            eligible = np.flatnonzero(self.pool.carriers(member) & later & ~taken)
            if len(eligible):
                key = f"follow-up {seed} {self.pool.members['feature'][member]}"
                replaced[rows[-1]] = int(self._shuffled(eligible, key)[0])
                taken[replaced[rows[-1]]] = True
        slots = {
            replaced.get(row, row): FOLLOW_UP if row in replaced else slot
            for row, slot in original.slots.items()
        }
        return Queue(slots, original.strata)
