from dataclasses import replace

import cpsverify
from cpsverify.lowering.network import instantiate_template
from tests.paths import MODELS

MARKUP = "<img src=x onerror=alert(1)></script>$\\frac{$"

COUNTER = """
node counter(up: bool) returns (n: int; ok: bool);
let
  n = 0 -> if up then pre n + 5 else pre n;
  ok = n < 9;
  --%PROPERTY ok;
tel
"""


def check_bundled_model(model, **params):
    """The result of a bundled model, and its network."""
    template = cpsverify.load(MODELS / f"{model}.yaml")
    return cpsverify.bmc(template, params=params), instantiate_template(template, params)


def check_counter(directory):
    (path := directory / "counter.lus").write_text(COUNTER)
    return cpsverify.bmc(path), cpsverify.load(path)


def make_result_with_markup_names():
    """Return the unsafe tank, with `MARKUP` as the name of the model, its automaton, a mode and the property."""
    result, network = check_bundled_model("tank", delay=2.5)
    tank, violated = network.automata[0], result["in_range"]
    modes = (replace(tank.modes[0], name=MARKUP), *tank.modes[1:])
    network = replace(
        network,
        automata=(replace(tank, name=MARKUP, modes=modes),),
        properties=(replace(network.properties[0], name=MARKUP),),
    )
    renamed = [MARKUP if state.modes["tank"] == "on" else state.modes["tank"] for state in violated.trace]
    trace = tuple(replace(state, modes={MARKUP: mode}) for state, mode in zip(violated.trace, renamed, strict=True))
    violated = replace(violated, name=MARKUP, trace=trace)
    return replace(result, model=MARKUP, properties=(violated,), notes=(MARKUP,)), network
