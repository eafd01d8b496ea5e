# The bounces accumulate at time 9.995.
horizon: 9
parameters: {limit: 10.21}
automata:
  ball:
    variables: [x, v]
    initially: 10 <= x <= 10.2 and v == 0
    modes:
      flight: {flow: x' == v and v' == -9.81, invariant: x >= 0}
    jumps:
      - {from: flight, to: flight, when: x <= 0 and v <= 0, set: {v: -0.75 * v}}
properties:
  below: {always: x < limit}
