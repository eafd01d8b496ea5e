# Ten trains on a rolling line in a gusty wind; train 1 leads. Each cycle the zone controller proposes new
# movement authorities, and the trains get them only after a go. The figures are illustrative.
format: 1
description: The authorities move ahead of the trains, and now and then one has to slow down.
model: ../models/trains.yaml
duration: 40
step: 0.25
speed: 2.5
each: i in 1..n

constants:
  n: 10
  length: 120
  phase[i]: uniform(0, 6.28)

variables:
  x[i]:       {start: "900 * (n - i) + uniform(-40, 40)", rate: "max(v[i], 0)", unit: m}
  v[i]:       {start: "uniform(19, 21)", rate: "acceleration[i]", unit: m/s}
  brake[i]:   {start: released, choices: [released, service, emergency, holding]}
  ma[i]:      {start: "x[i] + 450", unit: m}
  limit[i]:   {start: 1e9, unit: m}    # where the line is closed to the train
  silence[i]: {start: 0, rate: 1, unit: s}

derived:
  wind:     4 + 5 * sin(time / 11) + 2 * sin(time / 3)
  slope[i]: 0.01 * sin(x[i] / 3000)
  drag[i]:  0.00005 * (v[i] - wind) * abs(v[i] - wind)
  acceleration[i]: >-
    if(brake[i] == released, 0.08 * tanh(21 + 2 * sin(time / 40 + phase[i]) - v[i]),
    if(brake[i] == holding, 0,
       -if(brake[i] == service, 0.9, 1.3) - 9.81 * sin(slope[i]) - drag[i]))
  # The steepest descent that a train can meet before it stands, and its own cautious braking distance.
  descent[i]: slope[i] - 0.002
  stopping[i]: 2 * (v[i] + 0.5)^2 / (3 * (0.89 + 9.81 * descent[i]))
  ahead[i]: if(i == 1, 1e9, x[i - 1] - length - 60)
  headroom[i]: {value: "min(ma[i], limit[i]) - x[i]", unit: m}
  victim: 1 + floor(uniform(0, n))

rules:
  - each: i in 1..n
    when: brake[i] == released and x[i] + 0.25 * v[i] >= ma[i] - 10 - stopping[i]
    set: {"brake[i]": service}
  - each: i in 1..n
    when: fallback or (brake[i] == released and silence[i] >= 5)
    set: {"brake[i]": emergency}
  - each: i in 1..n
    when: brake[i] != released and v[i] <= 0
    set: {"brake[i]": holding, "v[i]": 0}

command:
  ma[i]: min(limit[i], max(ma[i], min(ahead[i], x[i] + 560 + 230 * sin(time / 25 + phase[i]))))
  brake[i]: released
  silence[i]: if(uniform(0, 1) < 0.1 and silence[i] < 3, silence[i], 0)    # the radio loses one in ten

request:
  n: n
  pos[i]: round(x[i] + uniform(-1, 1), 2)
  speed[i]: round(max(v[i] + uniform(-0.05, 0.05), 0), 2)
  ma[i]: round(ma[i], 1)
  slope[i]: round(descent[i], 4)
  silence[i]: silence[i]
  wind: round(wind, 1)

upset:
  ma[victim]: x[victim] + uniform(0.2, 0.9) * stopping[victim]

properties:
  within_authority: {each: i in 1..n, always: "headroom[i] >= 0"}
  no_rear_end: {each: i in 2..n, never: "x[i] >= x[i - 1] - length"}

show: [v, headroom, brake]
