# Three vehicles behind a leader, whose radio fails for 5 s in every 10: ARCH-COMP's PLAD01.
horizon: 20
parameters: {limit: 42}
automata:
  platoon:
    variables: [e1, v1, a1, e2, v2, a2, e3, v3, a3]
    clocks: [t]
    start: connected
    initially: e1 == 0 and v1 == 0 and a1 == 0 and e2 == 0 and v2 == 0 and a2 == 0 and e3 == 0 and v3 == 0 and a3 == 0
    modes:
      connected:
        invariant: t <= 5
        flow:
          - e1' == v1 and -9 <= v1' + a1 <= 1 and e2' == v2 and v2' == a1 - a2 and e3' == v3 and v3' == a2 - a3
          - >-
            a1' == 1.605 * e1 + 4.868 * v1 - 3.5754 * a1 - 0.8198 * e2 + 0.427 * v2 - 0.045 * a2
            - 0.1942 * e3 + 0.3626 * v3 - 0.0946 * a3
          - >-
            a2' == 0.8718 * e1 + 3.814 * v1 - 0.0754 * a1 + 1.1936 * e2 + 3.6258 * v2 - 3.2396 * a2
            - 0.595 * e3 + 0.1294 * v3 - 0.0796 * a3
          - &third >-
            a3' == 0.7132 * e1 + 3.573 * v1 - 0.0964 * a1 + 0.8472 * e2 + 3.2568 * v2 - 0.0876 * a2
            + 1.2726 * e3 + 3.072 * v3 - 3.1356 * a3
      disconnected:
        invariant: t <= 5
        flow:
          - e1' == v1 and -9 <= v1' + a1 <= 1 and e2' == v2 and v2' == a1 - a2 and e3' == v3 and v3' == a2 - a3
          - a1' == 1.605 * e1 + 4.868 * v1 - 3.5754 * a1
          - a2' == 1.1936 * e2 + 3.6258 * v2 - 3.2396 * a2
          - *third
    jumps:
      - {from: connected, to: disconnected, when: t >= 5, set: {t: 0}}
      - {from: disconnected, to: connected, when: t >= 5, set: {t: 0}}
properties:
  apart: {always: e1 >= -limit and e2 >= -limit and e3 >= -limit}
