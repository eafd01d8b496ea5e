# A pause of the ventilator under the interlock of laser_closed_loop.yaml, which resumes once a sample of SpO2 is 92%
# or less. The figures are illustrative, not clinical.
format: 1
description: The patient desaturates faster than modelled, so that the interlock would resume too late.
model: ../models/laser_closed_loop.yaml
duration: 20
step: 0.25
speed: 5

variables:
  o2:        {start: 60, rate: "if(breathing == paused, (15 - o2) / 4, (60 - o2) / 4)", unit: "%"}
  spo2:      {start: 99, rate: "if(breathing == paused, -loss, (99 - spo2) / 10)", unit: "%"}
  loss:      {start: 0.5, unit: "%/s"}
  breathing: {start: paused, choices: [ventilated, paused]}
  beam:      {start: off, choices: [off, emitting]}
  scan:      {start: 0.5, rate: 1, unit: s}

rules:
  - {when: fallback or (scan >= 2 and spo2 <= 92), set: {breathing: ventilated}}
  - {when: scan >= 2, set: {scan: 0}}
  - {at: 4, say: The patient's oxygen uptake rises fivefold., set: {loss: 2.5}}

request:
  o2_now: o2
  spo2_now: spo2
  breathing: breathing
  beam: beam
  interlock_state: if(breathing == paused, line11, line13)
  interlock_due: 2 - scan

properties:
  no_hypoxia: {never: spo2 < 90}
