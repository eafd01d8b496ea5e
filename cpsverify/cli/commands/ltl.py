"""`cpsverify ltl`."""

import json
from pathlib import Path

import click

from cpsverify.cli.common.options import check_outputs, json_option
from cpsverify.engines.finite.bdd.bdd_engine import is_valid
from cpsverify.engines.finite.temporal.buchi import build_buchi_automaton
from cpsverify.model.errors import InputError
from cpsverify.model.terms import TRUE
from cpsverify.readers.temporal_formulas import read_ltl
from cpsverify.report.hoa import format_hoa
from cpsverify.util.budget import Budget, BudgetExceededError
from cpsverify.util.outputs import OutputKind

MAX_WORK = 30_000_000


@click.command()
@click.argument("text", metavar="FORMULA")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.hoa",
    help="Write the automaton here.",
)
@json_option
def command(text: str, output: Path | None, as_json: bool) -> None:
    """Print an LTL formula's Buchi automaton, and say whether the formula is satisfiable and valid."""
    check_outputs((output, OutputKind.BUCHI))
    ltl_formula = read_ltl(text)
    try:
        is_tautology = is_valid(ltl_formula, Budget(work=MAX_WORK))
        automaton = build_buchi_automaton(TRUE if is_tautology else ltl_formula, Budget(work=MAX_WORK))
    except BudgetExceededError, MemoryError:
        raise InputError("this formula's automaton is too large to construct; translate its subformulas") from None
    is_satisfiable, state_count = bool(automaton.accepting), len(automaton.edges)
    hoa = format_hoa(automaton, " ".join(text.split()))
    if output:
        output.write_text(hoa, "utf-8")
    if as_json:
        click.echo(json.dumps({"satisfiable": is_satisfiable, "valid": is_tautology, "states": state_count}))
        return
    classification = "valid" if is_tautology else "satisfiable, but not valid" if is_satisfiable else "unsatisfiable"
    click.echo(f"{classification}; its Buchi automaton has {state_count} state{'s' * (state_count != 1)}")
    if not output:
        click.echo(hoa, nl=False)
