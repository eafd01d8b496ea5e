# The model that tank-1.proofs was saved for. Any change to this file changes its hash.

name: tank

parameters:
  fill:     {default: 1, live: true, range: [0.1, 5], unit: in/s}
  drain:    {default: 2, live: true, range: [0.1, 5], unit: in/s}
  delay:    {default: 2, live: true, range: [0, 10], unit: s}
  off_mark: {default: 10, unit: in}
  on_mark:  {default: 5, unit: in}
  level0:   {default: 1, live: true, unit: in}

automata:
  tank:
    variables: [level]
    clocks: [wait]
    start: on
    initially: level == level0 and wait == 0
    modes:
      on:        {flow: level' == fill,   invariant: level <= off_mark}
      going_off: {flow: level' == fill,   invariant: wait <= delay}
      off:       {flow: level' == -drain, invariant: level >= on_mark}
      going_on:  {flow: level' == -drain, invariant: wait <= delay}
    jumps:
      - {from: on,        to: going_off, when: level >= off_mark, set: {wait: 0}}
      - {from: going_off, to: off,       when: wait >= delay}
      - {from: off,       to: going_on,  when: level <= on_mark, set: {wait: 0}}
      - {from: going_on,  to: on,        when: wait >= delay}

properties:
  in_range: {always: 1 <= tank.level <= 12}
