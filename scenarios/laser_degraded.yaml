format: 1
extends: laser.yaml
description: The oximeter's trend freezes while the patient desaturates, so that a whole cut would take SpO2 below 90%.
duration: 140

variables:
  is_frozen: false

rules:
  - {at: 50, say: "The oximeter's trend freezes at 0, and the oxygen uptake rises.", set: {is_frozen: true, uptake: 4}}

request:
  spo2_trend: if(is_frozen, 0, round(0.027 * spo2 * (100 - spo2) / pressure * pressure_rate, 3))
