format: 1
extends: platoon.yaml
description: The surface ices over, so that a car could no longer stop behind one that stops dead.

rules:
  - {at: 5, say: The surface begins to ice over., set: {weather: 0.15}}
  - {at: 20, say: The leader's wheels lock solid., set: {"drive[1]": stopped, "v[1]": 0}}
