# Ten trains in a steady wind, each on its own gradient; train 1 leads. Each cycle the zone controller proposes new
# movement authorities, and the trains get them only after a go. The figures are illustrative.
format: 1
description: The authorities move ahead of the trains, and now and then one meets its braking curve.
model: ../models/trains_ode.yaml
duration: 40
step: 0.1
speed: 2.5
each: i in 1..n

constants:
  n: 10
  length: 120
  wind: round(uniform(-5, 12), 1)
  slope[i]: round(uniform(-0.01, 0.01), 4)
  phase[i]: uniform(0, 6.28)

variables:
  x[i]:       {start: "900 * (n - i) + uniform(-40, 40)", rate: "max(v[i], 0)", unit: m}
  v[i]:       {start: "uniform(19, 21)", rate: "acceleration[i]", unit: m/s}
  brake[i]:   {start: released, choices: [released, service, emergency, holding]}
  ma[i]:      {start: "x[i] + 350", unit: m}
  limit[i]:   {start: 1e9, unit: m}    # where the line is closed to the train
  silence[i]: {start: 0, rate: 1, unit: s}

derived:
  drag[i]: 0.00005 * (v[i] - wind) * abs(v[i] - wind)
  acceleration[i]: >-
    if(brake[i] == released, 0.08 * tanh(21 + 2 * sin(time / 40 + phase[i]) - v[i]),
    if(brake[i] == holding, 0,
       -if(brake[i] == service, 0.9, 1.3) - 9.81 * slope[i] - drag[i]))
  stopping[i]: v[i]^2 / (2 * (0.85 + 9.81 * slope[i]))
  # The on-board curve is scanned once a step, so it looks half a step ahead.
  is_on_curve[i]: x[i] + 0.05 * v[i] + stopping[i] >= ma[i] - 10
  ahead[i]: if(i == 1, 1e9, x[i - 1] - length - 60)
  headroom[i]: {value: "min(ma[i], limit[i]) - x[i]", unit: m}
  victim: 1 + floor(uniform(0, n))

rules:
  - each: i in 1..n
    when: brake[i] == released and is_on_curve[i]
    set: {"brake[i]": service}
  - each: i in 1..n
    when: fallback or (brake[i] == released and silence[i] >= 5)
    set: {"brake[i]": emergency}
  - each: i in 1..n
    when: brake[i] != released and v[i] <= 0
    set: {"brake[i]": holding, "v[i]": 0}

command:
  ma[i]: min(limit[i], max(ma[i], min(ahead[i], x[i] + 420 + 200 * sin(time / 25 + phase[i]))))
  brake[i]: if(is_on_curve[i], brake[i], released)
  silence[i]: if(uniform(0, 1) < 0.1 and silence[i] < 3, silence[i], 0)    # the radio loses one in ten

request:
  n: n
  pos[i]: round(x[i] + uniform(-1, 1), 2)
  speed[i]: round(max(v[i] + uniform(-0.05, 0.05), 0), 2)
  ma[i]: round(ma[i], 1)
  slope[i]: slope[i]
  silence[i]: silence[i]
  wind: wind

upset:
  ma[victim]: x[victim] + uniform(0.2, 0.8) * stopping[victim]

properties:
  within_authority: {each: i in 1..n, always: "headroom[i] >= 0"}
  no_rear_end: {each: i in 2..n, never: "x[i] >= x[i - 1] - length"}

show: [v, headroom, brake]
