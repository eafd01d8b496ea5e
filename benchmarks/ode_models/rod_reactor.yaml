# A reactor with two cooling rods, each of which must rest for 20 s between uses.
horizon: 50
parameters: {rest: 20}
automata:
  reactor:
    variables: [x]
    clocks: [out1, out2]
    start: heating
    initially: 510 <= x <= 520 and out1 == rest and out2 == rest
    modes:
      heating: {flow: x' == 0.1 * x - 50, invariant: x <= 550}
      rod1: {flow: x' == 0.1 * x - 56, invariant: x >= 510}
      rod2: {flow: x' == 0.1 * x - 60, invariant: x >= 510}
    jumps:
      - {from: heating, to: rod1, when: x >= 550 and out1 >= rest}
      - {from: heating, to: rod2, when: x >= 550 and out2 >= rest}
      - {from: rod1, to: heating, when: x <= 510, set: {out1: 0}}
      - {from: rod2, to: heating, when: x <= 510, set: {out2: 0}}
properties:
  rod_ready: {never: reactor.heating and x >= 550 and out1 < rest and out2 < rest}
