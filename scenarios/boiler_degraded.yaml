format: 1
extends: boiler.yaml
description: Scale slows the sensor, so that the water would overheat before the thermostat notices.
duration: 25

variables:
  sensor: {start: 75, rate: (water - sensor) / lag, unit: C}
  lag:    {start: 4, unit: s}

rules:
  - {at: 1, say: The sensor's time constant grows from 4 s to 40 s., set: {lag: 40}}
