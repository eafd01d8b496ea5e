format: 1
extends: laser.yaml
description: The patient uses oxygen three times as fast, so a whole cut would take SpO2 below 90%.
duration: 140

rules:
  - {at: 50, say: The patient's oxygen uptake triples., set: {uptake: 2.4}}
