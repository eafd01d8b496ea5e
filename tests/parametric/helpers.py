"""The monitor's logic in the test process, with work limits instead of deadlines."""

from cpsverify.kernel.parametric.checker import Certificate, Proof, Seed
from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.online.fallback_solver import decide_offline
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.request_validation import RequestReader
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget


def fail_on_prover_error(failure):
    assert failure.is_rejection, failure.traceback


class InProcessMonitor:
    def __init__(self, template, **options):
        live_names = [name for name, declaration in template.parameters.items() if declaration.live]
        self.query = ParametricQuery(template, live_names, **options)
        self.cache = ProofCache(self.query)
        self.learner = Learner(self.cache, on_failure=fail_on_prover_error)
        self.read_values = RequestReader(self.query).read_values

    def decide_from_cache(self, params):
        """The outcome by stored proofs alone, or None."""
        outcome, is_final = self.cache.evaluate_obligations(self.read_values(params)).compute_outcome()
        return outcome if is_final else None

    def decide_with_prover(self, params, work=20_000):
        """The outcome by stored and new proofs, or None."""
        values = self.read_values(params)
        for _ in self.learner.prove_open_instances(self.cache.evaluate_obligations(values), values, Budget(work=work)):
            pass
        return self.decide_from_cache(params)

    def get_reason(self, params):
        outcome = self.decide_with_prover(params)
        return outcome and outcome.reason

    def decide_offline(self, params, timeout=60):
        return decide_offline(self.query, self.read_values(params), None, Budget(timeout), fail_on_prover_error)


def forge_proof(conditions, symbols):
    """A proof of nothing, for tests of the code that evaluates `conditions`."""
    proof, certificate = object.__new__(Proof), Certificate(Seed(0, (), ()), (), None, (), (), conditions, {})
    vars(proof).update(verdict=ObligationVerdict.HOLDS, conditions=conditions, symbols=symbols, certificate=certificate)
    return CompiledProof(proof)
