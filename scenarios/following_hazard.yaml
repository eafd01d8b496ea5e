format: 1
extends: following.yaml
description: A radar locks on to the wrong car, so that a follower would drive into the one ahead.
duration: 14

rules:
  - {at: 3, say: The radar of car 2 reads 60 m too far., set: {"bias[2]": 60}}
