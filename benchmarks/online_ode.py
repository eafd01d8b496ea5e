"""The monitor on differential equations, beside rtreach and Flow*: `python -m benchmarks.online_ode [PART ...]`.

Latencies are the CPU time of the calling thread, in which stored proofs and enclosures run.
"""

import ctypes
import math
import resource
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path
from random import Random
from statistics import median
from time import thread_time
from typing import NamedTuple

import click
import numpy as np
import psutil
from scipy.integrate import solve_ivp

import cpsverify
from benchmarks.timing import MODELS, compute_percentile, print_table, run_command

SEED = 2027
BUDGET_MS = 2000
PENDULUM = Path(__file__).parent / "ode_models" / "pendulum.yaml"


def measure_calls(decide, stream):
    """Return the latency in milliseconds and the result of `decide` for each request."""
    latencies, results = [], []
    for params in stream:
        start = thread_time()
        results.append(decide(params))
        latencies.append(1000 * (thread_time() - start))
    return latencies, results


def generate_cars(random, count=8):
    """In one request out of ten, one gap is shorter than is safe."""
    cruise = random.uniform(5, 35)
    speeds = [round(cruise + random.uniform(-2, 2), 2) for _ in range(count)]
    short_index = random.randrange(1, count) if random.random() < 0.1 else 0
    positions = [0.0]
    for index in range(1, count):
        gap = 5.3 + 0.3 * speeds[index] + max(0, (speeds[index] + 0.8) ** 2 / 12 - (speeds[index - 1] - 0.2) ** 2 / 16)
        factor = random.uniform(0.5, 0.9) if index == short_index else random.uniform(1, 2)
        positions.append(round(positions[-1] - gap * factor, 2))
    return {"n": count, "pos": positions, "speed": speeds}


def generate_drone(random):
    distance, angle = 100 * math.sqrt(random.random()), random.uniform(0, math.tau)
    position = {"px": round(distance * math.cos(angle), 2), "py": round(distance * math.sin(angle), 2)}
    limits = {"ux": 15, "uy": 15, "wx": 8, "wy": 8}
    return position | {name: round(random.uniform(-limit, limit), 2) for name, limit in limits.items()}


def generate_boiler(random):
    setpoint = random.uniform(30, 95)
    values = {"reading": setpoint + random.uniform(-10, 4), "setpoint": setpoint}
    values |= {"ambient": random.uniform(-10, 45), "power": random.uniform(0, 3)}
    return {name: round(value, 2) for name, value in values.items()} | {"is_heating": random.random() < 0.5}


def generate_trains(random, count=10, unsafe_probability=0.1):
    """Each authority ends up to 100 m beyond the planned stop; an unsafe request has one that is too short."""
    generator = np.random.default_rng(random.randrange(2**32))
    speed, slope = generator.uniform(0, 28, count).round(2), generator.uniform(-0.03, 0.03, count).round(4)
    pos = (1300.0 * np.arange(count, 0, -1) + generator.uniform(-50, 50, count)).round(2)
    distance = (speed + 0.1) ** 2 / (2 * (0.85 + 9.81 * slope)) + 2.1
    ma = pos + distance + generator.uniform(0, 100, count)
    if random.random() < unsafe_probability:
        index = random.randrange(count)
        ma[index] = pos[index] + distance[index] * random.uniform(0.1, 0.7)
    arrays = {"pos": pos, "speed": speed, "ma": ma.round(1), "slope": slope}
    arrays["silence"] = generator.uniform(0, 5, count).round(1)
    lists = {name: values if count > 100 else values.tolist() for name, values in arrays.items()}
    return {"n": count, "wind": round(random.uniform(-30, 30), 1)} | lists


