# The car of cruise_closed_loop.yaml, with the rule of its Lustre program. The figures are illustrative.
format: 1
description: The drive delivers more force than the controller asks for, so that the car would pass its limit.
model: ../models/cruise_closed_loop.yaml
cycle: 0.5
duration: 12
step: 0.25
speed: 2

variables:
  v:      {start: 14, rate: "(if(fallback, 0, force + excess) - 0.4 * v^2) / 1200", unit: m/s}
  force:  {start: 0, unit: N}
  excess: {start: 0, unit: N}
  scan:   {start: 0.5, rate: 1, unit: s}

rules:
  - {when: scan >= 0.5, set: {scan: 0, force: "min(max(600 * (15 - v), -2000), 2000)"}}
  - {at: 4, say: The drive begins to add 4500 N., set: {excess: 4500}}

request:
  speed: round(v + uniform(-0.1, 0.1), 2)
  target: 15
  cruise_state: start
  cruise_due: 0.5 - scan
  cruise_force: force

properties:
  below_limit: {always: v <= 25.5}
