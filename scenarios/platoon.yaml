# Driverless lorries in a port; car 1 leads. Each cycle a coordinator proposes their speeds. A car whose
# radar sees less than 25 m brakes by itself, as hard as the surface allows. The figures are illustrative.
format: 1
description: The platoon speeds up and slows down together on a surface that varies.
model: ../models/platoon.yaml
duration: 30
step: 0.1
speed: 3
each: i in 1..n

constants:
  n: 5
  length: 12

variables:
  x[i]:       {start: "45 * (n - i) + uniform(-2, 2)", rate: "max(v[i], 0)", unit: m}
  v[i]:       {start: "uniform(8.5, 9.5)", rate: "acceleration[i]", unit: m/s}
  target[i]:  {start: "v[i]", unit: m/s}
  drive[i]:   {start: cruise, choices: [cruise, tripped, braking, stopped]}
  tripped_for[i]: {start: 0, rate: 1, unit: s}
  surface:    {start: 0.65, rate: (weather - surface) / 4}
  weather:    0.65

derived:
  grip: surface + 0.04 * sin(time / 3)
  gap[i]: {value: "if(i == 1, 33, x[i - 1] - x[i] - length)", unit: m}
  acceleration[i]: >-
    if(drive[i] == cruise, 0.5 * tanh(2 * (target[i] - v[i])),
       if(drive[i] == stopped, 0, -0.002 * v[i]^2 - if(drive[i] == braking, 0.8 * 9.81 * grip, 0)))
  victim: 2 + floor(uniform(0, n - 1))

rules:
  - each: i in 1..n
    when: drive[i] == cruise and (fallback or gap[i] <= 25 + 0.1 * v[i])
    set: {"drive[i]": tripped, "tripped_for[i]": 0}
  - each: i in 1..n
    when: drive[i] == tripped and tripped_for[i] >= 0.4
    set: {"drive[i]": braking}
  - each: i in 1..n
    when: drive[i] != cruise and v[i] <= 0
    set: {"drive[i]": stopped, "v[i]": 0}

command:
  target[i]: round(max(9 + 1.5 * sin(time / 6) + 0.1 * (gap[i] - 33), 0), 2)

request:
  n: n
  pos[i]: round(x[i] + uniform(-0.1, 0.1), 2)
  speed[i]: round(max(v[i] + uniform(-0.1, 0.1), 0), 2)
  target[i]: target[i]
  grip: round(surface - 0.04, 3)

upset:
  target[victim]: round(uniform(17, 24), 2)

properties:
  no_collision: {each: i in 2..n, always: "gap[i] > 0"}

show: [v, gap, grip, drive]
