format: 1
extends: cascade.yaml
description: The last outlet clogs behind its open valve, so that the lower tank would overflow.
duration: 150

derived:
  outflow[i]: if(is_clogged and i == 3, 0, 0.02 * valve[i] * sqrt(max(level[i], 0)))

variables:
  is_clogged: false

rules:
  - {at: 30, say: The last outlet clogs., set: {is_clogged: true}}
