"""The verdicts along one parameter, the others being fixed.

The slider is sampled evenly and around its current value, and each change of verdict is bisected down to one
step. Every sample is decided exactly; an interval between two samples with one verdict is assumed to share it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

from cpsverify.analysis.sweep.batch import Batch
from cpsverify.lowering.parameter_binding import bind_parameters
from cpsverify.model.settings import Settings
from cpsverify.model.template import Template, Value
from cpsverify.web.jobs.process import EmitEvent
from cpsverify.web.schemas import RegionRequest
from cpsverify.web.tasks.parameters import Slider, format_setting, list_controls
from cpsverify.web.tasks.query import build_settings, load_model

_EVEN_SAMPLE_COUNT = 24
_SECONDS_PER_SAMPLE = 2


class VerdictInterval(NamedTuple):
    low: Fraction
    high: Fraction
    verdict: str


def compute_regions(request: RegionRequest, emit_event: EmitEvent) -> None:
    template, settings = load_model(request), build_settings(request)
    if not isinstance(template, Template):
        return
    controls = [control for control in list_controls(template, settings.params) if control.name in request.names]
    # An integer can change the size of the model, so its samples share no proof and come last.
    groups = [[control for control in controls if control.declaration.type == "real"]]
    groups += [[control] for control in controls if control.declaration.type == "int"]
    for group in groups:
        sliders = {control.name: control.slider for control in group if control.slider}
        for name, intervals in scan_parameters(template, settings, sliders):
            serialized_intervals = [
                {"low": format_setting(low), "high": format_setting(high), "verdict": verdict}
                for low, high, verdict in intervals
            ]
            emit_event("region", {"name": name, "intervals": serialized_intervals})


def scan_parameters(
    template: Template, settings: Settings, sliders: Mapping[str, Slider]
) -> Iterator[tuple[str, list[VerdictInterval]]]:
    """Scan each slider in turn. All are open in one batch, so a proof found for one serves the others."""
    if not sliders:
        return
    batch = Batch(
        template,
        list(sliders),
        params=settings.params,
        horizon=settings.horizon,
        properties=settings.properties,
        seconds_per_point=_SECONDS_PER_SAMPLE,
    )
    bound_values = bind_parameters(template, settings.params)
    current_values = {name: get_number(bound_values, name) for name in sliders}

    def decide_values(scanned_name: str, values: Sequence[Fraction]) -> list[str]:
        columns = {name: values if name == scanned_name else [current_values[name]] * len(values) for name in sliders}
        return [outcome.reason.value for outcome in batch.decide_points(columns)]

    for name, slider in sliders.items():
        yield name, scan_slider(slider, current_values[name], partial(decide_values, name))


def scan_slider(
    slider: Slider, current_value: Fraction, decide_values: Callable[[Sequence[Fraction]], list[str]]
) -> list[VerdictInterval]:
    """Return the slider's maximal intervals of one verdict, in increasing order."""
    positions, step = slider
    centre = round(current_value / step)
    offsets = [0, *(sign * 4**exponent for exponent in range(len(positions).bit_length()) for sign in (-1, 1))]
    pending = {*positions[:: len(positions) // _EVEN_SAMPLE_COUNT + 1], positions[-1]}
    pending |= {centre + offset for offset in offsets if centre + offset in positions}
    verdicts: dict[int, str] = {}
    while samples := sorted(pending - verdicts.keys()):
        verdicts.update(zip(samples, decide_values([position * step for position in samples]), strict=True))
        pending = {(low + high) // 2 for low, high in pairwise(sorted(verdicts)) if verdicts[low] != verdicts[high]}
    runs = [(verdict, list(run)) for verdict, run in groupby(sorted(verdicts), verdicts.__getitem__)]
    return [VerdictInterval(run[0] * step, run[-1] * step, verdict) for verdict, run in runs]


def get_number(values: Mapping[str, Value], name: str) -> Fraction:
    """Return the value of a numeric parameter, or of an element such as `pos[2]`."""
    array_name, _, index = name.removesuffix("]").partition("[")
    value = values[array_name]
    number = value[int(index) - 1] if isinstance(value, tuple) else value
    assert isinstance(number, Fraction)
    return number
