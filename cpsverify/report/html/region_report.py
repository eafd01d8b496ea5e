"""The report of `synth`: one self-contained HTML file."""

from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from cpsverify import __version__
from cpsverify.analysis.synthesis.formula import format_number
from cpsverify.analysis.synthesis.synthesizer import Region
from cpsverify.lowering.network import resolve_horizon
from cpsverify.parametric.runtime.instances import iter_parameter_names, make_evaluator
from cpsverify.report.html.templating import render_template
from cpsverify.report.plots.region_plot import plot_region
from cpsverify.util.outputs import FilePath


def write_region_report(region: Region, command: str, path: FilePath) -> None:
    """`command` is the command line that gave `region`."""
    with TemporaryDirectory() as directory:
        plot_region(region, plot_path := Path(directory) / "region.svg")
        plot_base64 = b64encode(plot_path.read_bytes()).decode()
    query = region.query
    html = render_template(
        "region.html",
        region=region,
        name=query.template.name,
        properties=query.properties or tuple(query.template.properties),
        parameters={name: value for name, value in query.initial_values.items() if name not in region.over},
        horizon=_format_horizon(region),
        units={name: declaration.unit for name, declaration in query.template.parameters.items()},
        plot_base64=plot_base64,
        command=command,
        version=__version__,
        timestamp=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    )
    Path(path).write_text(html, encoding="utf-8", errors="replace")


def _format_horizon(region: Region) -> str:
    template = region.query.template
    read = iter_parameter_names(template, template.horizon) if template.horizon and not region.query.horizon else ()
    if names := sorted({*read} & {*region.query.open}):
        return f"the model's, which depends on {', '.join(names)}"
    evaluator = make_evaluator(region.query, region.query.encode_initial_values())
    horizon = resolve_horizon(evaluator, region.query.horizon)
    return "all time" if horizon is None else format_number(horizon)
