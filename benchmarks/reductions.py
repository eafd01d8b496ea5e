"""The speed-up from each reduction, and how often `prove` decides a random model that `bmc` does not."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice

import click

from benchmarks.timing import CORPUS, MODELS, compute_percentile, print_table
from cpsverify.api.query import run_engines
from cpsverify.engines.hybrid.backward.engine import run_backward
from cpsverify.engines.hybrid.bmc.local_time import run_local_time
from cpsverify.engines.hybrid.cegar import run_cegar
from cpsverify.engines.hybrid.forward.engine import run_forward
from cpsverify.engines.hybrid.query import ReachabilityQuery
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.linear import make_or
from cpsverify.model.settings import Settings
from cpsverify.readers.spaceex import read_spaceex
from cpsverify.readers.yaml_model import read_model
from cpsverify.util.budget import Budget, BudgetExceededError
from tests.engines.hybrid.bounded_search import search_bounded
from tests.engines.hybrid.interleaving import InterleavingOracle
from tests.engines.hybrid.random_networks import generate_network

TIMEOUT_SECONDS = 20
JUMPS = 5


def measure_search(engine, network):
    """Return the CPU seconds of the search alone, without the recheck."""
    query = ReachabilityQuery(network, make_or(safety_property.bad for safety_property in network.properties))
    budget, start = Budget(TIMEOUT_SECONDS, work=10**9), time.process_time()
    task = engine(query, budget)
    while budget.get_remaining_seconds():
        try:
            next(task)
        except StopIteration as stop:
            return "gives up" if stop.value is None else time.process_time() - start
    return f"> {TIMEOUT_SECONDS}"


def benchmark_reductions():
    def load_corpus_model(path):
        return read_spaceex(CORPUS / "spaceex" / path).build_network()

    fischer = instantiate_template(read_model(MODELS / "fischer.yaml"), {"n": 16})
    fddi, clocks = (
        load_corpus_model("fddi/unreachable/FDDI_20.xml"),
        load_corpus_model("multifrequency/reachable/multifrequency10.xml"),
    )
    motorcade = load_corpus_model("motorcycle/unreachable/motorcycle_10.xml")
    cases = [
        ("CEGAR, against `forward`", "Motorcade, 10 vehicles", motorcade, run_cegar, run_forward),
        ("CEGAR, against `backward`", "FDDI, 20 stations", fddi, run_cegar, run_backward),
        ("Symmetry", "Fischer, 16 processes", fischer, run_backward, partial(run_backward, use_symmetry=False)),
        (
            "Partial order",
            "Multi-frequency, 10 clocks",
            clocks,
            run_local_time,
            partial(run_local_time, use_local_clocks=False),
        ),
    ]
    print_table(
        ["Reduction", "Model", "With, s", "Without, s"],
        (
            (*titles, measure_search(with_reduction, network), measure_search(without_reduction, network))
            for *titles, network, with_reduction, without_reduction in cases
        ),
    )


def generate_undecided_networks(first_seed):
    for network in map(generate_network, count(first_seed)):
        decided_names = set()
        with suppress(BudgetExceededError):
            for result in search_bounded(network, JUMPS, Budget(1)):
                if result.verdict in ("safe", "unsafe"):
                    decided_names.add(result.name)
        yield from (
            replace(network, properties=(safety_property,))
            for safety_property in network.properties
            if safety_property.name not in decided_names
        )


def benchmark_random_models(model_count, first_seed):
    verdicts, times = Counter(), []
    for network in islice(generate_undecided_networks(first_seed), model_count):
        verdict, start = "unknown", time.perf_counter()
        with suppress(BudgetExceededError):
            messages = run_engines(network, Settings(), Budget(5))
            (verdict,) = (str(message.verdict) for message in messages if not isinstance(message, str))
        times.append(time.perf_counter() - start)
        verdicts[verdict] += 1
        if verdict == "safe" and InterleavingOracle(network, JUMPS + 1).is_reachable(network.properties[0].bad):
            verdicts["contradicted"] += 1
    kinds = ["safe", "unsafe", "unknown", "contradicted"]
    print_table(
        ["Left open", *map(str.capitalize, kinds), "Median, s"],
        [(model_count, *(verdicts[kind] for kind in kinds), compute_percentile(times, 50))],
    )


@click.command()
@click.option("--models", default=100, show_default=True, help="How many random models.")
@click.option("--seed", default=50_000, show_default=True)
def main(models, seed):
    benchmark_reductions()
    benchmark_random_models(models, seed)


if __name__ == "__main__":
    main()
