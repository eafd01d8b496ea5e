format: 1
extends: junction.yaml
description: The arbiter restarts and forgets its grant, so that two vehicles would meet in the zone.
duration: 15

rules:
  - at: 5
    when: "next > 0 and any(i in 1..n: phase[i] == crossing and 0 <= x[i] <= 0.5)"
    say: The arbiter restarts, and takes the zone for free.
    set: {zone_state: free}
