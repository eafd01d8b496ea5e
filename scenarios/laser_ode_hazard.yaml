format: 1
extends: laser_hazard.yaml
model: ../models/laser_ode.yaml
