format: 1
extends: trains.yaml
description: A tachometer reads a quarter too little, so that its train would brake too late.
duration: 45

variables:
  scale[i]: 1

derived:
  stopping[i]: 2 * (scale[i] * v[i] + 0.5)^2 / (3 * (0.89 + 9.81 * descent[i]))

rules:
  - {at: 5, say: The tachometer of train 4 begins to read 25% too little., set: {"scale[4]": 0.75}}
  - {at: 10, say: The line closes 600 m ahead of train 4., set: {"limit[4]": "x[4] + 600"}}

request:
  speed[i]: round(max(scale[i] * v[i] + uniform(-0.05, 0.05), 0), 2)
