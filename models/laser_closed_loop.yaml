# Laser tracheotomy under the Esterel program in laser_interlock.strl, which samples its sensors once a
# period. With --set period=4 the patient's SpO2 falls too far between two samples.
# The figures are illustrative, not clinical.
name: laser_closed_loop
cycle: 2
horizon: 12
fallback: laser_off_and_ventilate

parameters:
  period:    {default: 2, range: [0.1, 20], unit: s}
  o2_now:    {default: 60, live: true, range: [15, 100], unit: "%"}
  spo2_now:  {default: 97, live: true, range: [50, 100], unit: "%"}
  breathing: {default: ventilated, live: true, choices: [ventilated, paused]}
  beam:      {default: off, live: true, choices: [off, emitting]}

automata:
  patient:
    variables: [o2, spo2]
    measured: [o2, spo2]
    start: breathing
    initially: o2 == o2_now and spo2 == spo2_now
    modes:
      ventilated: {flow: 0 <= o2' <= 20 and 0 <= spo2' <= 1, invariant: o2 <= 100 and spo2 <= 100}
      paused:     {flow: -15 <= o2' <= 0 and -1 <= spo2' <= 0, invariant: o2 >= 15}
    jumps:
      - {from: ventilated, to: paused, receive: pause}
      - {from: paused, to: ventilated, receive: resume}

  scalpel:
    start: beam
    modes:
      off: {}
      emitting: {}
    jumps:
      - {from: off, to: emitting, receive: fire}
      - {from: emitting, to: off, receive: cease}

controllers:
  interlock:
    file: laser_interlock.strl
    period: period
    inputs:
      PEDAL: [false, true]    # the surgeon may do anything
      AIRWAY_CLEAR: patient.o2 <= 30
      SPO2_LOW: patient.spo2 <= 92
      SPO2_GOOD: patient.spo2 >= 95
    # In this order: the beam is off before oxygen flows again.
    sends: {cease: CEASE, resume: RESUME, pause: PAUSE, fire: FIRE}

properties:
  no_fire:    {never: scalpel.emitting and patient.o2 > 30}
  no_hypoxia: {never: patient.spo2 < 90}
