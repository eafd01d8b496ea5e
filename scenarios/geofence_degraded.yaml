format: 1
extends: geofence.yaml
description: A motor runs away, so that the drone would be thrown through the fence.
duration: 12

variables:
  excess: {start: 0, unit: m/s^2}
  vy:     {start: 0, rate: "if(fallback, -2 * vy, ay + excess) - 0.2 * (vy - wy)", unit: m/s}

rules:
  - {at: 5, say: A motor controller runs away and adds 9 m/s^2., set: {excess: 9}}
