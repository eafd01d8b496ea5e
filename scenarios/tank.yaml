# A tank that drains by Torricelli's law, filled by a pump that weakens as the level rises. Each second an
# operator proposes a pump setting. The request gives the fastest that the level can then rise and fall.
# The figures are illustrative.
format: 1
description: The pump setting and the demand drift, and the level swings between its marks.
model: ../models/tank.yaml
cycle: 1
duration: 90
step: 0.1
speed: 10

variables:
  level:  {start: 3, rate: "inflow - valve * sqrt(max(level, 0))", unit: in}
  pump:   {start: on, choices: [on, going_off, off, going_on]}
  wait:   {start: 0, rate: 1, unit: s}
  power:  {start: 1.9, unit: in/s}
  valve:  0.35
  relay:  {start: 1, unit: s}       # how long the pump takes to obey
  bottom: {start: level, unit: in}  # the level at which it last started
  boost:  0

derived:
  inflow: if(not fallback and (pump == on or pump == going_off), power * sqrt(1 - level / 100), 0)

rules:
  - {when: pump == on and level >= 10, set: {pump: going_off, wait: 0}}
  - {when: pump == going_off and wait >= relay, set: {pump: off}}
  - {when: pump == off and level <= 5, set: {pump: going_on, wait: 0}}
  - {when: pump == going_on and wait >= relay, set: {pump: on, bottom: level}}
  - {when: fallback, set: {valve: 0}}

command:
  power: 1.85 + 0.1 * sin(time / 17) + uniform(-0.03, 0.03) + boost
  valve: 0.35 + 0.05 * sin(time / 7)

request:
  fill: round(power - valve + 0.001, 3)
  drain: round(max(valve * sqrt(12) + 0.001, 0.1), 3)
  delay: relay + 0.1    # the marks are read every 0.1 s
  level0: round(bottom, 2)

upset:
  power: uniform(2.5, 4)

properties:
  in_range: {always: 1 <= level <= 12}

show: [level, pump, power]
