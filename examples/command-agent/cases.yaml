- id: marathon
  input: {amount: 26.2, from: mi, to: km}
  expected_output: 42.16 km
  must_call: [convert]
- id: ceiling
  input: {amount: 8, from: ft, to: m}
  expected_output: 2.438 m
  must_call: [convert]
- id: same-unit
  input: {amount: 5, from: km, to: km}
  expected_output: 5 km
