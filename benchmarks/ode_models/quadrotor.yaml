# A quadrotor that climbs to 1 m under PD control, as in ARCH-COMP's nonlinear category.
horizon: 5
parameters: {limit: 1.4, g: 9.81, mass: 1.4, jx: 0.054, jy: 0.054, jz: 0.104}
automata:
  drone:
    variables: [north, east, height, u, v, w, roll, pitch, yaw, p, q, r]
    initially:
      - -0.4 <= north <= 0.4 and -0.4 <= east <= 0.4 and -0.4 <= height <= 0.4
      - -0.4 <= u <= 0.4 and -0.4 <= v <= 0.4 and -0.4 <= w <= 0.4
      - roll == 0 and pitch == 0 and yaw == 0 and p == 0 and q == 0 and r == 0
    modes:
      climb:
        flow:
          - >-
            north' == cos(pitch) * cos(yaw) * u + (sin(roll) * sin(pitch) * cos(yaw) - cos(roll) * sin(yaw)) * v
            + (cos(roll) * sin(pitch) * cos(yaw) + sin(roll) * sin(yaw)) * w
          - >-
            east' == cos(pitch) * sin(yaw) * u + (sin(roll) * sin(pitch) * sin(yaw) + cos(roll) * cos(yaw)) * v
            + (cos(roll) * sin(pitch) * sin(yaw) - sin(roll) * cos(yaw)) * w
          - height' == sin(pitch) * u - sin(roll) * cos(pitch) * v - cos(roll) * cos(pitch) * w
          - u' == r * v - q * w - g * sin(pitch)
          - v' == p * w - r * u + g * cos(pitch) * sin(roll)
          - w' == q * u - p * v + g * cos(pitch) * cos(roll) - (mass * g - 10 * (height - 1) + 3 * w) / mass
          - roll' == p + (sin(roll) * q + cos(roll) * r) * sin(pitch) / cos(pitch)
          - pitch' == cos(roll) * q - sin(roll) * r
          - yaw' == (sin(roll) * q + cos(roll) * r) / cos(pitch)
          - jx * p' == (jy - jz) * q * r - roll - p
          - jy * q' == (jz - jx) * p * r - pitch - q
          - jz * r' == (jx - jy) * p * q
properties:
  below: {always: height < limit}
