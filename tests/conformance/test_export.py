"""The exported estimator gives the results of the Python one."""

import ctypes
from itertools import islice
from random import Random

import pytest

from cpsverify.readers.yaml_model import parse_model
from tests.conformance.plants import SIMULATIONS, Estimator
from tests.writers.c.harness import RESULTS, ExportedMonitor
from tests.writers.c.test_export import learn_proofs

pytestmark = pytest.mark.c_compilers

# The belt, with a fixed array and with elementary functions whose value is 1.
TABLE = "  gear: {size: 2, default: [1, 3]}\nderived:\n  unit: (exp(log(2 + speed)) - speed) / sqrt(4)\nautomata:"


class StatePrefix(ctypes.Structure):
    _fields_ = (
        ("variable", ctypes.c_int),
        ("index", ctypes.c_int32),
        ("predicted", ctypes.c_double * 2),
        ("sampled", ctypes.c_double * 2),
        ("private", ctypes.c_double * 4000),
    )


@pytest.mark.parametrize(("name", "compiler"), [("belt", "gcc"), ("valve", "clang")])
def test_c_agrees_with_python(tmp_path, name, compiler):
    text, simulate = SIMULATIONS[name]
    if name == "belt":
        text = text.replace("automata:", TABLE).replace("<= 1.1 * speed}", '<= 1.1 * speed * unit * gear[1]"}')
        text = text.replace("flow: 0.9", 'flow: "0.9')
    samples = list(islice(simulate(Random(2), 1.3), 0, 8000, 50))
    monitor = ExportedMonitor(learn_proofs(parse_model(text), samples[::20]), tmp_path)
    step = getattr(monitor.load_library(compiler, "-O1"), f"{monitor.prefix}_step")
    estimator, state, results = Estimator(text), StatePrefix(), []

    def run_step(params, elapsed):
        packed = monitor.pack_values(monitor.read_values(params))
        result = step(ctypes.byref(state), ctypes.byref(packed), ctypes.c_double(elapsed), ctypes.c_double(0.01))
        return (*RESULTS, "mismatch")[result]

    for params in samples:
        results.append(run_step(params, 0.1))
        mismatch = estimator.check_sample(params, 0.1, 0.01)
        assert results[-1] == ("mismatch" if mismatch else "safe")
        if mismatch:
            assert (*state.predicted, *state.sampled) == pytest.approx((*mismatch.predicted, *mismatch.sampled))
            assert state.index == (name == "belt")
    assert 2 < results.count("mismatch") < results.count("safe")
    assert run_step(samples[0], -1) == "invalid" and run_step(samples[0], 0.1) == "safe"
