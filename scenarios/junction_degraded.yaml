format: 1
extends: junction.yaml
description: A vehicle's drive runs away, so that it would overrun its stop and enter the occupied zone.
duration: 10

variables:
  is_runaway[i]: false

derived:
  v[i]:
    value: >-
      if(fallback or x[i] >= 15, 0,
         if(is_runaway[i], 2.5, if(phase[i] == waiting, 0, cruise[i] * (1 + 0.05 * sin(x[i])))))
    unit: m/s

rules:
  - {at: 2, say: The drive of vehicle 6 runs away., set: {"is_runaway[6]": true}}
