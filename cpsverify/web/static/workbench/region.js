// A slider's region: sorted intervals {low, high, verdict} of slider positions with one verdict.

/** Return the intervals with `left` and `width` as percentages of the slider's track. */
export function layOutRegion(intervals, { low, high, step }) {
  const toPercent = (value) => Math.min(100, Math.max(0, (100 * (value - low)) / (high - low)));
  return intervals.map((interval) => {
    const left = toPercent(Number(interval.low) - step / 2);
    return { verdict: interval.verdict, left, width: toPercent(Number(interval.high) + step / 2) - left };
  });
}

export function describeRegion(intervals) {
  const safeIntervals = intervals.filter(({ verdict }) => verdict === "safe");
  if (!safeIntervals.length) return "no safe value found";
  return `safe: ${safeIntervals.map(({ low, high }) => (low === high ? low : `${low} to ${high}`)).join(", ")}`;
}
