# A laser tracheotomy. The airway's oxygen follows each breath exponentially, and SpO2 follows the blood's
# oxygen pressure along Hill's curve. The figures are illustrative, not clinical.
format: 1
description: The ventilator pauses for each cut, and the patient recovers in between.
model: ../models/laser.yaml
duration: 200
step: 0.1
speed: 20

variables:
  o2:           {start: 45, rate: "(if(breath == inhale, 60, 15) - o2) / 2", unit: "%"}
  pressure:     {start: 110, rate: pressure_rate, unit: mmHg}
  uptake:       {start: 0.8, unit: mmHg/s}    # while the ventilator pauses
  breath:       {start: inhale, choices: [inhale, exhale, hold]}
  breath_age:   {start: 0, rate: 1, unit: s}
  approval:     {start: denied, choices: [denied, purging, granted, revoking]}
  approval_age: {start: 0, rate: 1, unit: s}
  beam:         {start: off, choices: [off, emitting]}
  rest:         {start: 15, unit: s}          # the surgeon's wishes for the next cut
  cut:          {start: 18, unit: s}

derived:
  pressure_rate: if(breath == hold, -uptake, (110 - pressure) / 20)
  spo2: {value: "100 / (1 + (26.8 / pressure)^2.7)", unit: "%"}

rules:
  - {when: breath == inhale and breath_age >= 3, set: {breath: exhale, breath_age: 0}}
  - {when: breath == exhale and breath_age >= 3, set: {breath: inhale, breath_age: 0}}
  - when: >-
      not fallback and approval == denied and approval_age >= rest and spo2 >= 96 and
      breath == exhale and breath_age >= 2
    set: {approval: purging, approval_age: 0, breath: hold}
  - {when: approval == purging and approval_age >= 4.2, set: {approval: granted, approval_age: 0}}
  - when: approval == granted and approval_age >= 1 and uniform(0, 1) < 0.04
    set: {beam: "if(beam == off, emitting, off)"}
  - when: (approval == granted and approval_age >= cut) or (fallback and breath == hold and approval != revoking)
    set: {approval: revoking, approval_age: 0, beam: off}
  - when: approval == revoking and approval_age >= 0.3
    set: {approval: denied, approval_age: 0, breath: inhale, breath_age: 0, rest: "uniform(25, 45)"}

request:
  o2_now: round(max(o2 + uniform(-0.5, 0.5), 15), 1)
  spo2_now: round(spo2 + uniform(-0.2, 0.2), 1)
  spo2_trend: round(0.027 * spo2 * (100 - spo2) / pressure * pressure_rate, 3)
  breath: breath
  breath_age: breath_age
  approval: approval
  approval_age: approval_age
  beam: beam

upset:
  pressure: uniform(50, 58)

properties:
  no_fire: {never: beam == emitting and o2 > 30}
  no_hypoxia: {never: spo2 < 90}

show: [o2, spo2, approval, beam]
