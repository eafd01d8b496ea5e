format: 1
extends: infusion.yaml
description: The pump's valve leaks, so that the drug would reach its toxic level.
duration: 400

variables:
  leak: {start: 0, unit: mg/h}

derived:
  delivery: if(fallback, 0, 1000 / 50 * ((basal + leak) / 3600 + if(state == dosing, bolus / 30, 0)))

rules:
  - {at: 200, say: The valve begins to leak 200 mg/h., set: {leak: 200}}
