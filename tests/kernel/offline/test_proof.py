"""Faults injected into the engines and the scheduler never give a wrong `safe`, and proofs cannot be forged."""

from dataclasses import replace
from fractions import Fraction

import pytest

import cpsverify
from cpsverify.engines.hybrid import jobs, subgoals, verify
from cpsverify.engines.hybrid.backward.search import BackwardReachability
from cpsverify.engines.hybrid.decomposition import Decomposition
from cpsverify.engines.hybrid.forward.reachability import ForwardReachability
from cpsverify.engines.hybrid.time_progress import check
from cpsverify.engines.hybrid.time_progress.divergence_search import DivergenceSearch
from cpsverify.engines.scheduler import Scheduler
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.offline.hybrid_invariant import ClosedSet
from cpsverify.kernel.offline.proof import Proof, ProofChecker
from cpsverify.kernel.offline.time_progress.progress_runs import ProgressRun, iter_progress_regions
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.linear import FALSE, LE, TRUE, make_constraint
from cpsverify.model.network import Jump, Path
from cpsverify.model.results import PropertyResult, Verdict
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.paths import ROOT

# `low` holds. `never_late` fails, through its second disjunct only. Time stops when the timer is late.
MODEL = parse_model("""
name: faults
automata:
  pump:
    variables: [x]
    start: up
    initially: x == 0
    modes: {up: {flow: x' == 1, invariant: x <= 2}, down: {flow: x' == -1, invariant: x >= 0}}
    jumps: [{from: up, to: down, when: x >= 2}, {from: down, to: up, when: x <= 0}]
  timer:
    clocks: [t]
    start: early
    modes: {early: {invariant: t <= 1}, late: {invariant: t <= 3}}
    jumps: [{from: early, to: late, when: t >= 1}]
properties:
  low: {never: pump.x > 2}
  never_late: {never: pump.x < 0 or timer.late}
""")
NETWORK = instantiate_template(MODEL)
LOW, NEVER_LATE = (safety_property.bad for safety_property in NETWORK.properties)


def prove_low(checker):
    return checker.check_invariant(None, TRUE, LOW, Budget())


def claim_every_result(patch):
    results = [PropertyResult(name, Verdict.SAFE) for name in ("low", "never_late", "keeps_running")]
    patch(verify, "_decide_network", lambda *_: iter(results))


def claim_every_subgoal(patch):
    patch(subgoals.Subgoals, "_conclude_property", lambda _, name, *__: PropertyResult(name, Verdict.SAFE))
    reuse_first_proof(patch)


def reuse_first_proof(patch):
    run_tasks = Scheduler.run_tasks

    def mislabel(self, *arguments):
        for message in run_tasks(self, *arguments):
            is_proof = isinstance(message, subgoals.Outcome) and isinstance(message.evidence, Proof)
            yield message._replace(subgoals=range(4)) if is_proof else message

    patch(Scheduler, "run_tasks", mislabel)


def drop_disjuncts(patch):
    split = Decomposition.split_by_components
    patch(Decomposition, "split_by_components", lambda *arguments: split(*arguments)[:1])
    drop_obligations(patch)


def drop_obligations(patch):
    initialize = check._ProgressResults.__init__
    patch(check._ProgressResults, "__init__", lambda self, parts, _, budget: initialize(self, parts, {}, budget))
    patch(check._ProgressResults, "record_result", lambda *_: None)


def return_trivial_invariants(patch):
    patch(BackwardReachability, "search_backward", lambda *_: TRUE)
    patch(ForwardReachability, "build_invariant", lambda *_: FALSE)


def lose_successors(patch):
    patch(ForwardReachability, "_iter_successors", lambda *_: iter(()))


