# Three tanks in cascade: a pump fills the upper one, and each drains through a valve into the next. A float
# switch stops the pump when the upper tank is high. Asked every second: with this pump setting and these
# valve openings, does no tank overflow or run dry in the next 20 s? The figures are illustrative.
name: cascade
cycle: 1
horizon: 20
fallback: stop_pump_and_shut_valves

parameters:
  level:    {size: 3, default: [1, 1, 1], live: true, range: [0, 3], unit: m}
  valve:    {size: 3, default: [0.5, 0.5, 0.5], live: true, range: [0, 1]}
  feed:     {default: 0.01, live: true, range: [0, 0.03], unit: m/s}    # the pump's flow over a tank's area
  pump_now: {default: running, live: true, choices: [running, coasting, stopped]}
  outlet:   {default: 0.02, range: [0, 0.1], unit: m^0.5/s}             # an open valve passes outlet * sqrt(level)
  switch:   {default: 1.7, unit: m}
  coast:    {default: 3, range: [0, 20], unit: s}                       # the pump takes this long to run down
  brim:     {default: 2, unit: m}
  error:    {default: 0.01, range: [0, 0.1], unit: m}

derived:
  # Torricelli's law bounds each valve's flow. Below the brim no level moves faster than `surge`, which
  # confines it over the horizon.
  surge:    max(feed, 1.5 * outlet)
  most[i]:  outlet * valve[i] * sqrt(level[i] + error + 20 * surge)
  least[i]: outlet * valve[i] * sqrt(max(level[i] - error - 20 * surge, 0))
  trip:     max(switch, level[1] + error)

automata:
  tanks:
    variables: [upper, middle, lower]
    measured: [upper, middle, lower]
    clocks: [t]
    start: pump_now
    initially: >-
      level[1] - error <= upper <= level[1] + error and
      level[2] - error <= middle <= level[2] + error and
      level[3] - error <= lower <= level[3] + error
    # The rates are tied: the tanks above a valve together gain what the pump feeds, less what it passes.
    modes:
      running:
        flow: >-
          least[1] <= feed - upper' <= most[1] and
          least[2] <= feed - upper' - middle' <= most[2] and
          least[3] <= feed - upper' - middle' - lower' <= most[3]
        invariant: upper <= trip
      coasting:
        flow: >-
          -most[1] <= upper' <= feed - least[1] and
          least[1] - most[2] <= middle' <= most[1] - least[2] and
          least[2] - most[3] <= lower' <= most[2] - least[3]
        invariant: t <= coast
      stopped:
        flow: >-
          least[1] <= -upper' <= most[1] and
          least[2] <= -upper' - middle' <= most[2] and
          least[3] <= -upper' - middle' - lower' <= most[3]
    jumps:
      - {from: running, to: coasting, when: upper >= switch, set: {t: 0}}
      - {from: coasting, to: stopped}

properties:
  no_overflow: {never: "max(tanks.upper, tanks.middle, tanks.lower) > brim"}
  not_dry:     {always: tanks.lower >= 0.2}
