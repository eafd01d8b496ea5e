# Fischer's mutual exclusion protocol, for n processes and all time. A process that finds the lock free
# writes its number within `write`, waits for longer than `wait`, and enters if its number still stands.
# It is safe exactly when write <= wait: try --set write=4. The figures are illustrative.
name: fischer

parameters:
  n:     {default: 3, type: int, range: [1, 1000]}
  write: {default: 2, range: [0, 100], unit: ms}
  wait:  {default: 3, range: [0, 100], unit: ms}

variables: [lock]    # 0 when free, or else the number of the process that wrote last
initially: lock == 0

automata:
  process:
    each: i in 1..n
    clocks: [t]
    start: idle
    modes:
      idle: {}
      writing: {invariant: t <= write}
      waiting: {}
      critical: {}
    jumps:
      - {from: idle, to: writing, when: lock == 0, set: {t: 0}}
      - {from: writing, to: waiting, set: {t: 0, lock: i}}
      - {from: waiting, to: critical, when: t > wait and lock == i}
      - {from: waiting, to: idle, when: t > wait and lock != i}
      - {from: critical, to: idle, set: {lock: 0}}

properties:
  mutex:
    each: i in 1..n, j in i+1..n
    never: process[i].critical and process[j].critical
