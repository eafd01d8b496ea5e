# A multirotor that follows a moving waypoint in a steady wind. Each cycle the autopilot proposes a thrust. The
# model's reaction time of 0.3 s covers the lease, so 10 Hz is enough here. The figures are illustrative.
format: 1
description: The drone circles 20 m inside the fence.
model: ../models/geofence.yaml
cycle: 0.1
duration: 30
step: 0.05
speed: 3

constants:
  wx: round(uniform(1, 4), 1)
  wy: round(uniform(-2, 0), 1)

variables:
  x:     {start: 0, rate: vx, unit: m}
  y:     {start: 80, rate: vy, unit: m}
  vx:    {start: -8, rate: "if(fallback, -2 * vx, ax) - 0.2 * (vx - wx)", unit: m/s}
  vy:    {start: 0, rate: "if(fallback, -2 * vy, ay) - 0.2 * (vy - wy)", unit: m/s}
  ax:    {start: 0, unit: m/s^2}
  ay:    {start: 0, unit: m/s^2}
  orbit: {start: 80, unit: m}

derived:
  distance: {value: sqrt(x^2 + y^2), unit: m}
  speed:    {value: sqrt(vx^2 + vy^2), unit: m/s}
  # The velocity that the autopilot aims at: towards the waypoint, and at most 10 m/s along each axis.
  target_vx: 10 * tanh((-orbit * sin((time + 2) / 10) - x) / 20)
  target_vy: 10 * tanh((orbit * cos((time + 2) / 10) - y) / 20)

command:
  ax: min(max(2 * (target_vx - vx), -5), 5)
  ay: min(max(2 * (target_vy - vy), -5), 5)

request:
  px: x
  py: y
  ux: vx
  uy: vy
  wx: wx
  wy: wy

upset: {x: "uniform(97, 99)", y: 0, vx: "uniform(8, 12)"}

properties:
  inside: {always: distance <= 100}

show: [distance, speed]
