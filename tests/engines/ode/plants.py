"""Builds small one-automaton models with differential equations."""

import yaml

from cpsverify.readers.yaml_model import parse_model


def build_model(variables, initially, modes, jumps=(), horizon=None, **properties):
    """A mode is a flow, or (flow, invariant); a jump is (from, to, when[, set]); a property is an `always`."""
    modes = {"run": modes} if not isinstance(modes, dict) else modes
    automaton = {
        "variables": variables.split(),
        "start": next(iter(modes)),
        "initially": initially,
        "modes": {
            name: {"flow": mode} if isinstance(mode, str) else dict(zip(["flow", "invariant"], mode, strict=True))
            for name, mode in modes.items()
        },
        "jumps": [dict(zip(["from", "to", "when", "set"], jump, strict=False)) for jump in jumps],
    }
    properties = {name: {"always": value} if isinstance(value, str) else value for name, value in properties.items()}
    document = {"horizon": horizon, "automata": {"plant": automaton}, "properties": properties}
    return parse_model(yaml.safe_dump(document, sort_keys=False, width=1000))


def get_verdicts(result):
    return {entry.name: str(entry.verdict) for entry in result.properties}
