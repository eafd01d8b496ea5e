format: 1
extends: infusion.yaml
description: A bolus of 10 mg is typed in place of 1.0 mg, which would poison the patient.
duration: 1200

rules:
  - {at: 300, say: A nurse misses the decimal point and types a bolus of 10 mg., set: {keypad: 10}}
