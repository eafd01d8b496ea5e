"""k-induction and PDR on the network's transition encoding, strengthened by template invariants."""

from functools import partial

from cpsverify.engines.hybrid.bmc.local_time import decode_path
from cpsverify.engines.hybrid.invariants.houdini import generate_lemmas
from cpsverify.engines.hybrid.query import EngineRun, ReachabilityQuery, concretize_and_charge, use_solver_budget
from cpsverify.engines.interface import retry_until_complete
from cpsverify.engines.smt import kinduction, pdr
from cpsverify.engines.smt.common import Evidence, GoalSet, InductionProof
from cpsverify.engines.smt.portfolio import SmtEngine
from cpsverify.kernel.offline.hybrid_invariant import InductionCertificate
from cpsverify.model.terms import not_
from cpsverify.util.budget import Budget


def _run_smt_engine(search: SmtEngine, query: ReachabilityQuery, budget: Budget) -> EngineRun:
    encoding = query.encoding
    goals = GoalSet([not_(encoding.encode_formula(query.bad))])
    goals.lemmas = tuple(map(encoding.encode_formula, (yield from generate_lemmas(query, budget))))

    def find_first_result() -> Evidence | None:
        with use_solver_budget(budget) as solver_budget:
            return next(search(encoding.interleaved_system, goals, solver_budget), None)

    result = yield from retry_until_complete(find_first_result)
    if result is None:
        return None
    if isinstance(result, InductionProof):
        return InductionCertificate(result.lemmas, result.depth)
    return (
        yield from retry_until_complete(
            partial(concretize_and_charge, query.network, decode_path(encoding, result.run), query.bad, budget)
        )
    )


run_k_induction = partial(_run_smt_engine, kinduction.run_k_induction)
run_pdr = partial(_run_smt_engine, pdr.run_pdr)
