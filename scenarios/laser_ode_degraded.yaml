format: 1
extends: laser_degraded.yaml
model: ../models/laser_ode.yaml
