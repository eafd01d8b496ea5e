import assert from "node:assert/strict";
import test from "node:test";

import { findRuns, resolveClick, scaleLatency } from "../../../cpsverify/web/static/live/buckets.js";
import { computeTicks, panWindow, sliceWindow, zoomWindow } from "../../../cpsverify/web/static/live/time_window.js";

const WINDOW = { start: 100, end: 160 };

test("equal buckets form one run", () => {
  assert.deepEqual(findRuns("ggns").map(Object.values), [["go", 0, 2], ["no-go", 2, 3], ["silent", 3, 4]]);
});

test("a click near a no-go selects it", () => {
  assert.deepEqual(resolveClick("gggggng", 3), { index: 5, isNoGo: true });
  assert.deepEqual(resolveClick("gggggng", 1), { index: 1, isNoGo: false });
});

test("latency is 1 at the budget, and clamped", () => {
  assert.deepEqual([0, 1, 100, 1e9].map((latencyMs) => scaleLatency(latencyMs, 100)), [0, 0.5, 1, 1.15]);
});

test("the window zooms, pans and slices", () => {
  assert.deepEqual(zoomWindow(WINDOW, 0.5), { start: 115, end: 145 });
  assert.deepEqual(zoomWindow(WINDOW, 0), { start: 129.75, end: 130.25 });
  assert.deepEqual(panWindow(WINDOW, -0.5), { start: 70, end: 130 });
  assert.deepEqual(sliceWindow(WINDOW, 1, 0.5), { start: 130, end: 160 });
});

test("ticks are round and few at any span", () => {
  assert.deepEqual(computeTicks(WINDOW, 5), [105, 120, 135, 150]);
  assert.ok(computeTicks({ start: 0, end: 1e9 }, 5).length <= 5);
});
