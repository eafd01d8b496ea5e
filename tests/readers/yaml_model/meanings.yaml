# Small models, each for one rule of the format. A property's name starts with the verdict that it must get.
# keeps_running must be blocked if the model's name starts with "blocked", and otherwise safe.
# This is also the stored sample of format 1: every later release must read it as it is.
format: 1
name: decimals_are_exact
parameters: {a: 0.1, b: 1e-3, c: 1/3, d: 0x10}
automata:
  p: {variables: [x], initially: x == a + 0.2 + b, modes: {on: }}
properties:
  safe_sum: {always: x == 0.301 and 3 * c == 1 and d == 16}
  unsafe_near: {always: x == 0.30100000000000000001}
---
name: operators
parameters: {two: 2, yes: true, gear: {default: low, choices: [low, high]}}
derived:
  power: -two^2 + 2^3^2 + 2^-1 - 8 / 4 / 2 - 1 - 1
  mixed: min(3, two, 5) + max(-1, abs(-two)) + sqrt(9/4) + exp(0) + log(1) + sin(0) + cos(0) + 8^(1/3)
  slow: gear == low and yes
automata:
  p: {variables: [x], initially: 1 <= x < 2, modes: {m: }}
properties:
  safe_values: {always: power == 505.5 and mixed == 9.5 and slow and gear != high}
  safe_chain: {always: 0 < 1 <= x < 2 <= two and x != 2 and 3 > x >= 1}
  safe_precedence: {always: (false => false => false) and (true or true and false) and not x > 2}
  safe_equivalence: {always: (x >= 1.5) == (2 * x >= 3) and yes == true}
  unsafe_equal: {always: x != 1}
  unsafe_implied: {always: x > 1.5 => x / two > 0.8}
---
name: arrays_and_ranges
parameters:
  n: {default: 3, type: int, live: true, range: [1, 9]}
  gain: {size: n, default: 2, live: true}
  pos: {size: n, default: [30, 20, 10], live: true}
  open: {size: n, type: bool, default: [true, false, true], live: true}
derived:
  reach[i]: gain[i] * i + pos[i]
  total: "sum(i in 1..n: reach[i])"
horizon: 1
automata:
  car:
    each: i in 1..n
    variables: [x]
    initially: x == pos[i]
    modes:
      moving:
        flow: (open[i] => x' == gain[i] * i) and (not open[i] => x' == 0)
properties:
  safe_total: {always: "sum(i in 1..n: car[i].x) <= total - 4"}
  unsafe_total: {always: "sum(i in 1..n: car[i].x) < total - 4"}
  safe_order: {each: "i in 1..n, j in i+1..n", always: "car[i].x > car[j].x"}
  safe_guarded_index: {always: "all(i in 1..n: i > 1 => car[i - 1].x > car[i].x)"}
  safe_empty_ranges: {always: "all(i in 2..1: false) and not any(i in 2..1: true) and sum(i in 2..1: i) == 0"}
  unsafe_any: {never: "any(i in 1..n, j in i+1..n: car[i].x - car[j].x <= 4)"}
---
name: start_modes
parameters: {first: {default: b, choices: [a, b], live: true}}
automata:
  p: {start: [a, b], modes: {a: , b: , c: }}
  q: {start: first, modes: {a: , b: }}
properties:
  unsafe_a: {never: p.a}
  unsafe_b: {never: p.b}
  safe_rest: {never: p.c or q.a}
---
name: urgent_modes_take_no_time
automata:
  p:
    clocks: [t]
    start: hurry
    modes: {hurry: {urgent: true}, rest: }
    jumps: [{from: hurry, to: rest}]
properties:
  safe_no_delay: {never: p.hurry and time > 0}
  unsafe_still_a_state: {never: p.hurry}
