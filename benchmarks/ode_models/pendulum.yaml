# The inverted pendulum of Bak, Johnson, Caccamo and Sha (RTSS 2014), with the constants of their rtreach.
# Does the saturated controller bring this state into the ellipsoid that it stabilizes, without leaving the box?
name: pendulum
cycle: 0.04
horizon: 2

parameters:
  x0: {default: -0.1, live: true, range: [-1, 1], unit: m}
  v0: {default: 0.85, live: true, range: [-1, 1], unit: m/s}
  a0: {default: 0, live: true, range: [-0.2618, 0.2618], unit: rad}
  w0: {default: 0, live: true, range: [-2, 2], unit: rad/s}

automata:
  cart:
    variables: [x, v, a, w]
    start: sampled
    initially: x == x0 and v == v0 and a == a0 and w == w0
    modes:
      sampled: {urgent: true, flow: &still "x' == 0 and v' == 0 and a' == 0 and w' == 0"}
      recovering:
        flow:
          - x' == v and a' == w
          - >
            v' == -10.95 * v - 2.75 * a + 0.0043 * w
            + 1.94 * min(max(0.4072 * x + 7.2373 * v + 18.6269 * a + 3.6725 * w, -4.95), 4.95)
          - >
            w' == 24.92 * v + 28.58 * a - 0.044 * w
            - 4.44 * min(max(0.4072 * x + 7.2373 * v + 18.6269 * a + 3.6725 * w, -4.95), 4.95)
        invariant: >
          1.052 * x^2 + 2.2108 * v^2 + 33.9334 * a^2 + 0.8424 * w^2
          + 2 * (0.258 * x * v + 1.2082 * x * a + 0.1988 * x * w + 4.6631 * v * a + 1.009 * v * w + 4.0269 * a * w) >= 1
      recovered: {flow: *still}
    jumps:
      - {from: sampled, to: recovering}
      - from: [sampled, recovering]
        to: recovered
        when: >
          1.052 * x^2 + 2.2108 * v^2 + 33.9334 * a^2 + 0.8424 * w^2
          + 2 * (0.258 * x * v + 1.2082 * x * a + 0.1988 * x * w + 4.6631 * v * a + 1.009 * v * w + 4.0269 * a * w) <= 1

properties:
  in_box: {always: -1 <= x <= 1 and -1 <= v <= 1 and -0.2618 <= a <= 0.2618}
  recovers: {at_horizon: cart.recovered}
