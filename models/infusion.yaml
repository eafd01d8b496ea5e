# A patient-controlled infusion pump. It delivers a steady basal rate, and a bolus when the patient presses
# the button, unless it is still locked out after the last one. Asked every 10 s: with this prescription,
# does the drug stay below its toxic level for ten minutes, however often the patient presses?
# The figures are illustrative, not clinical.
name: infusion
cycle: 10
horizon: 600
fallback: stop_infusion

parameters:
  plasma_now: {default: 40, live: true, range: [0, 500], unit: ng/ml}
  state:      {default: ready, live: true, choices: [ready, dosing, locked]}
  state_age:  {default: 0, live: true, range: [0, 604800], unit: s}
  basal:      {default: 1, live: true, range: [0, 20], unit: mg/h}
  bolus:      {default: 1, live: true, range: [0, 20], unit: mg}
  lockout:    {default: 360, live: true, range: [120, 3600], unit: s}
  duration:   {default: 30, range: [5, 120], unit: s}           # of one bolus
  volume:     {default: 50, range: [10, 300], unit: l}          # in which the drug spreads
  vmax:       {default: 0.06, range: [0, 1], unit: ng/ml/s}     # the liver clears vmax * c / (km + c)
  km:         {default: 100, range: [1, 1000], unit: ng/ml}
  toxic:      {default: 150, unit: ng/ml}
  error:      {default: 2, range: [0, 20], unit: ng/ml}

derived:
  drip:    1000 * basal / (3600 * volume)
  shot:    1000 * bolus / (duration * volume)
  # Clearance grows with the concentration, which cannot fall below `floor` within the horizon.
  floor:   max(plasma_now - error - 600 * vmax, 0)
  cleared: vmax * floor / (km + floor)

automata:
  patient:
    start: awake
    modes:
      awake: {}
    jumps:
      # Any number of presses, in no time: the pump ignores them unless it is ready.
      - {from: awake, to: awake, send: press}

  pump:
    variables: [plasma]
    measured: [plasma]
    clocks: [t]
    start: state
    initially: plasma_now - error <= plasma <= plasma_now + error and t == state_age
    modes:
      ready:
        flow: drip - vmax <= plasma' <= drip - cleared
      dosing:
        flow: drip + shot - vmax <= plasma' <= drip + shot - cleared
        invariant: t <= duration
      locked:
        flow: drip - vmax <= plasma' <= drip - cleared
        invariant: t <= max(lockout, state_age)
    jumps:
      - {from: ready, to: dosing, receive: press, set: {t: 0}}
      - {from: dosing, to: locked, when: t >= duration, set: {t: 0}}
      - {from: locked, to: ready, when: t >= lockout, set: {t: 0}}

properties:
  no_overdose: {always: pump.plasma <= toxic}
