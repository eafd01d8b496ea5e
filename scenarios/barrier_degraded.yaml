format: 1
extends: barrier.yaml
description: The barrier's gear seizes while its motor reports full strength, so that a train would arrive first.
duration: 80

variables:
  v[i]: {start: "uniform(26, 28)", rate: "acceleration[i]", unit: m/s}

rules:
  - {at: 10, say: The barrier's gear seizes., set: {motor: 1.5}}

request:
  swing: round(uniform(9.5, 10), 1)
