format: 1
extends: trains.yaml
description: An authority is cut too short for the service brake. The emergency brake stops the train in time.

rules:
  - at: 15
    say: The line closes ahead of train 4, and its movement authority is shortened.
    set: {"limit[4]": "x[4] + v[4]^2 / 2.15"}
