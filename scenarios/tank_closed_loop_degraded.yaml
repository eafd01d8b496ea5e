# The tank of tank_closed_loop.yaml, with the rule of its Lustre program. The figures are illustrative.
format: 1
description: The pump delivers three times its rate, so that the tank would overflow between two samples.
model: ../models/tank_closed_loop.yaml
duration: 30
step: 0.25
speed: 5

variables:
  level: {start: 6, rate: "if(fallback, 0, if(pump == filling, fill, -2))", unit: in}
  fill:  {start: 1, unit: in/s}
  pump:  {start: filling, choices: [filling, draining]}
  scan:  {start: 1.5, rate: 1, unit: s}

rules:
  - {when: scan >= 1.5, set: {scan: 0, pump: "if(level >= 10, draining, if(level <= 5, filling, pump))"}}
  - {at: 9, say: The pump's regulator fails open., set: {fill: 3}}

request:
  level0: level
  pump: pump
  switch_state: if(pump == filling, on, none)
  switch_due: 1.5 - scan

properties:
  in_range: {always: 1 <= level <= 12}
