"""Online and offline verification of hybrid automata and their discrete controllers."""

# Lazy imports, so that `--help` and `cpsverify.client` load no solver.
lazy from cpsverify.analysis.compilation.compiler import compile_proofs
lazy from cpsverify.analysis.synthesis.synthesizer import synthesize
lazy from cpsverify.api import bmc, check_path, load, prove, value_range
lazy from cpsverify.api.text_loading import load_text
lazy from cpsverify.model.errors import InputError
lazy from cpsverify.model.results import PropertyResult, Result, Verdict
lazy from cpsverify.online.monitor import Monitor
lazy from cpsverify.protocol.decision import Decision
lazy from cpsverify.protocol.history import History

__version__ = "0.1.0"

__all__ = [
    "Decision",
    "History",
    "InputError",
    "Monitor",
    "PropertyResult",
    "Result",
    "Verdict",
    "bmc",
    "check_path",
    "compile_proofs",
    "load",
    "load_text",
    "prove",
    "synthesize",
    "value_range",
]
