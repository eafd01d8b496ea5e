# Laub and Loomis's model of enzyme activity, as in ARCH-COMP's nonlinear category.
horizon: 20
parameters: {radius: 0.01, limit: 4.5}
automata:
  cell:
    variables: [x1, x2, x3, x4, x5, x6, x7]
    initially:
      - -radius <= x1 - 1.2 <= radius
      - -radius <= x2 - 1.05 <= radius
      - -radius <= x3 - 1.5 <= radius
      - -radius <= x4 - 2.4 <= radius
      - -radius <= x5 - 1 <= radius
      - -radius <= x6 - 0.1 <= radius
      - -radius <= x7 - 0.45 <= radius
    modes:
      run:
        flow:
          - x1' == 1.4 * x3 - 0.9 * x1
          - x2' == 2.5 * x5 - 1.5 * x2
          - x3' == 0.6 * x7 - 0.8 * x2 * x3
          - x4' == 2 - 1.3 * x3 * x4
          - x5' == 0.7 * x1 - x4 * x5
          - x6' == 0.3 * x1 - 3.1 * x6
          - x7' == 1.8 * x6 - 1.5 * x2 * x7
properties:
  below: {always: x4 < limit}
