"""The layout of an automaton's diagram.

Modes lie on an ellipse in depth-first order, so that most jumps connect neighbours and no arrow crosses
a third mode. The jumps between two modes share one arrow, labelled with their numbers.
"""

import cmath
from dataclasses import dataclass
from math import pi, sin

from cpsverify.model.network import Automaton, Jump
from cpsverify.report.plots.figure import truncate_label

MAX_MODES = 24
_HALF_HEIGHT = 15
_CHARACTER_WIDTH = 7.4
_SELF_LOOP_HEIGHT = 34


@dataclass(frozen=True)
class ModeBox:
    """Points are complex numbers, with the imaginary part growing downwards."""

    name: str
    text: str
    centre: complex
    is_initial: bool

    @property
    def half_size(self) -> complex:
        """The offset from the centre to a corner."""
        return complex(12 + _CHARACTER_WIDTH * len(self.text) / 2, _HALF_HEIGHT)

    def compute_border_point(self, towards: complex) -> complex:
        ray = towards - self.centre
        return self.centre + ray / max(abs(ray.real) / (self.half_size.real + 2), abs(ray.imag) / (_HALF_HEIGHT + 2))


@dataclass(frozen=True)
class JumpArrow:
    """A cubic Bezier curve."""

    points: tuple[complex, complex, complex, complex]
    tag: str

    @property
    def midpoint(self) -> complex:
        return sum(weight * point for weight, point in zip((1, 3, 3, 1), self.points, strict=True)) / 8


@dataclass(frozen=True)
class Diagram:
    """A diagram centred on the origin."""

    boxes: list[ModeBox]
    arrows: list[JumpArrow]

    @property
    def half_size(self) -> complex:
        extents = [(box.centre, box.half_size) for box in self.boxes] + [
            (arrow.midpoint, 26 + 10j) for arrow in self.arrows
        ]
        return complex(
            max(abs(centre.real) + extent.real for centre, extent in extents) + 6,
            max(abs(centre.imag) + extent.imag for centre, extent in extents) + 6,
        )


def get_non_idle_jumps(automaton: Automaton) -> list[Jump]:
    """Return the jumps in the order in which the diagram numbers them, from 1."""
    return [jump for jump in automaton.jumps if not jump.idle]


def compute_layout(automaton: Automaton) -> Diagram | None:
    """Return None if `automaton` has no mode or more than `MAX_MODES`."""
    mode_count = len(automaton.modes)
    if not 0 < mode_count <= MAX_MODES:
        return None
    texts = [truncate_label(mode.name, 20) for mode in automaton.modes]
    radius = 0 if mode_count == 1 else 1 / (2 * sin(pi / mode_count))
    x_radius, y_radius = radius * (_CHARACTER_WIDTH * max(map(len, texts)) + 90), radius * 100
    boxes = {}
    for index, mode in enumerate(_order_depth_first(automaton)):
        unit_vector = cmath.rect(1, pi + 2 * pi * index / mode_count)
        centre = complex(x_radius * unit_vector.real, y_radius * unit_vector.imag)
        boxes[mode] = ModeBox(automaton.modes[mode].name, texts[mode], centre, mode in automaton.start)
    jump_numbers: dict[tuple[int, int], list[str]] = {}
    for number, jump in enumerate(get_non_idle_jumps(automaton), 1):
        jump_numbers.setdefault((jump.source, jump.target), []).append(str(number))
    arrows = [
        JumpArrow(
            _compute_control_points(boxes[source], boxes[target], (target, source) in jump_numbers),
            ",".join(tags) if len(tags) < 3 else f"{tags[0]},…",
        )
        for (source, target), tags in jump_numbers.items()
    ]
    return Diagram(list(boxes.values()), arrows)


def _order_depth_first(automaton: Automaton) -> list[int]:
    order: list[int] = []
    pending = [*reversed(range(len(automaton.modes))), *automaton.start[:1]]
    while pending:
        if (mode := pending.pop()) not in order:
            order.append(mode)
            pending.extend(jump.target for jump in reversed(automaton.outgoing_jumps[mode]))
    return order


def _compute_control_points(
    source: ModeBox, target: ModeBox, is_bidirectional: bool
) -> tuple[complex, complex, complex, complex]:
    if source is target:
        outwards = 1j if source.centre.imag > 1 else -1j
        anchor = source.centre + outwards * (_HALF_HEIGHT + 1)
        return (
            anchor - 9,
            anchor - 26 + outwards * _SELF_LOOP_HEIGHT,
            anchor + 26 + outwards * _SELF_LOOP_HEIGHT,
            anchor + 9,
        )
    chord = target.centre - source.centre
    control_point = source.centre + chord / 2 - 1j * chord / abs(chord) * (30 if is_bidirectional else 12)
    start, end = source.compute_border_point(control_point), target.compute_border_point(control_point)
    return start, (start + 2 * control_point) / 3, (end + 2 * control_point) / 3, end
