// A timeline is a string with one character for each time bucket.

export const BUCKET_KINDS = { g: "go", n: "no-go", u: "undecided", s: "silent", " ": "none" };

const LATENCY_DECADES = 4;
const CLICK_TOLERANCE_BUCKETS = 2;

/** Return {kind, start, end} for each run of equal buckets. */
export function findRuns(timeline) {
  return [...timeline.matchAll(/(.)\1*/g)].map((match) => ({
    kind: BUCKET_KINDS[match[1]],
    start: match.index,
    end: match.index + match[0].length,
  }));
}

/** Return the bucket that a click on `clickedIndex` means: the nearest no-go within the tolerance, if any. */
export function resolveClick(timeline, clickedIndex) {
  for (let distance = 0; distance <= CLICK_TOLERANCE_BUCKETS; distance++) {
    const index = [clickedIndex - distance, clickedIndex + distance].find((index) => ["n", "u"].includes(timeline[index]));
    if (index !== undefined) return { index, isNoGo: true };
  }
  return { index: clickedIndex, isNoGo: false };
}

/** Map a latency to a height on a log scale, on which the budget is 1 and a ten-thousandth of it is 0. */
export function scaleLatency(latencyMs, budgetMs) {
  return Math.min(1.15, Math.max(0, 1 + Math.log10(latencyMs / budgetMs) / LATENCY_DECADES));
}
