# Cars under adaptive cruise control; car 1 leads. Each cycle the controllers propose their accelerations. The
# model's reaction time of 0.3 s covers the lease, so 10 Hz is enough here. The figures are illustrative.
format: 1
description: The leader speeds up and slows down, and each follower keeps its time gap.
model: ../models/following.yaml
cycle: 0.1
duration: 20
step: 0.05
speed: 2
each: i in 1..n

constants:
  n: 8
  length: 4.5
  braking[i]: uniform(6, 7.5)

variables:
  x[i]:      {start: "40 * (n - i) + uniform(-2, 2)", rate: "max(v[i], 0)", unit: m}
  v[i]:      {start: "uniform(19.5, 20.5)", rate: "acceleration[i]", unit: m/s}
  demand[i]: {start: 0, unit: m/s^2}
  bias[i]:   {start: 0, unit: m}    # what the radar adds to the gap

derived:
  gap[i]: {value: "if(i == 1, 35, x[i - 1] - x[i] - length)", unit: m}
  acceleration[i]: if(fallback, if(v[i] > 0, -braking[i] - 0.0004 * v[i]^2, 0), demand[i])
  cruise[i]: >-
    if(i == 1, 20 + 2 * sin(time / 3) - v[i], 0.2 * (gap[i] + bias[i] - 5 - 1.5 * v[i]) + 0.6 * (v[i - 1] - v[i]))
  victim: 2 + floor(uniform(0, n - 1))

command:
  demand[i]: min(max(cruise[i], -3), 2)

request:
  n: n
  pos[i]: round(x[i] + uniform(-0.2, 0.2), 2)
  speed[i]: round(max(v[i] + uniform(-0.1, 0.1), 0), 2)

upset:
  x[victim]: x[victim - 1] - uniform(6, 12)

properties:
  no_collision: {each: i in 2..n, always: "gap[i] >= 0"}

show: [v, gap]
