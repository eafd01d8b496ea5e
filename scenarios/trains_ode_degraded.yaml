format: 1
extends: trains_ode.yaml
description: A service brake fades, so that its train would overrun its authority.
variables:
  service_brake[i]: {start: 0.9, unit: m/s^2}

derived:
  acceleration[i]: >-
    if(brake[i] == released, 0.08 * tanh(21 + 2 * sin(time / 40 + phase[i]) - v[i]),
    if(brake[i] == holding, 0,
       -if(brake[i] == service, service_brake[i], 1.3) - 9.81 * slope[i] - drag[i]))

rules:
  - {at: 2, say: The line closes 400 m ahead of train 4., set: {"limit[4]": "x[4] + 400"}}
  - {at: 5, say: The service brake of train 4 loses a third of its force., set: {"service_brake[4]": 0.6}}
