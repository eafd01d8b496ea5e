format: 1
extends: cascade.yaml
description: The controller keeps the last valve shut, so that the lower tank would overflow.
duration: 150

rules:
  - {at: 30, say: A fault makes the controller shut the last valve., set: {stuck: true}}
