"""The HTML view of a result in a notebook."""

from cpsverify.model.results import Result
from cpsverify.report.html.templating import render_template, step_to_cells
from cpsverify.report.notation import sort_by_severity

MAX_PROPERTIES = 40
MAX_RUNS = 3
MAX_STEPS = 50
MAX_COLUMNS = 30


def format_result_html(result: Result) -> str:
    """A table of verdicts and the first traces, with no script and no style that reaches outside it."""
    ranked = sort_by_severity(result.properties)
    runs = []
    for property_result in [
        property_result for property_result in ranked if property_result.trace or property_result.witness
    ][:MAX_RUNS]:
        steps = list(enumerate(map(step_to_cells, property_result.trace or property_result.witness or ())))[-MAX_STEPS:]
        names = list(steps[0][1])
        changing = {name for name in names if len({step.get(name) for _, step in steps}) > 1}
        selected = set(sorted(names, key=lambda name: name not in changing)[:MAX_COLUMNS])
        columns = [name for name in names if name in selected]
        runs.append(
            {"result": property_result, "steps": steps, "columns": columns, "hidden": len(names) - len(selected)}
        )
    return render_template("notebook.html", result=result, properties=ranked[:MAX_PROPERTIES], runs=runs)
