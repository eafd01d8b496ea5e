"""A verification query: a model, its settings, and the lowered system that the engines take."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from time import monotonic
from typing import Any, Literal, NamedTuple, cast

from cpsverify.api.loading import Model
from cpsverify.engines.interface import Messages, Query, import_function
from cpsverify.engines.registry import SYSTEM_KINDS
from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.results import KEEPS_RUNNING, PropertyResult, Verdict
from cpsverify.model.settings import Settings
from cpsverify.readers.parameters import compute_model_hash
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.engines.discrete.verify import select_specifications
lazy from cpsverify.lowering.network import instantiate_template, parse_linear_expression, require_property
lazy from cpsverify.lowering.widening import lower_with_widened_properties
lazy from cpsverify.model.network import Network
lazy from cpsverify.model.real_terms import Application
lazy from cpsverify.model.system import TransitionSystem
lazy from cpsverify.model.template import Template
lazy from cpsverify.parametric.irrational_check import confirm_properties
lazy from cpsverify.parametric.offline_enclosures import prove_by_enclosures, run_enclosures_first
lazy from cpsverify.readers.spaceex import SpaceExModel

type Method = Literal["bmc", "prove"] | Mapping[str, Sequence[str]]
"""A command, or for `path` the modes that some automata pass through."""

type System = Network | TransitionSystem

_MIN_AUTOMATA_FOR_ENCLOSURES = 20
_FLOWPIPE_SHARE = 0.8  # Of the timeout. Near a boundary flowpipes use all their time, where closed forms are exact.
# The time for proving widened properties, as a multiple of the time for the rounded ones plus a second.
_RERUN_FACTOR = 10


def run_engines(
    system: System,
    settings: Settings,
    budget: Budget,
    bound: int | None = None,
    paths: Mapping[str, Sequence[str]] | None = None,
) -> Messages:
    """Run the engines for `system` in this process. If its kind has a checker, each result must pass that."""
    kind = SYSTEM_KINDS[system.kind]
    checker = import_function(kind.checker)(system, paths) if kind.checker else None
    messages: Messages = import_function(kind.verify)(Query(system, settings, checker, bound, paths), budget)
    if checker is None:
        return messages
    return (message if isinstance(message, str) else checker.confirm_result(message) for message in messages)


@dataclass(frozen=True)
class VerificationQuery:
    model: Model
    settings: Settings
    system: System

    @property
    def hash(self) -> str:
        settings = self.settings
        return compute_model_hash(self.model.digest, settings.params, settings.horizon, settings.properties)

    @property
    def network(self) -> Network:
        self._require_automata()
        return cast("Network", self.system)

    def _require_automata(self) -> None:
        if not _FRONT_ENDS[self.model.language].parse_expression:
            raise InputError(f"{self.system.name} is a discrete controller; give a .yaml or .xml model")

    def make_unknown_results(self, note: str) -> list[PropertyResult]:
        """Return an `unknown` for each property, in the model's order."""
        properties = _FRONT_ENDS[self.model.language].list_properties(self.system)
        return [PropertyResult(name, Verdict.UNKNOWN, note=note, logic=logic) for name, logic in properties]

    def parse_linear_expression(self, expression: str) -> tuple[dict[str, Fraction], Fraction]:
        """Return the coefficients of the network's variables in `expression`, and its constant."""
        self._require_automata()
        parse_expression = _FRONT_ENDS[self.model.language].parse_expression
        assert parse_expression
        weights, constant = parse_expression(self.model, self.settings.params, expression)
        if self.network.is_linear and Application in map(type, weights):
            raise InputError(f"'{expression}' is not linear, and the model is; give a linear expression")
        return weights, constant

    def run_engines(self, method: Method, budget: Budget) -> Messages:
        front_end = _FRONT_ENDS[self.model.language]
        # A verdict on a model with no property, such as a truncated file, would be a vacuous `safe`.
        front_end.require_property(self.model, self.system, self.settings)
        if (paths := None if isinstance(method, str) else method) is not None:
            self._require_automata()
        bound = None if method == "prove" else self.settings.jumps
        if self.model.language == "yaml" and paths is None and not self.network.is_linear and not self.settings.engine:
            return self._check_differential_equations(bound, budget)
        messages = run_engines(self.system, self.settings, budget, bound, paths)
        if not getattr(self.system, "rounded", None):
            return messages
        return self._confirm_irrational_values(messages, partial(run_engines, bound=bound, paths=paths), budget)

    def _check_differential_equations(self, bound: int | None, budget: Budget) -> Messages:
        """Run the monitor's provers before the flowpipes on a large network, and otherwise on what those leave."""
        template, settings, network = cast("Template", self.model), self.settings, self.network
        run_flowpipes = partial(run_engines, settings=settings, budget=budget, bound=bound)
        if network.horizon is not None and len(network.automata) >= _MIN_AUTOMATA_FOR_ENCLOSURES:
            yield from run_enclosures_first(template, network, settings, run_flowpipes, budget)
            return
        if network.horizon is None:
            yield from run_flowpipes(network)
            return
        undecided, timeout = dict.fromkeys([*(checked.name for checked in network.properties), KEEPS_RUNNING]), None
        try:
            for message in run_flowpipes(
                network, budget=budget.create_child(_FLOWPIPE_SHARE * budget.get_remaining_seconds())
            ):
                if isinstance(message, PropertyResult) and message.verdict is not Verdict.UNKNOWN:
                    undecided.pop(message.name, None)
                yield message
        except BudgetExceededError as error:
            timeout = error
        if undecided.keys() - {KEEPS_RUNNING} or (undecided and network.requires_time_progress):
            yield from prove_by_enclosures(template, settings, list(undecided), budget)
        if timeout:
            raise timeout

    def _confirm_irrational_values(
        self, messages: Messages, rerun: Callable[[Network, Settings, Budget], Messages], budget: Budget
    ) -> Messages:
        """Defer each `safe` until it is proved for the full enclosure of every rounded irrational constant."""
        unconfirmed: dict[str, PropertyResult] = {}
        start = monotonic()
        for message in messages:
            if isinstance(message, PropertyResult) and message.verdict is Verdict.SAFE:
                unconfirmed[message.name] = message
            else:
                yield message
        settings = self.settings
        model = cast("Template", self.model), settings.params, settings.horizon
        if unconfirmed and (widened := lower_with_widened_properties(*model, list(unconfirmed))):
            with suppress(BudgetExceededError):
                for message in rerun(widened, settings, budget.create_child(_RERUN_FACTOR * (1 + monotonic() - start))):
                    if (
                        isinstance(message, PropertyResult)
                        and message.verdict is Verdict.SAFE
                        and message.name in unconfirmed
                    ):
                        del unconfirmed[message.name]
                        yield message
        confirmed = confirm_properties(*model, list(unconfirmed), budget) if unconfirmed else ()
        note = f"inconclusive: proved only for rational values near {', '.join(self.network.rounded)}"
        for name, result in unconfirmed.items():
            yield (
                replace(result, certificate="")
                if name in confirmed
                else PropertyResult(name, Verdict.UNKNOWN, note=note)
            )


