"""Decides by validated enclosures the obligations that no stored proof covers, in the caller's thread."""

import threading
from array import array
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from time import monotonic

from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.kernel.enclosure.requests import TargetStatus
from cpsverify.kernel.parametric.obligations import Obligation, ObligationKind, ObligationVerdict
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.runtime.enclosure_programs import EnclosureProgram, ParameterBox, load_engine
from cpsverify.util.budget import BudgetExceededError

_MAX_PROGRAMS = 256
_MAX_EXTRA_SECONDS = 0.25
"""How long the search for further violations may go on after the first."""
_EXTRA_SHARE = 0.3
_FAILS_IN_SUBNETWORK = ObligationVerdict.FAILS_IN_SUBNETWORK

type OpenInstances = dict[int, dict[InstanceIndex, None]]
type Failure = tuple[int, InstanceIndex, ObligationVerdict]


class EnclosureProver:
    """Keeps a program for each way in which the obligations lower. The first use may compile the engine."""

    def __init__(self, obligations: Sequence[Obligation]) -> None:
        load_engine()
        self._obligations = obligations
        self._programs: list[list[EnclosureProgram]] = [[] for _ in obligations]
        self._lock = threading.Lock()

    def prepare_programs(self, open_instances: Iterable[tuple[int, InstanceIndex]], values: ParameterValues) -> None:
        for obligation_index, instance in open_instances:
            self._get_program(obligation_index, values, instance)

    def tabulate_ahead(self, deadline: float) -> None:
        programs = list(dict.fromkeys(program for programs in self._programs for program in programs))
        for index, program in enumerate(programs):
            now = monotonic()
            program.tabulate_ahead(now + (deadline - now) / (len(programs) - index))

    def _get_program(
        self, obligation_index: int, values: ParameterValues, instance: InstanceIndex
    ) -> EnclosureProgram | None:
        for program in self._programs[obligation_index]:
            if program.applies_at(values, instance):
                return program
        obligation = self._obligations[obligation_index]
        if obligation.kind is ObligationKind.DEFINED or (obligation.cluster and not obligation.cluster.members):
            return None
        with suppress(EnclosureError, InputError, BudgetExceededError), self._lock:
            program = EnclosureProgram(obligation, self._obligations, values, instance)
            for index in program.targets:
                self._programs[index] = [*self._programs[index][-_MAX_PROGRAMS:], program]
            return program if obligation_index in program.targets else None
        return None

    def may_read(
        self, obligation_index: int, values: ParameterValues, instance: InstanceIndex, element: tuple[str, int | None]
    ) -> bool:
        program = self._get_program(obligation_index, values, instance)
        return not program or program.reads_element(values, instance, *element)

    def decide_instances(
        self,
        open_instances: OpenInstances,
        values: ParameterValues,
        deadline: float,
        box: ParameterBox | None = None,
        suspected: Container[int] = (),
    ) -> list[Failure]:
        """Remove from `open_instances` those that are decided by `deadline`, and return the violated ones.

        Properties come first, since their enclosures decide the other obligations too. With a `box` around `values`,
        an instance that is removed and not returned holds throughout the box. For the `suspected` obligations, it
        looks for a violation first in a product of automata, where one run costs far less than all.
        """
        failures: list[Failure] = []
        is_progress_proved = all(self._obligations[index].kind is ObligationKind.PROPERTY for index in open_instances)
        attempted: set[tuple[int, InstanceIndex]] = set()
        for obligation_index in sorted(open_instances, reverse=True):
            for instance in list(open_instances[obligation_index]):
                if (now := monotonic()) > deadline:
                    return failures
                if (obligation_index, instance) in attempted:
                    continue
                if not (program := self._get_program(obligation_index, values, instance)):
                    break
                if box and not program.applies_at(values, instance, box):
                    break
                targets = [entry for entry in program.targets.items() if instance in open_instances.get(entry[0], ())]
                statuses = array("q", bytes(8 * program.target_count))
                for index, target in targets:
                    is_suspected = program.is_product and index in suspected
                    statuses[target] = TargetStatus.SUSPECTED if is_suspected else TargetStatus.REQUESTED
                with suppress(ArithmeticError, MemoryError):
                    program.decide_targets(values, instance, statuses, deadline, box)
                for index, target in targets:
                    attempted.add((index, instance))
                    if statuses[target] >= TargetStatus.HOLDS:
                        del open_instances[index][instance]
                    if statuses[target] == TargetStatus.VIOLATED:
                        if not failures and (is_progress_proved or program.violation is not _FAILS_IN_SUBNETWORK):
                            deadline = now + min(_MAX_EXTRA_SECONDS, _EXTRA_SHARE * (deadline - now))
                        failures.append((index, instance, program.violation))
        return failures
