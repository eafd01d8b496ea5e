# A level crossing with two tracks. The barrier's weight helps its motor more the lower it leans, and a new
# train appears on a track when the last has gone. The figures are illustrative.
format: 1
description: Trains pass on both tracks, and the barrier is down for each.
model: ../models/barrier.yaml
duration: 120
step: 0.25
speed: 10
each: i in 1..n

constants:
  n: 2

params:
  n: n

variables:
  x[i]:       {start: "-1100 - 600 * i + uniform(-50, 50)", rate: "max(v[i], 0)", unit: m}
  v[i]:       {start: "uniform(32, 38)", rate: "acceleration[i]", unit: m/s}
  section[i]: {start: far, choices: [far, near, gone]}
  lights:     {start: dark, choices: [dark, warning, red]}
  warned:     {start: 0, rate: 1, unit: s}
  arm:        {start: up, choices: [up, lowering, down, raising]}
  angle:      {start: 90, rate: turning, unit: deg}
  motor:      {start: 10, unit: deg/s}

derived:
  acceleration[i]: if(fallback, -tanh(v[i]) - 0.0001 * v[i]^2, 0.03 * tanh(36 - v[i]))
  weight: 0.5 * cos(angle / 57.3)
  turning: if(arm == lowering, -motor * (1.1 + weight), if(arm == raising, motor * (1.5 - weight), 0))
  occupied: "any(i in 1..n: section[i] == near)"

rules:
  - {each: i in 1..n, when: "section[i] == far and x[i] >= -900", set: {"section[i]": near}}
  - {each: i in 1..n, when: "section[i] == near and x[i] >= 200", set: {"section[i]": gone}}
  - each: i in 1..n
    when: x[i] >= 2500
    set: {"section[i]": far, "x[i]": "uniform(-3500, -2500)", "v[i]": "uniform(28, 42)"}
  - {when: lights == dark and occupied, set: {lights: warning, warned: 0}}
  - {when: lights == warning and warned >= 7.75, set: {lights: red, arm: lowering}}
  - {when: lights == red and not occupied, set: {lights: dark, arm: raising}}
  - {when: arm == lowering and angle <= 0, set: {arm: down, angle: 0}}
  - {when: arm == raising and angle >= 90, set: {arm: up, angle: 90}}

request:
  pos[i]: round(x[i] + uniform(-2, 2), 1)
  speed[i]: round(max(v[i] + uniform(-0.1, 0.1), 0), 1)
  section[i]: section[i]
  lights: lights
  warned: if(lights == warning, warned, 0)
  arm: arm
  angle_now: angle
  swing: round(motor * uniform(0.95, 1), 1)

upset: {"x[1]": "uniform(-300, -100)", "section[1]": near, lights: warning, warned: 1, arm: up, angle: 90}

properties:
  road_closed: {each: i in 1..n, never: "section[i] == near and x[i] >= -20 and arm != down"}

show: [x, angle, lights]
