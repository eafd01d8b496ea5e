# The laser tracheotomy of laser.yaml, with the airway's exponential oxygen washout in place of rate bands.
# The figures are illustrative, not clinical.
name: laser_ode
cycle: 4
horizon: 8
fallback: laser_off_and_ventilate

parameters:
  o2_now:       {default: 45, live: true, range: [15, 100], unit: "%"}
  spo2_now:     {default: 98, live: true, range: [50, 100], unit: "%"}
  spo2_trend:   {default: -0.1, live: true, range: [-3, 3], unit: "%/s"}
  breath:       {default: inhale, live: true, choices: [inhale, exhale, hold]}
  breath_age:   {default: 0, live: true, range: [0, 600], unit: s}
  approval:     {default: denied, live: true, choices: [denied, purging, granted, revoking]}
  approval_age: {default: 0, live: true, range: [0, 86400], unit: s}
  beam:         {default: off, live: true, choices: [off, emitting]}
  supply:       {default: 60, range: [21, 100], unit: "%"}
  exhaled:      {default: 15, range: [0, 21], unit: "%"}
  purge:        {default: 4.2, range: [0, 10], unit: s}
  lag:          {default: 0.3, range: [0, 2], unit: s}
  tau:          {default: 2, range: [0.5, 20], unit: s}

automata:
  ventilator:
    variables: [o2]
    measured: [o2]
    clocks: [t]
    start: breath
    initially: o2_now - 1 <= o2 <= o2_now + 1 and t == breath_age
    modes:
      inhale: {flow: o2' == (supply - o2) / tau, invariant: t <= 3}
      exhale: {flow: o2' == (exhaled - o2) / tau, invariant: t <= 3}
      hold:   {flow: o2' == (exhaled - o2) / tau}
    jumps:
      - {from: inhale, to: exhale, when: t >= 3, set: {t: 0}}
      - {from: exhale, to: inhale, when: t >= 3, set: {t: 0}}
      - {from: exhale, to: hold, event: pause, when: t >= 2}
      - {from: hold, to: inhale, event: resume, set: {t: 0}}

  patient:
    variables: [spo2]
    measured: [spo2]
    start: breathing
    initially: spo2_now - 0.5 <= spo2 <= spo2_now + 0.5
    modes:
      breathing: {flow: spo2_trend - 0.2 <= spo2' <= spo2_trend + 0.2}

  supervisor:
    clocks: [t]
    start: approval
    initially: t == approval_age
    modes:
      denied: {}
      purging:  {invariant: t <= purge}
      granted:  {invariant: t <= 20}
      revoking: {invariant: t <= lag}
    jumps:
      - {from: denied, to: purging, event: pause, when: t >= 2 and patient.spo2 >= 94, set: {t: 0}}
      - {from: purging, to: granted, when: t >= purge, set: {t: 0}}
      - {from: granted, to: granted, event: fire}
      - {from: granted, to: revoking, when: t >= 1, set: {t: 0}}
      - {from: revoking, to: denied, event: resume, when: t >= lag, set: {t: 0}}

  scalpel:
    clocks: [t]
    start: beam
    initially: 0 <= t <= 1    # any age: no guard tells larger values from 1
    modes:
      off: {}
      emitting: {}
    jumps:
      - {from: off, to: emitting, event: fire, when: t >= 1, set: {t: 0}}
      - {from: emitting, to: off, when: t >= 1, set: {t: 0}}
      - {from: [off, emitting], to: off, event: resume}

properties:
  no_fire:    {never: scalpel.emitting and ventilator.o2 > 30}
  no_hypoxia: {never: patient.spo2 < 90}
