"""A slice over-approximates the runs of the full network."""

from cpsverify.engines.hybrid.forward.reachability import to_mode_tests
from cpsverify.engines.hybrid.trace.completion import make_equalities
from cpsverify.model.linear import make_and
from cpsverify.semantics.slicing import ENVIRONMENT, Slicer
from tests.engines.hybrid.interleaving import InterleavingOracle
from tests.engines.hybrid.random_networks import generate_network


def test_reachable_states_stay_reachable():
    environment_count = 0
    for seed in range(40):
        network = generate_network(seed)
        if len(network.automata) > 1 and (state := InterleavingOracle(network, 3).find_state(make_and([]))):
            hidden = {"a1.x"} if seed % 2 else set()
            network_slice = Slicer(network).compute_slice([0], hidden=hidden)
            projection = network_slice.weaken_formula(make_and([*to_mode_tests(state[0]), *make_equalities(state[1])]))
            assert InterleavingOracle(network_slice.network, 3).is_reachable(projection), seed
            environment_count += network_slice.network.automata[-1].name == ENVIRONMENT
    assert environment_count