---
name: rates_in_a_band_one_sided_and_tied
horizon: 2
automata:
  p:
    variables: [band, up, a, b, open]
    initially: band == 0 and up == 0 and a == 0 and b == 0 and open == 0
    modes:
      m:
        flow: 1 <= band' <= 2 and up' >= 1 and a' + b' == 1 and a' >= 0 and b' >= 0 and 0 < open' < 1
properties:
  safe_band: {always: time <= band <= 2 * time}
  unsafe_band: {never: band == 4}
  safe_zero_delay_changes_nothing: {never: time == 0 and up > 0}
  unsafe_any_speed: {never: time <= 0.001 and up > 1000}
  safe_tied: {always: a + b == time}
  unsafe_tied: {never: a == 2}
  safe_strict_rate: {never: time > 0 and (open <= 0 or open >= time)}
  unsafe_strict_rate_at_start: {never: open == 0}
---
name: clocks_and_free_starts
variables: [shared]
initially: q.late >= 5
automata:
  p: {variables: [free], clocks: [t, u], initially: u >= 1, modes: {m: }}
  q: {clocks: [late], modes: {m: }}
properties:
  safe_clock: {always: p.t == time and p.u >= time + 1 and q.late >= time + 5}
  unsafe_mentioned_clock: {never: time == 0 and p.u == 7 and late == 9}
  unsafe_free: {never: free == -1000 and shared == 1000}
---
name: variables_keep_their_values
variables: [s]
initially: s == 3
automata:
  p:
    variables: [a, b, c]
    clocks: [t]
    initially: a == 1 and b == 2 and c == 7
    start: before
    modes: {before: , after: }
    jumps: [{from: before, to: after, when: t >= 1, set: {a: b, b: a, s: [a, a + b]}}]
properties:
  safe_constant: {always: c == 7 and (p.before => a == 1 and s == 3) and t == time}
  safe_swapped: {always: p.after => a == 2 and b == 1 and 1 <= s <= 3}
  unsafe_inside: {never: s == 2.5}
  unsafe_end: {never: s == 1}
---
name: only_invariants_force_a_jump
automata:
  p:
    clocks: [t]
    start: lazy
    modes: {lazy: , forced: {invariant: 3 <= t <= 4}, done: }
    jumps:
      - {from: lazy, to: forced, when: t >= 1}
      - {from: [forced], to: done}
properties:
  unsafe_stays: {never: p.lazy and t > 100}
  safe_target_invariant: {never: not p.lazy and t < 3}
  safe_forced: {never: p.forced and t > 4}
---
name: an_invariant_reads_another_automaton
variables: [limit]
initially: limit == 10
horizon: 5
automata:
  p: {clocks: [t], modes: {m: {invariant: t - 5 <= limit and q.u <= 5}}}
  q:
    clocks: [u]
    start: a
    modes: {a: , b: }
    jumps: [{from: a, to: b, set: {limit: -6}}]
properties:
  safe_jump_would_break_it: {never: q.b}
---
name: events_join_and_can_be_refused
automata:
  p: {start: a, modes: {a: , b: }, jumps: [{from: a, to: b, event: go}]}
  q: {clocks: [t], start: a, modes: {a: , b: }, jumps: [{from: a, to: b, event: go, when: t >= 2}]}
  r: {start: a, modes: {a: , b: }, jumps: [{from: a, to: b, event: lonely}, {from: b, to: b, event: go}]}
properties:
  safe_together: {always: p.b == q.b}
  safe_refused: {never: p.b and (time < 2 or r.a)}
  unsafe_happens: {never: p.b}
---
name: indexed_events
automata:
  worker:
    each: i in 1..2
    start: idle
    modes: {idle: , busy: , done: }
    jumps:
      - {from: idle, to: busy, event: "take[i]"}
      - {from: busy, to: done, event: finish}
  boss:
    variables: [last]
    initially: last == 0
    modes: {m: }
    jumps: [{each: k in 1..2, from: m, to: m, event: "take[k]", when: last == k - 1, set: {last: k}}]
