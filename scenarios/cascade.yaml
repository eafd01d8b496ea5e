# Three tanks that drain into each other by Torricelli's law. Each second a controller proposes the pump's
# setting and the valves' openings. The figures are illustrative.
format: 1
description: The feed rises until the float switch stops the pump, which later starts again.
model: ../models/cascade.yaml
duration: 240
step: 0.5
speed: 20
each: i in 1..3

variables:
  level[i]: {start: "uniform(1, 1.2)", rate: "inflow[i] - outflow[i]", unit: m}
  valve[i]: 0.5
  feed:     {start: 0.01, unit: m/s}
  pump:     {start: running, choices: [running, coasting, stopped]}
  coasted:  {start: 0, rate: 1, unit: s}
  stuck:    false

derived:
  outflow[i]: 0.02 * valve[i] * sqrt(max(level[i], 0))
  upper: level[1]     # the true values of the model's variables
  middle: level[2]
  lower: level[3]
  pumped: if(pump == running, feed, if(pump == coasting, feed * exp(-coasted), 0))
  inflow[i]: if(i == 1, pumped, outflow[i - 1])

rules:
  - {when: "pump == running and (fallback or level[1] >= 1.7)", set: {pump: coasting, coasted: 0}}
  - {when: pump == coasting and coasted >= 3, set: {pump: stopped}}
  - {each: i in 1..3, when: fallback, set: {"valve[i]": 0}}

command:
  feed: round(0.015 + 0.005 * sin(time / 50), 4)
  valve[i]: round(if(stuck and i == 3, 0, min(max(0.5 + if(i == 1, 0, level[i] - 1), 0.1), 1)), 2)
  pump: if(pump == stopped and level[1] < 1.2, running, pump)

request:
  level[i]: round(level[i] + uniform(-0.005, 0.005), 3)
  valve[i]: valve[i]
  feed: feed
  pump_now: pump

upset: {"level[3]": "uniform(1.9, 1.98)", "valve[2]": 1, "valve[3]": 0}

properties:
  no_overflow: {each: i in 1..3, never: "level[i] > 2"}
  not_dry: {always: "level[3] >= 0.2"}

show: [level, valve, pump]