def benchmark_streams(**_):
    def measure_stream(name, model, generate, count):
        random = Random(SEED)
        with cpsverify.Monitor(MODELS / f"{model}.yaml") as monitor:
            for _ in range(count // 5):
                monitor.check(generate(random), BUDGET_MS)
            stream = (generate(random) for _ in range(count))
            latencies, decisions = measure_calls(lambda params: monitor.check(params, BUDGET_MS), stream)
            worker_bytes = sum(psutil.Process(pid).memory_info().rss for pid in monitor.worker_pids)
        counts = Counter(decision.decided_by or decision.reason.value for decision in decisions)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 + worker_bytes / 2**20
        summary = ", ".join(f"{number} {label}" for label, number in counts.most_common())
        return name, summary, median(latencies), compute_percentile(latencies, 99), max(latencies), megabytes

    streams = [
        ("8 cars", "following", generate_cars, 2000),
        ("Geofence", "geofence", generate_drone, 2000),
        ("Boiler", "boiler", generate_boiler, 2000),
        ("10 trains", "trains_ode", generate_trains, 2000),
        ("10,000 trains", "trains_ode", lambda random: generate_trains(random, 10_000), 20),
        ("100,000 trains", "trains_ode", lambda random: generate_trains(random, 100_000), 10),
    ]
    header = "Stream", "Decided by", "Median, ms", "p99, ms", "Slowest, ms", "Memory with workers, MB"
    print_table(header, (measure_stream(*stream) for stream in streams))


def simulate_recovery(states, step_count=2000, step=0.001):
    """Return for each column of `states` whether it enters the ellipsoid without leaving the box (RK4)."""
    plant = np.array([[0, 1, 0, 0], [0, -10.95, -2.75, 0.0043], [0, 0, 0, 1], [0, 24.92, 28.58, -0.044]])
    actuator, gain = np.array([[0], [1.94], [0], [-4.44]]), np.array([0.4072, 7.2373, 18.6269, 3.6725])
    ellipsoid = np.array([
        [1.052, 0.258, 1.2082, 0.1988], [0.258, 2.2108, 4.6631, 1.009],
        [1.2082, 4.6631, 33.9334, 4.0269], [0.1988, 1.009, 4.0269, 0.8424],
    ])  # fmt: skip

    def compute_rates(values):
        return plant @ values + actuator * np.clip(gain @ values, -4.95, 4.95)

    is_inside, is_recovered = np.ones(states.shape[1], bool), np.zeros(states.shape[1], bool)
    for _ in range(step_count + 1):
        is_inside &= (np.abs(states[:3]) <= [[1], [1], [0.2618]]).all(axis=0)
        is_recovered |= is_inside & ((states * (ellipsoid @ states)).sum(axis=0) <= 1)
        first = compute_rates(states)
        second = compute_rates(states + step / 2 * first)
        third = compute_rates(states + step / 2 * second)
        states = states + step / 6 * (first + 2 * second + 2 * third + compute_rates(states + step * third))
    return is_recovered


def benchmark_pendulum(rtreach, **_):
    centers = np.linspace(-0.9, 0.9, 10)
    states = [
        [round(value, 6) for value in state] for state in product(centers, centers, 0.2618 * centers, 2 * centers)
    ]
    is_recoverable = simulate_recovery(np.array(states).T)
    is_outside = ~simulate_recovery(np.array(states).T, step_count=0)

    def summarize_results(name, latencies, accepted):
        latencies, accepted = np.array(latencies), np.array(accepted)
        proofs = latencies[accepted & is_outside].tolist()
        share = f"{(accepted & is_recoverable).sum()} of {is_recoverable.sum()}"
        wrong_count = int((accepted & ~is_recoverable).sum())
        return name, share, wrong_count, median(proofs), compute_percentile(proofs, 90), np.percentile(latencies, 90)

    with cpsverify.Monitor(PENDULUM) as monitor:
        stream = [dict(zip(monitor.live, map(float, state), strict=True)) for state in states]
        latencies, decisions = measure_calls(lambda params: monitor.check(params, 200).go, stream)
    rows = [summarize_results("cpsverify", latencies, np.array(decisions) & (np.array(latencies) <= 20))]
    if rtreach:
        is_safe = ctypes.CDLL(rtreach.resolve()).isSafe
        # 1 is for a state in the ellipsoid, 2 for recovery in simulation only, and 3 for a proof.
        results = measure_calls(lambda state: is_safe(20, (ctypes.c_double * 4)(*state)) in (1, 3), states)
        rows.append(summarize_results("rtreach", *results))
    header = "Tool", "Recoverable states accepted", "Others accepted", "Proof, median, ms", "Proof, p90, ms"
    print_table((*header, "Any state, p90, ms"), rows)


class Plant(NamedTuple):
    """`equations` has each variable's start and rate. The property bounds the first variable from above."""

    name: str
    horizon: float
    error: float
    equations: dict[str, tuple[float, str]]


PLANTS = [
    Plant("Van der Pol", 7, 0.01, {"y": (2.4, "(1 - x^2)*y - x"), "x": (1.4, "y")}),
    Plant("Lotka-Volterra", 5, 0.01, {"x": (1.3, "3*x - 3*x*y"), "y": (0.6, "x*y - y")}),
    Plant(
        "Lane keeping",
        4,
        0.01,
        {
            "y": (-1, "v*sin(h)"),
            "h": (0.2, "0.37*v*sin(s)/cos(s)"),
            "s": (0, "0 - 4*s - 0.4*y - 2*h"),
            "v": (12, "0.5 - 0.005*v^2"),
        },
    ),
    Plant(
        "Planar quadrotor",
        4,
        0.02,
        {
            "x": (0, "u"),
            "z": (0.5, "w"),
            "a": (0.1, "r"),
            "u": (3, "(9.81 - 4*z - 3*w)*sin(a) - 0.1*u"),
            "w": (-0.5, "(9.81 - 4*z - 3*w)*cos(a) - 9.81"),
            "r": (0, "0 - 25*a - 8*r - 2*x - 4*u"),
        },
    ),
]


def compute_limit(plant):
    """Return the first variable's simulated maximum, plus 2% of the distance that it travels."""
    rates = ", ".join(rate.replace("^", "**") for _, rate in plant.equations.values())
    compute_rates = eval(f"lambda {', '.join(plant.equations)}: [{rates}]", vars(math).copy())
    options = {"t_eval": np.linspace(0, plant.horizon, 2000), "rtol": 1e-8, "atol": 1e-10}
    values = [
        solve_ivp(lambda _, state: compute_rates(*state), (0, plant.horizon), corner, **options).y[0]
        for corner in product(*[(start - plant.error, start + plant.error) for start, _ in plant.equations.values()])
    ]
    return round(float(np.max(values) + 0.02 * np.ptp(values)), 4)


def format_plant(plant, limit):
    names, error = list(plant.equations), plant.error
    return f"""
horizon: {plant.horizon}
parameters: {{{", ".join(f"{name}0: {{default: {plant.equations[name][0]}, live: true}}" for name in names)}}}
automata:
  plant:
    variables: [{", ".join(names)}]
    initially: {" and ".join(f"{name}0 - {error} <= {name} <= {name}0 + {error}" for name in names)}
    modes:
      moving:
        flow: {" and ".join(f"{name}' == {rate}" for name, (_, rate) in plant.equations.items())}
properties:
  bounded: {{always: {names[0]} <= {limit}}}
"""


def measure_flowstar(program, plant, limit):
    """Return the least CPU milliseconds over a grid of steps and orders, and that setting."""
    arguments = [plant.horizon, f"{next(iter(plant.equations))} - {limit}"]
    for name, (start, rate) in plant.equations.items():
        arguments += [name, start - plant.error, start + plant.error, rate]
    results = []
    for order in range(3, 7):
        for step in (0.2, 0.14, 0.1, 0.07, 0.05, 0.035, 0.025, 0.015, 0.01):
            verdict, seconds, *_ = [*run_command([program, step, order, *arguments], 30).output.split()[-2:], "", ""]
            if verdict == "safe":
                results.append((1000 * float(seconds), f"step {step}, order {order}"))
                break
    return min(results, default=(math.nan, "no proof"))


def benchmark_nonlinear(flowstar, **_):
    def measure_plant(plant, path):
        path.write_text(format_plant(plant, limit := compute_limit(plant)))
        request = {f"{name}0": start for name, (start, _) in plant.equations.items()}
        with cpsverify.Monitor(path) as monitor:
            latencies, decisions = measure_calls(lambda params: monitor.check(params, BUDGET_MS), [request] * 20)
        assert all(decision.decided_by == "enclosure" for decision in decisions), (plant.name, decisions[0])
        peer, setting = measure_flowstar(flowstar, plant, limit) if flowstar else (math.nan, "")
        return plant.name, len(plant.equations), median(latencies), peer, setting, peer / median(latencies)

    with tempfile.TemporaryDirectory() as directory:
        header = "Plant", "Variables", "cpsverify, ms", "Flow*, ms", "Its best setting", "Times faster"
        print_table(header, (measure_plant(plant, Path(directory) / "plant.yaml") for plant in PLANTS))


PARTS = {"streams": benchmark_streams, "pendulum": benchmark_pendulum, "nonlinear": benchmark_nonlinear}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--rtreach", type=_FILE, help="rtreach's linear pendulum as a shared library, with DEBUG 0.")
@click.option(
    "--flowstar",
    type=_FILE,
    help="A program that takes STEP ORDER HORIZON CONSTRAINT [NAME LOW HIGH RATE]..., and prints `safe SECONDS`.",
)
def main(parts, **peers):
    for name in parts or PARTS:
        PARTS[name](**peers)


if __name__ == "__main__":
    main()