properties:
  safe_in_turn: {never: "worker[1].idle and worker[2].busy"}
  unsafe_one_alone: {never: "worker[1].busy and worker[2].idle"}
  safe_all_finish_together: {always: "worker[1].done == worker[2].done"}
  unsafe_finish: {never: "worker[2].done"}
---
name: a_send_is_never_refused
parameters: {ready: {default: 2, live: true}}
automata:
  s:
    variables: [at]
    initially: at == -1
    start: a
    modes: {a: , b: , echo: }
    jumps: [{from: a, to: b, send: ping, set: {at: time}}, {from: a, to: echo, receive: ping}]
  eager: {start: a, modes: {a: , b: , c: }, jumps: [{from: a, to: b, receive: ping}, {from: a, to: c, receive: ping}]}
  late: {start: a, modes: {a: , b: }, jumps: [{from: a, to: b, receive: ping, when: time >= ready}]}
  deaf: {start: a, modes: {a: , b: }, jumps: [{from: a, to: b, receive: silence}]}
properties:
  safe_must_receive: {always: s.b != eager.a}
  unsafe_either: {never: eager.c}
  unsafe_not_refused: {never: s.b and late.a}
  safe_iff_enabled: {always: late.b == (at >= ready)}
  safe_not_itself_nor_unsent: {never: s.echo or deaf.b}
---
name: a_receive_needs_its_target_invariant
variables: [v]
initially: v == 0
automata:
  s: {start: a, modes: {a: , b: }, jumps: [{from: a, to: b, send: ping, set: {v: [0, 10]}}]}
  r:
    variables: [x]
    initially: x == 0
    start: a
    modes: {a: , b: {invariant: x >= v}}
    jumps: [{from: a, to: b, receive: ping, set: {x: [0, 4]}}]
properties:
  safe_iff_possible: {always: s.b => r.b == (v <= 4)}
  unsafe_skipped: {never: s.b and r.a}
  unsafe_taken: {never: r.b and v == 4}
---
name: every_instance_may_send
automata:
  node:
    each: i in 1..3
    start: quiet
    modes: {quiet: , leader: , follower: }
    jumps: [{from: quiet, to: leader, send: claim}, {from: quiet, to: follower, receive: claim}]
properties:
  safe_one_leader: {each: "i in 1..3, j in i+1..3", never: "node[i].leader and node[j].leader"}
  unsafe_last: {never: "node[3].leader and node[1].follower and node[2].follower"}
---
name: extrema_of_variables
horizon: 4
automata:
  p:
    variables: [x, y]
    initially: x == -2 and y == 1
    start: a
    modes: {a: {flow: x' == 1 and y' == 0}, b: {flow: x' == 0 and y' == 0}}
    jumps: [{from: a, to: b, when: "abs(x) == 1 and min(x, y) < max(0, -y)"}]
properties:
  safe_abs: {always: abs(x) <= 2 and (p.b => x == -1)}
  unsafe_abs: {always: abs(x) > 0}
  safe_nested: {always: "-2 * abs(x - abs(y)) + max(x, y) >= -5"}
  unsafe_nested: {always: "-2 * abs(x - abs(y)) + max(x, y) > -5"}
---
name: the_horizon_is_included
horizon: 3
automata:
  p: {clocks: [t], modes: {m: {invariant: t <= 3}}}
properties:
  unsafe_at_the_end: {never: t >= 3}
  safe_beyond: {never: t > 3}
  unsafe_in_mid_delay: {never: 1.4 < t < 1.5}
---
name: a_horizon_of_zero_allows_jumps
horizon: 0
automata:
  p: {start: a, modes: {a: {urgent: true}, b: {urgent: true}}, jumps: [{from: a, to: b}]}
properties:
  unsafe_jumped: {never: p.b}
  safe_no_time: {never: time > 0}
---
name: an_irrational_is_one_unknown
parameters: {k: {default: 2, live: true}}
automata:
  p:
    clocks: [t]
    start: a
    modes: {a: {invariant: t <= sqrt(k)}, b: }
    jumps: [{from: a, to: b, when: t >= sqrt(k)}]
