# The plant of laser.yaml, decided by the model with differential equations.
format: 1
extends: laser.yaml
model: ../models/laser_ode.yaml
