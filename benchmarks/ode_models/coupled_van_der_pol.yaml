# Two coupled Van der Pol oscillators, as in ARCH-COMP's nonlinear category.
horizon: 7
parameters: {limit: 2.75}
automata:
  oscillator:
    each: i in 1..2
    variables: [x, y]
    initially: 1.25 <= x <= 1.55 and 2.35 <= y <= 2.45
    modes:
      run: {flow: "x' == y and y' == (1 - x^2) * y - x + oscillator[3 - i].x - x"}
properties:
  below: {always: "all(i in 1..2: oscillator[i].y < limit)"}
