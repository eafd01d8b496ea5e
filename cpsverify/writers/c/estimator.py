"""Prepares the estimator of a model with `measured` variables for the templates `estimator.h` and `estimator.c`."""

from typing import Any

from cpsverify.conformance import estimation, tables
from cpsverify.conformance.compiler import compile_model
from cpsverify.conformance.tables import Program, Request, Workspace
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.native.data_layout import get_members, is_list
from cpsverify.writers.c.layout import Layout, count_instances
from cpsverify.writers.c.translation import CTranslator, format_value

# For each function of `math`: the operation of `elementary.c`, its call, and the opcodes that need it.
_MATH_FUNCTIONS = {
    "sqrt": ("SQRT", "cpsverify_sqrt({})", {tables.ROOT}),
    "exp": ("EXP", "cpsverify_exp({})", {tables.EXPONENTIAL, tables.POWER}),
    "log": ("LOG", "cpsverify_log({})", {tables.LOGARITHM, tables.POWER}),
    "sin": ("SIN", "cpsverify_sin({}, 0)", {tables.SINE}),
    "cos": ("COS", "cpsverify_sin({}, 1)", {tables.COSINE}),
}


def build_estimator_context(query: ParametricQuery, layout: Layout) -> dict[str, Any]:
    model = compile_model(query)
    program, opcodes = model.program, {instruction.opcode for instruction in model.program.code}
    used = {name: entry for name, entry in _MATH_FUNCTIONS.items() if not opcodes.isdisjoint(entry[2])}
    table_types = {name: item for name, item in get_members(Program).items() if is_list(item) and name != "registers"}
    element_types = {name: get_members(item)[0] for name, item in table_types.items()}
    # An unused function is never reached, so the identity stands for it.
    math_calls = {name: used[name][1] if name in used else "({})" for name in _MATH_FUNCTIONS}
    translator = CTranslator(math_calls, [Program, *element_types.values()])
    for function in (estimation.count_all_instances, estimation.update_estimate):
        translator.translate_function(function)
    translator.get_type_name(Request)

    field_indices = {name: index for index, name in enumerate(layout.fields)}
    capacities = [
        layout.fields[name].capacity if name in layout.fields else len(layout.tables[name]) for name in model.inputs
    ]
    recent_capacity = sum(capacities[: model.recent_input_count])
    instance_counts = [
        count_instances(layout.make_loops(automaton.index_ranges, f"the range of {automaton.name}"))
        for automaton in model.automata
    ]
    estimate_capacity = estimation.HEADER_SIZE + 4 * recent_capacity
    for count, automaton, names in zip(instance_counts, model.automata, model.variable_names, strict=True):
        estimate_capacity += count * (1 + len(automaton.modes) * (1 + 2 * len(names)))
    tube_count = sum(instance_counts) * program.tube_width * program.is_coupled
    sizes = {"registers": len(program.registers), "recent": recent_capacity, "tube": program.tube_width}
    sizes["assumed_tubes"] = tube_count
    suffix_sizes = {"boxes": program.width * program.mode_count, "modes": program.mode_count}
    buffers = [
        (name, get_members(item)[0] is int, sizes.get(name, suffix_sizes.get(name.split("_")[-1], program.width)))
        for name, item in get_members(Workspace).items()
        if isinstance(name, str) and is_list(item)
    ]
    return {
        "operations": {entry[0] for entry in used.values()},
        "definitions": [*translator.type_definitions.values(), *translator.function_definitions.values()],
        "tables": [
            (name, translator.get_type_name(item), list(map(format_value, getattr(program, str(name)))))
            for name, item in element_types.items()
        ],
        "program": program,
        "setup": format_value(program.setup),
        "registers": list(map(format_value, program.registers)),
        "buffers": buffers,
        "inputs": [
            (layout.fields.get(name), field_indices.get(name), list(map(float, layout.tables.get(name, ()))))
            for name in model.inputs
        ],
        "recent_input_count": model.recent_input_count,
        "input_capacity": max(sum(capacities), 1),
        "estimate_capacity": estimate_capacity,
        "index_count": max([1, *[len(automaton.index_ranges) for automaton in model.automata]]),
        "report_size": estimation.REPORT_SIZE,
        "mismatch_code": estimation.MISMATCH,
        "variables": [
            (f"{automaton.name}_{name}", automaton_index * program.width + names.index(name))
            for automaton_index, (automaton, names) in enumerate(zip(model.automata, model.variable_names, strict=True))
            for name in automaton.measured
        ],
    }
