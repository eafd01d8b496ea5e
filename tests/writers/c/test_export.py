"""The exported C monitor never gives a go that Python refuses, and gives nearly all of its gos."""

import ctypes
import json
import math
import re
import subprocess
from fractions import Fraction
from functools import cache
from itertools import islice
from random import Random

import mpmath
import pytest

import cpsverify
from cpsverify.arithmetic.polynomial import make_symbol
from cpsverify.model.errors import InputError
from cpsverify.parametric.codegen.exact_tests import find_threshold
from cpsverify.parametric.coverage.requests import to_request
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.writers.c.monitor import create_environment
from cpsverify.writers.c.tie_search import TieSearch
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS
from tests.writers.c.harness import (
    CORTEX_M_FLAGS,
    RESULTS,
    STRICT_FLAGS,
    ExportedMonitor,
    measure_footprint,
    run_program,
)

pytestmark = pytest.mark.c_compilers

TANK = {"fill": 1, "drain": 2, "delay": 2, "level0": 1}
# Every type of field, every elementary function, fixed tables, a derived size, and names that C reserves.
FURNACE = """
name: "2 */ zone ??/ furnace"
horizon: 4
parameters:
  n:       {default: 2, type: int, live: true, range: [0, 5]}
  double:  {size: n + 1, default: 1, live: true, range: [0.1, 3], unit: "*/ K"}
  "NULL":  {default: 0.5, live: true}
  größe:   {default: 1, type: int, live: true}
  register: {size: n, default: false, type: bool, live: true}
  check:   {default: a b, live: true, choices: [a b, a-b, "*/"]}
  limit:   {size: 6, default: [9, 8.1, 7, 9, 9, 9]}
derived:
  gain: sqrt(2 + sin(NULL)) * exp(cos(NULL) / 2) / (2 + log(1 + NULL^2))
automata:
  zone:
    each: i in 1..n
    variables: [x]
    start: hot
    initially: x == größe
    modes: {hot: {flow: "x' == gain * double[i + 1]"}}
properties:
  "cool */": {each: i in 1..n, never: "zone[i].x > limit[i] and not register[i]"}
  apart: {each: "i in 1..n, j in i + 1..min(n, 3)", never: "zone[i].x > zone[j].x + 6"}
"""


def learn_proofs(template, requests=(), sample_count=0, **options):
    monitor = InProcessMonitor(template, **options)
    samples = islice(RequestSampler(monitor.query, 5).iter_requests(), sample_count)
    initial = to_request(monitor.query, monitor.query.encode_initial_values())
    for params in [initial, *requests, *(to_request(monitor.query, values) for values in samples)]:
        monitor.decide_with_prover(params)
    return monitor.cache


def make_trains(authority, silence=0.0, gap=700.0):
    positions = [5000.1 - gap * index for index in range(3)]
    arrays = {"speed": [17.3] * 3, "slope": [0.001] * 3, "silence": [silence] * 3}
    return {"n": 3, "pos": positions, "ma": [position + authority for position in positions], "wind": 3.3, **arrays}


@pytest.fixture(scope="module")
def get_monitor(tmp_path_factory):
    @cache
    def export_model(name):
        template = parse_model(FURNACE) if name == "furnace" else read_model(MODELS / f"{name}.yaml")
        requests = [make_trains(authority) for authority in (100, 236, 500)] if name == "trains" else []
        options = {"params": {"n": 3}} if name == "junction" else {}
        cache = learn_proofs(template, requests, {"trains": 6, "junction": 2}.get(name, 30), **options)
        return ExportedMonitor(cache, tmp_path_factory.mktemp(name), {"n": 10} if name == "trains" else {})

    return export_model


@pytest.mark.parametrize("name", ["tank", "trains", "laser", "cascade", "furnace", "junction"])
def test_c_agrees_with_python(get_monitor, name):
    monitor = get_monitor(name)
    counts = monitor.count_results(islice(monitor.iter_requests(seed=1, bisection_period=2500), 2500))
    assert not [pair for pair in counts if pair[1] not in (pair[0], "unproved")]
    assert counts["safe", "safe"] > 100 and counts["safe", "unproved"] <= 3
    assert monitor.run_self_test() == 0


