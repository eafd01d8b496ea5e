format: 1
extends: platoon.yaml
description: A tachometer freezes and its car speeds up, so that it could not stop behind the car ahead.
duration: 15

variables:
  frozen[i]: {start: 0, unit: m/s}    # the reading of a frozen tachometer, or 0

derived:
  acceleration[i]: >-
    if(drive[i] == cruise, if(frozen[i] > 0, 3, 0.5 * tanh(2 * (target[i] - v[i]))),
       if(drive[i] == stopped, 0, -0.002 * v[i]^2 - if(drive[i] == braking, 0.8 * 9.81 * grip, 0)))

rules:
  - {at: 5, say: "The tachometer of car 2 freezes, and its drive opens up.", set: {"frozen[2]": "v[2]"}}
  - {at: 7.3, say: The leader's wheels lock solid., set: {"drive[1]": stopped, "v[1]": 0}}

request:
  speed[i]: round(if(frozen[i] > 0, frozen[i], max(v[i] + uniform(-0.1, 0.1), 0)), 2)
