// Counts, durations and clock times. The server formats the values of a model.

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatDuration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [scale, unit] = units.find(([scale]) => seconds >= scale) ?? [0.001, "ms"];
  return `${Number((seconds / scale).toPrecision(3))} ${unit}`;
}

/** Format Unix `seconds` in the browser's time zone. */
export function formatTime(seconds, { hasDate = false, fractionDigits } = {}) {
  const date = new Date(seconds * 1000);
  const parts = { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: fractionDigits };
  const time = date.toLocaleTimeString("en-GB", parts);
  return hasDate ? `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${time}` : time;
}
