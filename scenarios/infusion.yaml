# A patient on an infusion pump, who presses the button when the drug runs low. The liver clears the drug by
# Michaelis-Menten kinetics. Each cycle the prescription on the keypad is proposed to the pump.
# The figures are illustrative, not clinical.
format: 1
description: The patient asks for boluses, and the drug stays well below its toxic level.
model: ../models/infusion.yaml
duration: 1800
step: 2
speed: 150

variables:
  plasma:    {start: 40, rate: "delivery - 0.06 * plasma / (100 + plasma)", unit: ng/ml}
  state:     {start: ready, choices: [ready, dosing, locked]}
  state_age: {start: 0, rate: 1, unit: s}
  basal:     {start: 1, unit: mg/h}
  bolus:     {start: 1, unit: mg}
  keypad:    {start: 1, unit: mg}

derived:
  delivery: if(fallback, 0, 1000 / 50 * (basal / 3600 + if(state == dosing, bolus / 30, 0)))

rules:
  - when: state == ready and not fallback and plasma < 75 and uniform(0, 1) < 0.02
    set: {state: dosing, state_age: 0}
  - {when: state == dosing and state_age >= 30, set: {state: locked, state_age: 0}}
  - {when: state == locked and state_age >= 360, set: {state: ready, state_age: 0}}

command:
  basal: round(1 + 0.3 * sin(time / 2000), 1)
  bolus: keypad

request:
  plasma_now: round(plasma + uniform(-1.5, 1.5), 1)
  state: state
  state_age: state_age
  basal: basal
  bolus: bolus
  lockout: 360

upset:
  bolus: round(uniform(8, 12), 1)

properties:
  no_overdose: {always: plasma <= 150}

show: [plasma, state, keypad]
