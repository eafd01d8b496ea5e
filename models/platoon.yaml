# A platoon of driverless lorries in a port; car 1 leads. A coordinator commands each car's speed, and each
# car's own radar trips its brake when the car ahead comes too near. Asked every 200 ms: at these speeds and
# on this surface, does that brake suffice even if the car ahead stops dead? The figures are illustrative.
name: platoon
cycle: 0.2
horizon: 15
fallback: brake_all

parameters:
  n:      {default: 3, live: true, type: int, range: [1, 10000]}
  pos:    {size: n, default: [100, 50, 0], live: true, unit: m}                    # of the front bumper
  speed:  {size: n, default: [8, 8, 8], live: true, range: [0, 25], unit: m/s}
  target: {size: n, default: [8, 8, 8], live: true, range: [0, 25], unit: m/s}     # the command to verify
  grip:   {default: 0.6, live: true, range: [0.1, 1]}                              # friction coefficient
  length: {default: 12, unit: m}
  alarm:  {default: 25, range: [0, 200], unit: m}    # the gap at which the radar trips the brake
  lag:    {default: 0.4, range: [0, 2], unit: s}     # from the trip until the brake bites
  error:  {default: 0.2, range: [0, 5], unit: m}

derived:
  top[i]:   max(speed[i], target[i]) + 0.3
  # Braking is cut into two stages, each of which sheds half of the speed.
  stage[i]: top[i] / (2 * 0.8 * 9.81 * grip)
  # Front to front. A car that is inside the alarm gap trips at once. max(i - 1, 1) is the car ahead; the
  # leader is measured against itself, so it may brake at any time but never has to.
  trip[i]:  min(length + alarm, pos[max(i - 1, 1)] - pos[i] - 2 * error)

automata:
  car:
    each: i in 1..n
    variables: [x]
    measured: [x]
    clocks: [t]
    start: cruise
    initially: pos[i] - error <= x <= pos[i] + error
    modes:
      cruise:
        flow: 0 <= x' <= top[i]
        invariant: car[max(i - 1, 1)].x - x >= trip[i]
      braking1:
        flow: 0 <= x' <= top[i]
        invariant: t <= lag + stage[i]
      braking2:
        flow: 0 <= x' <= top[i] / 2
        invariant: t <= stage[i]
      stopped:
        flow: x' == 0
    jumps:
      - {from: cruise, to: braking1, when: "car[max(i - 1, 1)].x - x <= length + alarm", set: {t: 0}}
      - {from: braking1, to: braking2, when: "t >= lag + stage[i]", set: {t: 0}}
      - {from: braking2, to: stopped, when: "t >= stage[i]"}

properties:
  no_collision:
    each: i in 2..n
    never: car[i].x >= car[i - 1].x - length