@pytest.mark.parametrize("name", ["following", "trains_ode"])
def test_differential_equations_are_exported(name, tmp_path):
    monitor = ExportedMonitor(learn_proofs(read_model(MODELS / f"{name}.yaml")), tmp_path)
    params = to_request(monitor.cache.query, monitor.cache.query.encode_initial_values())
    assert monitor.check_params(params) == "safe" and monitor.run_self_test() == 0
    assert monitor.check_params(params | {"pos": [params["pos"][0]] * 3}) == "unproved"


def test_no_go_within_an_ulp_past_a_boundary(get_monitor):
    monitor = get_monitor("trains")
    counts = monitor.count_results(islice(monitor.iter_requests(seed=2, bisection_period=2), 100))
    assert all(python == "safe" for python, c in counts if c == "safe") and counts["safe", "unproved"] > 10


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "safe"),
        ({"fill": 0.5, "delay": 4, "drain": 0.7}, "safe"),
        ({"delay": math.nextafter(2, 3)}, "unproved"),
        ({"fill": 0.8, "delay": 2.5, "drain": 1}, "unproved"),  # The double 0.8 is above 4/5.
        ({"level0": math.nextafter(1, 0)}, "unsafe"),
        ({"level0": 10}, "safe"),
        ({"level0": 11}, "blocked"),
    ],
)
def test_a_tie_gets_a_go_only_if_it_is_exact(tmp_path, changes, expected):
    monitor = ExportedMonitor(learn_proofs(read_model(MODELS / "tank.yaml"), [TANK | changes]), tmp_path)
    assert monitor.check_params(TANK | changes) == expected


def test_ties_by_construction_are_resolved_in_a_proof_found_elsewhere(tmp_path):
    model = """
        horizon: 1
        parameters: {a: {default: 3, live: true}, b: {default: 2, live: true}, c: {default: 1, live: true}}
        automata: {car: {variables: [x], initially: "x == max(a / 3, c)", modes: {m: {flow: x' == 0}}}}
        properties: {behind: {always: "car.x <= max(a / 3, b) + (c - b) * a"}}
    """
    monitor = ExportedMonitor(learn_proofs(parse_model(model), params={"a": -1}), tmp_path)
    assert monitor.check_params({"a": 9.1, "b": 0.7, "c": 0.7}) == "safe"
    assert monitor.check_params({"a": 0.1, "b": 0.7, "c": 0.7}) == "safe"
    assert monitor.check_params({"a": 9.1, "b": 0.7, "c": math.nextafter(0.7, 0)}) == "unproved"


def test_a_false_tie_case_is_not_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(TieSearch, "find_cases", lambda *_: [{}, {"fill": 1}, {"delay": make_symbol("drain")}])
    monitor = ExportedMonitor(learn_proofs(read_model(MODELS / "tank.yaml")), tmp_path)
    assert monitor.check_params(TANK | {"drain": 3, "delay": 3}) == "unproved"


def test_the_report_names_the_property_or_the_invalid_element(get_monitor):
    monitor, report, params = get_monitor("trains"), (ctypes.c_int32 * 3)(), make_trains(500)
    params["ma"][1] -= 400
    packed = monitor.pack_values(monitor.read_values(params))
    names = re.findall(r"^    trains_(?:property|parameter)_(\w+)", monitor.header.read_text(), re.MULTILINE)

    def explain_request():
        result = RESULTS[monitor.load_library().trains_explain(ctypes.byref(packed), report)]
        return result, names[report[0]], names[names.index("none", 1) + report[1]], report[2]

    assert explain_request() == ("unsafe", "within_authority", "none", 2)
    packed.ma[2] = math.inf
    assert explain_request() == ("invalid", "none", "ma", 3)
    packed.n[0] = 11
    assert explain_request() == ("invalid", "none", "n", 0)


def test_a_model_with_no_live_parameter_builds_without_warnings(tmp_path):
    template = parse_model((MODELS / "tank.yaml").read_text().replace("live: true, ", ""))
    monitor = ExportedMonitor(learn_proofs(template), tmp_path)
    assert monitor.check_params({}) == "safe" and monitor.run_self_test("clang", "-O0") == 0


def test_the_self_test_detects_a_changed_constant(get_monitor, tmp_path):
    monitor = ExportedMonitor(get_monitor("tank").cache, tmp_path)
    monitor.monitor_file.write_text(monitor.monitor_file.read_text().replace("0x1p+1,", "0x1.0001p+1,"))
    assert monitor.run_self_test() != 0


