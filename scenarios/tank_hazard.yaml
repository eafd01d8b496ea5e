format: 1
extends: tank.yaml
description: The pump is turned up so far that the tank would overflow before the relay obeys.
duration: 60

rules:
  - {at: 30, say: The operator doubles the pump setting., set: {boost: 2}}
