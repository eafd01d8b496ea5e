format: 1
extends: trains_ode.yaml
description: An authority is cut too short for the service brake. The emergency brake stops the train in time.

rules:
  - at: 15
    say: The line closes ahead of train 4, and its movement authority is shortened.
    set: {"limit[4]": "x[4] + 0.8 * stopping[4]"}
