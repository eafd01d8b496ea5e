# A level crossing watched online. A treadle on each track announces a train; the lights flash for a while,
# and then the barrier comes down. Asked every 500 ms: at the trains' speeds and the barrier motor's present
# strength, is the barrier down before any train arrives? The figures are illustrative.
name: barrier
cycle: 0.5
horizon: 60
fallback: stop_trains

parameters:
  n:         {default: 2, type: int, range: [1, 8]}                              # tracks
  pos:       {size: n, default: -1500, live: true, unit: m}                      # past the crossing
  speed:     {size: n, default: 30, live: true, range: [0, 70], unit: m/s}
  section:   {size: n, default: far, live: true, choices: [far, near, gone]}
  lights:    {default: dark, live: true, choices: [dark, warning, red]}
  warned:    {default: 0, live: true, range: [0, 60], unit: s}                   # time spent in `warning`
  arm:       {default: up, live: true, choices: [up, lowering, down, raising]}
  angle_now: {default: 90, live: true, range: [0, 90], unit: deg}
  swing:     {default: 10, live: true, range: [0.5, 30], unit: deg/s}            # the motor's least rate
  treadle:   {default: 900, range: [100, 5000], unit: m}                         # before the crossing
  length:    {default: 200, unit: m}
  notice:    {default: 8, range: [0, 60], unit: s}                               # of flashing lights
  error:     {default: 5, range: [0, 50], unit: m}

derived:
  top[i]: speed[i] + 2

automata:
  train:
    each: i in 1..n
    variables: [x]
    start: section[i]
    initially: pos[i] - error <= x <= pos[i] + error
    modes:
      # A train reported `far` although it has passed the treadle breaks this invariant: a no-go.
      far:  {flow: "0 <= x' <= top[i]", invariant: x <= -treadle + 2 * error}
      near: {flow: "0 <= x' <= top[i]", invariant: x <= length + 2 * error}
      gone: {flow: "0 <= x' <= top[i]"}
    jumps:
      - {from: far, to: near, event: "approach[i]", when: x >= -treadle}
      - {from: near, to: gone, when: x >= length}

  signal:
    clocks: [t]
    start: lights
    initially: t == warned
    modes:
      dark: {}
      warning: {invariant: t <= notice}
      red: {}
    jumps:
      - {each: i in 1..n, from: dark, to: warning, event: "approach[i]", set: {t: 0}}
      - {each: i in 1..n, from: warning, to: warning, event: "approach[i]"}
      - {each: i in 1..n, from: red, to: red, event: "approach[i]"}
      - {from: warning, to: red, event: lower, when: t >= notice}
      - {from: red, to: dark, event: raise, when: "all(i in 1..n: not train[i].near)"}

  barrier:
    variables: [angle]
    measured: [angle]
    start: arm
    initially: angle == angle_now
    modes:
      up:       {flow: angle' == 0}
      lowering: {flow: -2 * swing <= angle' <= -swing, invariant: angle >= 0}
      down:     {flow: angle' == 0}
      raising:  {flow: 0 <= angle' <= 2 * swing, invariant: angle <= 90}
    jumps:
      - {from: [up, lowering, down, raising], to: lowering, event: lower}
      - {from: lowering, to: down, when: angle <= 0}
      - {from: [up, lowering, down, raising], to: raising, event: raise}
      - {from: raising, to: up, when: angle >= 90}

properties:
  road_closed:
    each: i in 1..n
    never: train[i].near and train[i].x >= -20 and not barrier.down
