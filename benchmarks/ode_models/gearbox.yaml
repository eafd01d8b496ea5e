# A sleeve meshes with a gear, bouncing off its teeth: ARCH-COMP's GRBX01.
horizon: 0.25
parameters: {limit: 20, sleeve: 3.2, gear: 18.1, restitution: 0.9, sine: 0.587785252292473, cosine: 0.809016994374947}
derived:
  slope: 0.726542528005361
  impact: (restitution + 1) / (sleeve * cosine^2 + gear * sine^2)
automata:
  box:
    variables: [px, py, vx, vy, impulse]
    start: free
    initially: -0.0168 <= px <= -0.0166 and 0.0029 <= py <= 0.0031 and vx == 0 and vy == 0 and impulse == 0
    modes:
      free:
        flow: px' == vx and py' == vy and vx' == 70 / sleeve and vy' == -0.08 / 0.7 and impulse' == 0
        invariant: px <= -0.003 and slope * px <= py <= -slope * px
      meshed:
        flow: px' == 0 and py' == 0 and vx' == 0 and vy' == 0 and impulse' == 0
    jumps:
      - from: free
        to: free
        when: py >= -slope * px and sine * vx + cosine * vy > 0
        set:
          impulse: impulse + impact * sleeve * gear * (sine * vx + cosine * vy)
          vx: vx - impact * gear * sine * (sine * vx + cosine * vy)
          vy: vy - impact * sleeve * cosine * (sine * vx + cosine * vy)
      - from: free
        to: free
        when: py <= slope * px and sine * vx - cosine * vy > 0
        set:
          impulse: impulse + impact * sleeve * gear * (sine * vx - cosine * vy)
          vx: vx - impact * gear * sine * (sine * vx - cosine * vy)
          vy: vy + impact * sleeve * cosine * (sine * vx - cosine * vy)
      - from: free
        to: meshed
        when: px >= -0.003
        set: {impulse: impulse + sleeve * (abs(vx) + abs(vy)), vx: 0, vy: 0}
properties:
  in_time: {never: box.free and time >= 0.2}
  gentle: {always: impulse < limit}