def test_compilers_and_optimization_levels_agree(get_monitor):
    monitor = get_monitor("furnace")
    samples = list(islice(monitor.iter_requests(seed=3, bisection_period=30), 300))
    builds = [("gcc", "-O0"), ("gcc", "-O3"), ("clang", "-O0"), ("clang", "-O3")]
    assert len({tuple(monitor.check_values(values, *build) for values in samples) for build in builds}) == 1


FUZZER = """
#include <stdlib.h>
#include <string.h>
#include "PREFIX_monitor.h"

/* Overwrites random bytes of the self-test's last request, or of nothing but random bytes. */
int main(void) {
    PREFIX_params valid, *params = malloc(sizeof valid);
    long counts[5] = {0};
    if (PREFIX_selftest(&valid) != 0) return 1;
    for (int run = 0; run < 30000; ++run) {
        memcpy(params, &valid, sizeof valid);
        for (int count = run % 10 ? rand() % 4 : 1000; count > 0; --count) {
            ((unsigned char *)params)[rand() % sizeof valid] = rand() % 2 ? rand() : rand() % 4;
        }
        ++counts[PREFIX_check(params)];
    }
    free(params);
    if (PREFIX_check(NULL) != CPSVERIFY_INVALID) return 2;
    return counts[CPSVERIFY_INVALID] < 3000 || counts[CPSVERIFY_INVALID] > 25000;
}
"""


@pytest.mark.parametrize("name", ["furnace", "junction"])
def test_sanitizers_find_nothing_on_arbitrary_bits(get_monitor, name, tmp_path):
    monitor = get_monitor(name)
    (tmp_path / "main.c").write_text(FUZZER.replace("PREFIX", monitor.prefix))
    flags = ["-fsanitize=address,undefined,float-cast-overflow,float-divide-by-zero", "-fno-sanitize-recover=all"]
    sources = [*monitor.directory.glob("*.c"), "main.c"]
    run_program("gcc", *STRICT_FLAGS, *flags, f"-I{monitor.directory}", *sources, "-o", "fuzz", cwd=tmp_path)
    run_program(tmp_path / "fuzz")


@pytest.mark.parametrize(
    ("compiler", "flag"),
    [
        ("gcc", "-ffast-math"),
        ("clang", "-Ofast"),
        ("gcc", "-ffinite-math-only"),
        ("gcc", "-fsingle-precision-constant"),
        ("clang", "--target=avr"),
        ("clang", "--target=i386-none-elf -mno-sse"),
    ],
)
def test_a_build_without_ieee_doubles_is_refused(get_monitor, compiler, flag):
    command = [compiler, "-fsyntax-only", "-ffreestanding", *flag.split(), get_monitor("tank").monitor_file]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode and re.search("IEEE|NaN|64_bit_double", result.stderr)


def test_elementary_functions_stay_within_their_allowance(tmp_path):
    calls = {
        "sqrt": "sqrt(x)",
        "exp": "exp(x)",
        "log": "log(x)",
        "sin": "sin(x, 0)",
        "cos": "sin(x, 1)",
        "atan": "atan(x)",
    }
    source = (
        create_environment()
        .get_template("elementary.c")
        .render(estimator=None, tables={"operations": {*map(str.upper, calls)}})
    )
    wrappers = "".join(f"double call_{name}(double x) {{ return cpsverify_{call}; }}\n" for name, call in calls.items())
    (tmp_path / "math.c").write_text("#include <float.h>\n#include <stdint.h>\n" + source + wrappers)
    run_program("gcc", *STRICT_FLAGS, "-shared", "-fPIC", "math.c", "-o", "math.so", cwd=tmp_path)
    library, random = ctypes.CDLL(str(tmp_path / "math.so")), Random(0)
    arguments = [
        random.uniform(-4, 4) * 10 ** random.choice([-290, -9, -1, 0, 0, 0, 1, 2, 8, 290]) for _ in range(1500)
    ]
    for name in calls:
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)((f"call_{name}", library))
        assert math.isnan(function(math.nan))
        for x in arguments:
            if math.isnan(actual := function(x)):
                assert (
                    x < 0 if name in ("sqrt", "log") else x > 700 if name == "exp" else abs(x) > 1e9 and name != "atan"
                )
                continue
            with mpmath.workprec(100):
                expected = getattr(mpmath, name)(x)
                scales = {"sqrt": expected, "exp": (expected + 1e-100) * (1 + abs(x)), "log": 1 + abs(expected)}
                assert abs(actual - expected) <= 2**-49 * scales.get(name, 1 + abs(x)), (name, x)


