# A spacecraft approaches its target, and aborts after 120 minutes: ARCH-COMP's SRA01.
horizon: 200
parameters: {limit: 3.3}
automata:
  chaser:
    variables: [x, y, vx, vy]
    start: approach
    initially: -925 <= x <= -875 and -425 <= y <= -375 and vx == 0 and vy == 0
    modes:
      approach:
        invariant: time <= 120 and x <= -100
        flow:
          - x' == vx and y' == vy
          - vx' == -0.057599765881773 * x + 0.000200959896519766 * y - 2.89995083970656 * vx + 0.00877200894463775 * vy
          - vy' == -0.000174031357370456 * x - 0.0665123984901026 * y - 0.00875351105536225 * vx - 2.90300269286856 * vy
      attempt:
        invariant: time <= 120 and -100 <= x <= 100 and -100 <= y <= 100 and -141.1 <= x + y <= 141.1 and -141.1 <= y - x <= 141.1
        flow:
          - x' == vx and y' == vy
          - vx' == -0.575999943070835 * x + 0.000262486079431672 * y - 19.2299795908647 * vx + 0.00876275931760007 * vy
          - vy' == -0.000262486080737868 * x - 0.575999940191886 * y - 0.00876276068239993 * vx - 19.2299765959399 * vy
      abort:
        flow: x' == vx and y' == vy and vx' == 0.0000575894721132 * x + 0.00876276 * vy and vy' == -0.00876276 * vx
    jumps:
      - {from: approach, to: attempt, when: x >= -100}
      - {from: [approach, attempt], to: abort, when: time >= 120}
properties:
  in_cone: {always: chaser.attempt => abs(y) <= -x * sin(pi / 6) / cos(pi / 6)}
  slow: {always: chaser.attempt => vx^2 + vy^2 <= limit^2}
  no_collision: {never: chaser.abort and -0.2 <= x <= 0.2 and -0.2 <= y <= 0.2}
