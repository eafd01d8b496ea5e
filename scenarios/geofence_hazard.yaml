format: 1
extends: geofence.yaml
description: The orbit is set wider than the fence, so that the autopilot would fly through it.
duration: 14

rules:
  - {at: 5, say: The operator types a radius of 180 m in place of 80 m., set: {orbit: 180}}
