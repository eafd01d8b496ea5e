# A car with air drag under the Lustre program in cruise_controller.lus, which samples the speed once a period.
# With --set period=3 the force is held for too long, and the car overshoots. The figures are illustrative.
name: cruise_closed_loop
cycle: 1
horizon: 6
fallback: release_throttle

parameters:
  period: {default: 0.5, range: [0.1, 5], unit: s}
  speed:  {default: 22, live: true, range: [5, 40], unit: m/s}
  target: {default: 25, live: true, range: [5, 40], unit: m/s}
  mass:   {default: 1200, unit: kg}
  drag:   {default: 0.4, unit: kg/m}
  limit:  {default: 25.5, unit: m/s}

automata:
  car:
    variables: [v]
    measured: [v]
    initially: speed - 0.2 <= v <= speed + 0.2
    modes:
      driving: {flow: mass * v' == cruise.force - drag * v^2}

controllers:
  cruise:
    file: cruise_controller.lus
    period: period
    inputs: {speed: car.v, target: target}

properties:
  below_limit: {always: car.v <= limit}