def search_another_slice(patch):
    def freeze_automata(checker, components):
        network_slice = slice_components(checker, components)
        automata = tuple(replace(automaton, jumps=()) for automaton in network_slice.network.automata)
        return replace(network_slice, network=replace(network_slice.network, automata=automata))

    slice_components, initialize = ProofChecker.slice_components, Decomposition.__init__

    def initialize_wrongly(self, checker, jumps):
        initialize(self, checker, jumps)
        self.slice_components = lambda components: freeze_automata(checker, components)

    patch(Decomposition, "__init__", initialize_wrongly)
    # The engines that only find violations would search the wrong slice for ever.
    patch(verify, "AUTOMATA_STRATEGIES", {"auto": verify.AUTOMATA_STRATEGIES["forward"]})


def search_another_target(patch):
    patch(jobs, "make_or", lambda _: FALSE)


def overlook_timelocks(patch):
    patch(check._ProgressResults, "record_result", lambda self, result: self._results.update({result.name: result}))
    patch(DivergenceSearch, "find_timelocked_point", lambda *_: None)


@pytest.mark.parametrize("command", [cpsverify.bmc, cpsverify.prove])
def test_verdicts_without_a_fault(command):
    assert [result.verdict for result in command(MODEL).properties] == ["safe", "unsafe", "blocked"]


@pytest.mark.parametrize("command", [cpsverify.bmc, cpsverify.prove])
@pytest.mark.parametrize(
    "inject_fault",
    [
        claim_every_result,
        claim_every_subgoal,
        reuse_first_proof,
        drop_disjuncts,
        drop_obligations,
        return_trivial_invariants,
        lose_successors,
        search_another_slice,
        search_another_target,
        overlook_timelocks,
    ],
)
def test_fault_gives_no_wrong_safe(monkeypatch, inject_fault, command):
    inject_fault(monkeypatch.setattr)
    result = command(MODEL, timeout=60)
    for name in ("never_late", "keeps_running"):
        assert result[name].verdict != "safe"
        assert result[name].verdict != "unknown" or any(
            text in result[name].note for text in ("did not check", "rejected", "CertificateError")
        )


def test_proof_has_no_public_constructor():
    proof = prove_low(ProofChecker(NETWORK))
    with pytest.raises(TypeError, match="only a ProofChecker"):
        Proof(object(), proof.checker_id, frozenset([TRUE]))
    with pytest.raises(TypeError):
        replace(proof, excluded=frozenset([TRUE]))
    with pytest.raises(AttributeError):
        proof.excluded = frozenset([TRUE])


def test_proof_counts_only_for_its_checker_and_its_states():
    checker = ProofChecker(NETWORK)
    proof = prove_low(checker)
    assert checker.confirm_result(PropertyResult("low", Verdict.SAFE)).verdict == "unknown"
    assert checker.confirm_result(checker.conclude_safe("low", [proof], "")).verdict == "safe"
    with pytest.raises(CertificateError, match="do not cover"):
        checker.conclude_safe("never_late", [proof], "")
    with pytest.raises(CertificateError, match="not one of this network"):
        ProofChecker(NETWORK).conclude_safe("low", [proof], "")


def test_closed_set_must_exclude_the_bad_states():
    checker, at_most_two = ProofChecker(NETWORK), make_constraint({"pump.x": 1}, LE, 2)
    assert checker.check_invariant(None, ClosedSet(at_most_two), LOW, Budget())
    with pytest.raises(CertificateError):
        checker.check_invariant(None, ClosedSet(at_most_two), NEVER_LATE, Budget())


@pytest.mark.parametrize(("steps", "duration"), [((), 0), ((((1, Jump(1, 0)),),), 1)])
def test_invalid_progress_run_is_rejected(steps, duration):
    with pytest.raises(CertificateError):
        list(iter_progress_regions(NETWORK, ProgressRun(Path((0, 1, 0), steps), Fraction(duration), 0), Budget()))


def test_only_the_proof_module_names_the_constructor_key():
    users = [file.name for file in (ROOT / "cpsverify").rglob("*.py") if "_CONSTRUCTOR_KEY" in file.read_text("utf-8")]
    assert set(users) == {"proof.py"}
