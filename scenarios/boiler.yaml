# An electric boiler whose sensor lags the water. Each cycle the setpoint on the dial is proposed to the thermostat.
# The reading is noisy, and at times lies past a threshold. The figures are illustrative.
format: 1
description: The thermostat cycles around 80 C.
model: ../models/boiler.yaml
duration: 40
step: 0.05
speed: 4

constants:
  ambient: 20
  power: 1.5

variables:
  water:      {start: 76, rate: "if(is_heating, power, 0) - 0.01 * (water - ambient)", unit: C}
  sensor:     {start: 75, rate: (water - sensor) / 4, unit: C}
  is_heating: true
  setpoint:   {start: 80, unit: C}
  dial:       {start: 80, unit: C}

rules:
  # The thermostat is scanned once a step, so it switches a step's change early.
  - {when: sensor <= setpoint - 1.9, set: {is_heating: true}}
  - {when: fallback or sensor >= setpoint + 1.9, set: {is_heating: false}}

command:
  setpoint: dial

request:
  reading: round(sensor + uniform(-0.4, 0.4), 1)
  ambient: ambient
  power: power
  setpoint: setpoint
  is_heating: is_heating

upset:
  setpoint: round(uniform(93, 95), 1)

properties:
  no_overheat: {always: water <= 95}

show: [water, sensor, setpoint, is_heating]
