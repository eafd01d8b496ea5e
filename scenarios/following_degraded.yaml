format: 1
extends: following.yaml
description: A throttle sticks open, so that a follower would drive into the car ahead.
duration: 10

variables:
  is_stuck[i]: false

derived:
  acceleration[i]: if(fallback, if(v[i] > 0, -braking[i] - 0.0004 * v[i]^2, 0), if(is_stuck[i], 3, demand[i]))

rules:
  - {at: 3, say: "The throttle of car 2 sticks, at 3 m/s^2.", set: {"is_stuck[2]": true}}
