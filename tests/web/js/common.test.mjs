import assert from "node:assert/strict";
import test from "node:test";

import { formatDuration } from "../../../cpsverify/web/static/common/format.js";
import { decodeJsonLines } from "../../../cpsverify/web/static/common/ndjson.js";
import { computeState, findNearestStep } from "../../../cpsverify/web/static/common/trace_state.js";

test("JSON lines are decoded across any chunk boundary", async () => {
  const bytes = new TextEncoder().encode('{"a": "≈1"}\n[2]\n');
  const stream = ReadableStream.from([...bytes].map((byte) => Uint8Array.of(byte)));
  assert.deepEqual(await Array.fromAsync(decodeJsonLines(stream)), [{ a: "≈1" }, [2]]);
});

test("a state accumulates the changes up to its step", () => {
  const steps = [{ changes: [["x", "0"], ["y", "0"]] }, { changes: [["x", "1"]] }, { changes: [["y", "2"]] }];
  assert.deepEqual([...computeState(steps, 1)], [["x", "1"], ["y", "0"]]);
});

test("a click at a jump selects the state after it", () => {
  assert.equal(findNearestStep([10, 50, 50, 90], 48), 2);
});

test("a duration takes the largest unit that fits", () => {
  assert.deepEqual([0.0015, 2, 90, 172800].map(formatDuration), ["1.5 ms", "2 s", "1.5 min", "2 d"]);
});
