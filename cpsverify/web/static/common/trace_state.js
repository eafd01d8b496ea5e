// A trace is a list of steps, each with the [name, value] pairs that changed.

/** Return a Map with the value of every name after step `stepIndex`. */
export function computeState(steps, stepIndex) {
  return new Map(steps.slice(0, stepIndex + 1).flatMap((step) => step.changes));
}

/** Return the index of the cursor nearest to `position`; of equally near cursors, the last. */
export function findNearestStep(cursors, position) {
  const getDistance = (index) => Math.abs(cursors[index] - position);
  return cursors.reduce((best, _, index) => (getDistance(index) <= getDistance(best) ? index : best), 0);
}
