"""Subsets of the real line, as ascending lists of disjoint segments."""

from collections.abc import Iterable, Sequence
from operator import itemgetter

from cpsverify.parametric.bounds.roots import Number

type End = tuple[Number, int]
"""A number and an infinitesimal offset: 0 if the end is closed, else 1 for a lower end and -1 for an upper end."""

type Segment = tuple[End, End]
type Segments = list[Segment]


def intersect_segments(first: Segments, second: Segments) -> Segments:
    overlaps = ((max(left[0], right[0]), min(left[1], right[1])) for left in first for right in second)
    return [(low, high) for low, high in overlaps if low <= high]


def merge_segments(segments: Iterable[Segment]) -> Segments:
    merged: Segments = []
    for low, high in sorted(segments, key=itemgetter(0)):
        if merged and low <= (merged[-1][1][0], merged[-1][1][1] + 1):
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged


def find_segment(segments: Sequence[Segment], number: Number) -> Segment | None:
    return next((segment for segment in segments if segment[0] <= (number, 0) <= segment[1]), None)
