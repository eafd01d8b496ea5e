# Warehouse vehicles, each on its own lane through one zone. Each cycle the arbiter proposes which waiting vehicle
# may cross. A vehicle that has gone parks 15 m further on. The figures are illustrative.
format: 1
description: The vehicles queue at the zone and cross it one at a time.
model: ../models/junction.yaml
duration: 40
step: 0.05
speed: 4
each: i in 1..n

constants:
  n: 6
  cruise[i]: uniform(1.2, 1.8)

params:
  n: n

variables:
  x[i]:       {start: "-2 - 1.5 * i + uniform(-0.5, 0.5)", rate: "v[i]", unit: m}
  phase[i]:   {start: approaching, choices: [approaching, waiting, crossing, gone]}
  zone_state: {start: free, choices: [free, busy]}

derived:
  v[i]: {value: "if(fallback or phase[i] == waiting or x[i] >= 15, 0, cruise[i] * (1 + 0.05 * sin(x[i])))", unit: m/s}
  next: "sum(i in 1..n: if(phase[i] == waiting and all(k in 1..i - 1: phase[k] != waiting), i, 0))"
  occupancy: "sum(i in 1..n: if(0 <= x[i] <= 3, 1, 0))"

rules:
  - {each: i in 1..n, when: "phase[i] == approaching and x[i] >= -0.9", set: {"phase[i]": waiting}}
  - {each: i in 1..n, when: "phase[i] == crossing and x[i] >= 3.6", set: {"phase[i]": gone, zone_state: free}}

command:
  phase[i]: if(zone_state == free and i == next, crossing, phase[i])
  zone_state: if(next > 0, busy, zone_state)

request:
  pos[i]: round(x[i] + uniform(-0.03, 0.03), 2)
  speed[i]: round(cruise[i], 2)
  phase[i]: phase[i]
  zone_state: zone_state

upset: {"phase[1]": crossing, "x[1]": "uniform(0, 2)", "phase[2]": crossing, "x[2]": "uniform(-0.9, -0.5)"}

properties:
  exclusive: {always: occupancy <= 1}

show: [x, phase, occupancy]
