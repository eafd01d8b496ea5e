// Draws one plant's decisions and latencies on a canvas. Height and pattern repeat what colour says.

import { findRuns, scaleLatency } from "./buckets.js";

const HEIGHT = 46;
const BAND_CENTRE = 36;
const BAND_HEIGHTS = { go: 8, "no-go": 18, undecided: 18 };
const LATENCY_BASELINE = 24;
const LATENCY_HEIGHT = 19;
const DEFAULT_BUDGET_MS = 1000;

export function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const variables = { go: "go-fill", "no-go": "no-go-fill", undecided: "undecided-fill", muted: "muted", accent: "accent", text: "text", surface: "surface" };
  return Object.fromEntries(Object.entries(variables).map(([name, variable]) => [name, style.getPropertyValue(`--${variable}`)]));
}

function drawLine(context, colour, dash, points) {
  context.strokeStyle = colour;
  context.setLineDash(dash);
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.stroke();
}

/** `cursorFraction` is the position of the selected decision across the width, if there is one. */
export function drawTimeline(canvas, plant, { width, palette, cursorFraction }) {
  canvas.width = width * devicePixelRatio;
  canvas.height = HEIGHT * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const bucketWidth = width / plant.timeline.length;
  const getLatencyY = (latencyMs) => LATENCY_BASELINE - LATENCY_HEIGHT * scaleLatency(latencyMs, plant.budget_ms || DEFAULT_BUDGET_MS);

  for (const { kind, start, end } of findRuns(plant.timeline)) {
    const [left, right] = [start * bucketWidth, end * bucketWidth];
    if (kind === "silent") drawLine(context, palette.muted, [2, 3], [[left, BAND_CENTRE + 0.5], [right, BAND_CENTRE + 0.5]]);
    if (!BAND_HEIGHTS[kind]) continue;
    context.fillStyle = palette[kind];
    context.fillRect(left, BAND_CENTRE - BAND_HEIGHTS[kind] / 2, right - left, BAND_HEIGHTS[kind]);
    context.fillStyle = palette.surface;
    if (kind === "undecided") context.fillRect(left, BAND_CENTRE - 2, right - left, 4);
  }
  for (const match of plant.timeline.matchAll(/[gnu]+/g)) {
    const points = plant.latencies_ms.slice(match.index, match.index + match[0].length).flatMap((latencyMs, offset) =>
      [0, 1].map((side) => [(match.index + offset + side) * bucketWidth, getLatencyY(latencyMs)]),
    );
    drawLine(context, palette.accent, [], points);
  }
  if (cursorFraction !== undefined) drawLine(context, palette.text, [], [[cursorFraction * width, 0], [cursorFraction * width, HEIGHT]]);
  const budgetY = LATENCY_BASELINE - LATENCY_HEIGHT + 0.5;
  context.globalAlpha = 0.45;
  if (plant.budget_ms) drawLine(context, palette.muted, [5, 4], [[0, budgetY], [width, budgetY]]);
}