properties:
  safe_same: {always: p.a => t <= sqrt(k)}
  safe_tight: {always: p.a => t < 1.41421356237310}
  unsafe_tight: {always: p.a => t < 1.41421356237309}
---
name: an_irrational_rate
parameters: {k: {default: 1, live: true}}
horizon: 1
automata:
  p: {variables: [x], initially: x == 0, modes: {m: {flow: x' == exp(k)}}}
properties:
  safe_above: {always: x <= 2.71828183}
  unsafe_below: {always: x <= 2.71828182}
---
name: a_mode_and_a_variable_share_a_name
automata:
  gate:
    clocks: [wait]
    start: wait
    modes: {wait: {invariant: wait <= 1}, in: }
    jumps: [{from: wait, to: in}]
properties:
  safe_both: {always: gate.wait => gate.wait <= 1 and not gate.in}
---
name: a_loop_that_frees_nothing_beside_one_that_does
automata:
  p:
    clocks: [t]
    modes: {m: {invariant: t <= 1}}
    jumps: [{from: m, to: m}, {from: m, to: m, when: t >= 1, set: {t: 0}}]
---
name: blocked_with_no_initial_state
automata:
  p: {variables: [x], initially: x < 0 and x > 0, modes: {m: }}
properties:
  safe_but_empty: {never: true}
---
name: blocked_by_a_start_outside_the_invariant
parameters: {x0: {default: 5.01, live: true}}
automata:
  p: {variables: [x], initially: 0 <= x <= x0, modes: {m: {invariant: x <= 5}}}
---
name: blocked_by_one_of_two_start_modes
automata:
  p: {variables: [x], initially: x == 1, start: [a, b], modes: {a: , b: {invariant: x <= 0}}}
---
name: blocked_by_an_empty_flow_even_with_a_way_out
parameters: {top: {default: 1, live: true}}
automata:
  p:
    variables: [x]
    initially: x == 0
    start: a
    modes: {a: {flow: 2 <= x' <= top}, b: {flow: x' == 0}}
    jumps: [{from: a, to: b}]
---
name: an_empty_flow_or_set_that_is_never_reached
horizon: 5
automata:
  p:
    variables: [x]
    initially: x == 0
    start: a
    modes: {a: {flow: x' == 1}, b: {flow: 2 <= x' <= 1}}
    jumps: [{from: a, to: b, when: x > 5}, {from: a, to: a, when: x < 0, set: {x: [1, 0]}}]
---
name: blocked_by_an_empty_set
horizon: 5
automata:
  p:
    variables: [x]
    clocks: [t]
    initially: x == 0
    start: a
    modes: {a: , b: }
    jumps: [{from: a, to: b, set: {x: [t, 4]}}]
---
name: blocked_by_an_empty_set_on_a_receive
automata:
  s: {start: a, modes: {a: , b: }, jumps: [{from: a, to: b, send: go}]}
  r: {variables: [x], initially: x == 0, modes: {m: }, jumps: [{from: m, to: m, receive: go, set: {x: [1, 0]}}]}
---
name: an_empty_set_on_an_event_that_is_refused
automata:
  s: {start: a, modes: {a: , b: }, jumps: [{from: b, to: b, event: go}]}
  r: {variables: [x], initially: x == 0, modes: {m: }, jumps: [{from: m, to: m, event: go, set: {x: [1, 0]}}]}
---
name: blocked_short_of_the_horizon
horizon: 3
automata:
  p: {clocks: [t], modes: {m: {invariant: t < 3}}}
---
name: blocked_in_one_branch_only
horizon: 10
automata:
  p:
    clocks: [t]
    start: a
    modes: {a: {invariant: t <= 4}, b: }
    jumps: [{from: a, to: b, when: t <= 3}]
---
name: blocked_by_a_loop_that_takes_no_time
horizon: 10
automata:
  p: {clocks: [t], modes: {m: {invariant: t <= 1}}, jumps: [{from: m, to: m}]}
---
name: blocked_without_a_horizon_however_late
automata:
  p: {clocks: [t], modes: {m: {invariant: t <= 1000000}}}
---
name: blocked_by_a_refused_event
automata:
  p: {clocks: [t], start: a, modes: {a: {invariant: t <= 1}, b: }, jumps: [{from: a, to: b, event: go}]}
  q: {modes: {m: }, jumps: [{from: m, to: m, event: go, when: false}]}
  bystander: {variables: [x], initially: x == 0, modes: {m: }}
properties:
  safe_elsewhere: {always: x == 0}
---
name: blocked_by_an_urgent_mode_with_no_way_out
automata:
  p: {start: a, modes: {a: , b: {urgent: true}}, jumps: [{from: a, to: b, when: time >= 50}]}
---
name: blocked_by_a_rate_that_must_leave_the_invariant
automata:
  p: {variables: [x], initially: x == 0, modes: {m: {flow: x' > 0, invariant: x <= 0}}}
---
name: a_rate_that_may_slow_down_for_ever
automata:
  p: {variables: [x], initially: x == 0, modes: {m: {flow: x' > 0, invariant: x < 1}}}
properties:
  unsafe_late: {never: time > 1000 and x < 0.001}
---
name: blocked_by_a_broadcast_into_a_dead_end
automata:
  s: {modes: {m: }, jumps: [{from: m, to: m, send: go}]}
  r: {clocks: [t], start: a, modes: {a: , b: {invariant: t <= 1}}, jumps: [{from: a, to: b, receive: go, set: {t: 0}}]}
---
name: blocked_by_what_another_automaton_sets
variables: [open]
initially: open == 1
horizon: 10
automata:
  p: {clocks: [t], modes: {m: {invariant: t <= 1}}, jumps: [{from: m, to: m, when: open == 1, set: {t: 0}}]}
  q: {modes: {m: }, jumps: [{from: m, to: m, when: time >= 5, set: {open: 0}}]}
---
name: an_automaton_that_a_property_does_not_name_still_counts
variables: [v]
initially: v == 0
horizon: 10
automata:
  p: {start: a, modes: {a: , b: , c: }, jumps: [{from: a, to: b, when: v == 1}, {from: a, to: c, when: q.late and time < 5}]}
  q: {start: early, modes: {early: , late: }, jumps: [{from: early, to: late, when: time >= 5, set: {v: 1}}]}
properties:
  unsafe_through_the_variable: {never: p.b}
  safe_through_its_timing: {never: p.c or p.b and time < 5}
---
name: a_state_between_two_jumps_at_one_time_is_judged
automata:
  p:
    variables: [x]
    initially: x == 0
    start: a
    modes: {a: , b: {urgent: true}}
    jumps: [{from: a, to: b, set: {x: 1}}, {from: b, to: a, set: {x: 0}}]
properties:
  unsafe_glitch: {always: x == 0}
---
name: joint_jumps_read_the_old_values
automata:
  p: {variables: [x], initially: x == 1, start: a, modes: {a: , b: }, jumps: [{from: a, to: b, event: swap, set: {x: q.x}}]}
  q: {variables: [x], initially: x == 2, modes: {m: }, jumps: [{from: m, to: m, event: swap, when: p.a, set: {x: p.x}}]}
properties:
  safe_swapped: {always: p.b => p.x == 2 and q.x == 1}
  unsafe_happens: {never: p.b}
---
name: initially_may_tie_modes_and_variables
automata:
  p: {variables: [x], start: [low, high], modes: {low: {invariant: x <= 1}, high: {invariant: x >= 5}}}
initially: p.low and x == 1 or p.high and x == 5
properties:
  safe_either: {always: x == 1 or x == 5}
  unsafe_high: {never: x == 5}
