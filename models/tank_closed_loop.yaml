# A tank under the Lustre program in tank_controller.lus, which samples the level once a period.
# The level overshoots a mark by up to one period's flow. With --set period=3 it leaves its range.
# The figures are illustrative.
name: tank_closed_loop
cycle: 1
horizon: 30
fallback: stop_pump

parameters:
  period: {default: 1.5, range: [0.1, 10], unit: s}
  fill:   {default: 1, range: [0.1, 5], unit: in/s}
  drain:  {default: 2, range: [0.1, 5], unit: in/s}
  level0: {default: 6, live: true, unit: in}
  pump:   {default: filling, live: true, choices: [filling, draining]}

automata:
  tank:
    variables: [level]
    measured: [level]
    start: pump
    initially: level == level0
    modes:
      filling:  {flow: level' == fill}
      draining: {flow: level' == -drain}
    jumps:
      - {from: filling, to: draining, receive: stop}
      - {from: draining, to: filling, receive: run}

controllers:
  switch:
    file: tank_controller.lus
    period: period
    inputs: {level: tank.level, low: 5, high: 10}
    sends: {run: on, stop: not on}

properties:
  in_range: {always: 1 <= tank.level <= 12}
