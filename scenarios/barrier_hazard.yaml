format: 1
extends: barrier.yaml
description: The barrier's motor weakens, so that a train would arrive before the barrier is down.
duration: 70

rules:
  - {at: 10, say: The barrier's motor loses three quarters of its strength., set: {motor: 2.5}}
