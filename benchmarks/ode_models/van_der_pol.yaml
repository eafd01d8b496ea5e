# One Van der Pol oscillator, as in ARCH-COMP's nonlinear category.
horizon: 7
parameters: {limit: 2.75}
automata:
  oscillator:
    variables: [x, y]
    initially: 1.25 <= x <= 1.55 and 2.35 <= y <= 2.45
    modes:
      run: {flow: "x' == y and y' == (1 - x^2) * y - x"}
properties:
  below: {always: y < limit}
