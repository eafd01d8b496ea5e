# The classic railway crossing, for n tracks and all time. A sensor announces each train, the controller
# orders the gate down after a delay, and up again once every track is clear. The automata meet in events.
# The figures are illustrative. With --set delay=10 a fast train beats the gate.
name: crossing

parameters:
  n:      {default: 2, type: int, range: [1, 1000]}
  sensor: {default: 1000, range: [0, 5000], unit: m}    # how far before the crossing a train is announced
  slow:   {default: 40, range: [1, 100], unit: m/s}
  fast:   {default: 52, range: [1, 100], unit: m/s}
  delay:  {default: 5, range: [0, 60], unit: s}         # the longest that the controller takes to react
  swing:  {default: 9, range: [1, 90], unit: deg/s}

automata:
  train:
    each: i in 1..n
    variables: [x]    # metres past the crossing
    start: far
    initially: x == -sensor
    modes:
      far:  {flow: x' == 0}
      near: {flow: slow <= x' <= fast, invariant: x <= 100}
    jumps:
      - {from: far, to: near, event: "approach[i]"}
      - {from: near, to: far, event: "leave[i]", when: x >= 100, set: {x: -sensor}}

  controller:
    clocks: [t]
    start: idle
    modes:
      idle: {}
      closing:  {invariant: t <= delay}
      holding: {}
      checking: {invariant: t <= delay}
    jumps:
      - {each: i in 1..n, from: idle, to: closing, event: "approach[i]", set: {t: 0}}
      - {each: i in 1..n, from: closing, to: closing, event: "approach[i]"}
      - {each: i in 1..n, from: closing, to: closing, event: "leave[i]"}
      - {from: closing, to: holding, event: lower}
      - {each: i in 1..n, from: [holding, checking], to: holding, event: "approach[i]"}
      - {each: i in 1..n, from: [idle, holding, checking], to: checking, event: "leave[i]", set: {t: 0}}
      - {from: checking, to: holding, when: "any(i in 1..n: train[i].near)"}
      - {from: checking, to: idle, event: raise, when: "all(i in 1..n: train[i].far)"}

  gate:
    variables: [angle]
    start: open
    initially: angle == 90
    modes:
      open:     {flow: angle' == 0}
      lowering: {flow: angle' == -swing, invariant: angle >= 0}
      closed:   {flow: angle' == 0}
      raising:  {flow: angle' == swing, invariant: angle <= 90}
    jumps:
      - {from: [open, lowering, closed, raising], to: lowering, event: lower}
      - {from: lowering, to: closed, when: angle <= 0}
      - {from: [open, lowering, closed, raising], to: raising, event: raise}
      - {from: raising, to: open, when: angle >= 90}

properties:
  gate_closed:
    each: i in 1..n
    never: train[i].x >= -10 and not gate.closed