def build_query(model: Model, settings: Settings) -> VerificationQuery:
    """Raises InputError if the settings do not fit the model."""
    return VerificationQuery(model, settings, _FRONT_ENDS[model.language].lower_model(model, settings))


def _reject_options(options: Mapping[str, object], model_kind: str) -> None:
    for option, is_given in options.items():
        if is_given:
            raise InputError(f"{option} does not apply to {model_kind}; leave it out")


def _check_automata_settings(settings: Settings) -> None:
    _reject_options({"--never": settings.never, "--ctl": settings.ctl, "--ltl": settings.ltl}, "hybrid automata")
    if settings.horizon is not None and settings.horizon < 0:
        raise InputError("the horizon is negative; make it 0 or more")


def _lower_template(template: Template, settings: Settings) -> System:
    _check_automata_settings(settings)
    return instantiate_template(template, settings.params, settings.horizon, settings.properties)


def _lower_spaceex(model: SpaceExModel, settings: Settings) -> System:
    _check_automata_settings(settings)
    network = model.build_network(settings.params, settings.horizon)
    property_names = [safety_property.name for safety_property in network.properties]
    for name in settings.properties:
        if name not in property_names:
            raise InputError(f"unknown property '{name}'{format_suggestion(name, property_names)}")
    return network


def _lower_controller(model: TransitionSystem, settings: Settings) -> System:
    options = {"--set or --params": settings.params, "--horizon": settings.horizon is not None}
    _reject_options(options, "a discrete controller")
    return select_specifications(model, settings)


def _list_network_properties(network: Network) -> list[tuple[str, str]]:
    names = [safety_property.name for safety_property in network.properties]
    return [(name, "") for name in names + [KEEPS_RUNNING] * network.requires_time_progress]


def _require_property(has_property: object, system: System, remedy: str) -> None:
    if not has_property:
        raise InputError(f"{system.name} has no property to check; {remedy}")


class _FrontEnd(NamedTuple):
    """What differs between the models of each `language`. `list_properties` returns names and logics."""

    lower_model: Callable[[Any, Settings], System]
    list_properties: Callable[[Any], list[tuple[str, str]]]
    require_property: Callable[[Any, Any, Settings], None]
    parse_expression: Callable[[Any, Mapping[str, object], str], tuple[dict[str, Fraction], Fraction]] | None = None


_FRONT_ENDS = {
    "yaml": _FrontEnd(
        _lower_template,
        _list_network_properties,
        lambda template, _, settings: require_property(template, settings.properties),
        lambda template, params, expression: parse_linear_expression(template, params, expression),
    ),
    "spaceex": _FrontEnd(
        _lower_spaceex,
        _list_network_properties,
        lambda model, network, _: _require_property(model.has_property, network, "set `forbidden` in its .cfg file"),
        lambda model, params, expression: model.parse_linear_expression(expression, params),
    ),
    "controller": _FrontEnd(
        _lower_controller,
        lambda system: [(specification.name, specification.logic) for specification in system.specifications],
        lambda _, system, __: _require_property(
            system.specifications, system, "add one, or use --never, --ctl or --ltl"
        ),
    ),
}