@pytest.mark.parametrize("bound", ["0", "0.1", "0.3", "1/3", "-0.03", "1e23", "1e-330", "1e309"])
def test_a_threshold_is_the_first_double_inside_under_both_readings(bound):
    def is_inside(value, direction):
        readings = [Fraction(value), Fraction(repr(value))] if math.isfinite(value) else [value]
        return all(reading >= Fraction(bound) if direction > 0 else reading <= Fraction(bound) for reading in readings)

    for direction in (1, -1):
        threshold = find_threshold(Fraction(bound), direction)
        assert is_inside(threshold, direction)
        assert not is_inside(math.nextafter(threshold, -direction * math.inf), direction)


# The vector table, and an exit through semihosting whose status is 0 only for "application exit".
STARTUP = """
int main(void);
static void stop(unsigned reason) {
    register unsigned operation __asm__("r0") = 0x18, argument __asm__("r1") = reason;
    __asm__ volatile("bkpt 0xab" : : "r"(operation), "r"(argument));
}
void reset(void) { stop(main() == 0 ? 0x20026 : 0x20023); }
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20010000, reset};
"""
LINKER_SCRIPT = "SECTIONS { .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } .bss 0x20000000 : { *(.bss*) } }"


@pytest.mark.cortex_m
@pytest.mark.parametrize("name", ["trains", "furnace"])
def test_the_self_test_passes_on_a_cortex_m(get_monitor, name, tmp_path):
    monitor = get_monitor(name)
    (tmp_path / "startup.c").write_text(STARTUP)
    (tmp_path / "board.ld").write_text(LINKER_SCRIPT)
    options = ["-DCPSVERIFY_SELFTEST_MAIN", "-nostartfiles", "-Tboard.ld", "-o", "firmware.elf"]
    run_program(
        "arm-none-eabi-gcc", *CORTEX_M_FLAGS, *options, "startup.c", *monitor.directory.glob("*.c"), cwd=tmp_path
    )
    board = ["-M", "mps2-an385", "-display", "none", "-semihosting", "-kernel", "firmware.elf"]
    run_program("qemu-system-arm", *board, cwd=tmp_path)
    flash_bytes, stack_bytes = measure_footprint(monitor)
    assert flash_bytes <= 64 * 1024 and stack_bytes <= 2048


def test_the_command_exports_a_compiled_file_and_keeps_foreign_files(cli, tmp_path):
    model, proofs, directory = MODELS / "tank.yaml", tmp_path / "tank.proofs", tmp_path / "firmware" / "monitor"
    model_hash = cpsverify.compile_proofs(model, proofs, horizon="1/3", jobs=1).model
    arguments = ["export", model, "--proofs", proofs, "-o", directory, "--json"]
    refused = cli(*arguments)
    assert refused.returncode == 2 and "no proofs for this model" in refused.stderr
    summary = json.loads(cli(*arguments, "--horizon", "1/3").stdout)
    header = (directory / "tank_monitor.h").read_text()
    assert summary["complete"] and f'HASH "{model_hash}"' in header and "HORIZON 0.3333333333333333 " in header
    (directory / "tank_selftest.c").write_text("int mine;")
    assert cli(*arguments, "--horizon", "1/3").returncode == 2
    assert (directory / "tank_selftest.c").read_text() == "int mine;"


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("min(n, 3)", "n / 2", {}, "the range of the property apart cannot be exported, since it uses `/`"),
        ("type: int, live: true, range", "live: true, range", {}, "the size of double cannot be exported"),
        ("horizon: 4", "horizon: sqrt(größe)", {}, "a live horizon"),
        ("", "", {"properties": ["apart[1,2]"]}, "use --property apart"),
        ("", "", {"limits": {"größe": 3}}, "not a live size; use one of n"),
        ("", "", {}, "no stored proof gives a go for .*the property apart"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(old, new, options, message, tmp_path):
    limits = options.pop("limits", {})
    with pytest.raises(InputError, match=message):
        ExportedMonitor(InProcessMonitor(parse_model(FURNACE.replace(old, new)), **options).cache, tmp_path, limits)
