// The visible interval {start, end} of the timelines, in Unix seconds.

const MIN_SPAN_SECONDS = 0.5;
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

export function zoomWindow({ start, end }, factor) {
  const halfSpan = Math.max(MIN_SPAN_SECONDS, (end - start) * factor) / 2;
  return { start: (start + end) / 2 - halfSpan, end: (start + end) / 2 + halfSpan };
}

export function panWindow({ start, end }, fraction) {
  return { start: start + fraction * (end - start), end: end + fraction * (end - start) };
}

/** Return the part of the window between two fractions of its width, in either order. */
export function sliceWindow({ start, end }, ...fractions) {
  const [first, last] = fractions.toSorted((a, b) => a - b).map((fraction) => start + fraction * (end - start));
  return { start: first, end: last };
}

/** Return at most `maxCount` round times within the window. */
export function computeTicks({ start, end }, maxCount) {
  const minStep = (end - start) / maxCount;
  const step = TICK_SECONDS.find((seconds) => seconds > minStep) ?? (Math.floor(minStep / 86400) + 1) * 86400;
  const firstIndex = Math.ceil(start / step);
  return Array.from({ length: Math.floor(end / step) - firstIndex + 1 }, (_, index) => (firstIndex + index) * step);
}
