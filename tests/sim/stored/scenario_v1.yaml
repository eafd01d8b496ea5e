# A scenario as format 1 stores it. Every later release must run this file unchanged.
format: 1
description: An oven is turned up too far.
model: oven.yaml
duration: 30
cycle: 1
step: 0.25
deadline: 1
lease: 2.5
reaction: 1
recover_after: 3
speed: 10
seed: 7
solver: RK45
each: i in 1..2
constants:
  turned_up: 12
  walls[i]: [0.01, 0.02]
params:
  limit: 250
variables:
  heat: {start: 150, rate: "if(fallback, 0, power) - loss", unit: C}
  power: 2
  dial: 2
  door: {start: shut, choices: [shut, open]}
derived:
  loss: {value: "sum(k in 1..2: walls[k]) * (heat / 100)^4", unit: C/s}
rules:
  - {at: 5, when: door == shut, say: The dial is turned up., set: {dial: turned_up}}
command:
  power: dial
request:
  now: round(heat + uniform(-0.5, 0.5), 1)
  power: power
upset:
  power: 50
properties:
  not_too_hot: {always: heat <= 250}
show: [heat, door]
