name: oven
cycle: 1
horizon: 5
fallback: heater_off
parameters:
  now:   {default: 20, live: true, range: [0, 1000]}
  power: {default: 1, live: true, range: [0, 50]}
  limit: 250
automata:
  oven:
    variables: [heat]
    start: heating
    initially: now - 1 <= heat <= now + 1
    modes:
      heating: {flow: -10 <= heat' <= power}
properties:
  not_too_hot: {always: oven.heat <= limit}
