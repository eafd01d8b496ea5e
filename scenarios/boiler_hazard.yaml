format: 1
extends: boiler.yaml
description: The setpoint is below the limit, but the sensor's lag would carry the water past it.
duration: 35

rules:
  - {at: 5, say: The dial is turned to 92 C., set: {dial: 92}}
