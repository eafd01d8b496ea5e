"""The bodies of requests and responses. The OpenAPI description is generated from them."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from cpsverify.model.results import Verdict
from cpsverify.model.settings import DEFAULT_JUMPS

DEFAULT_TIMEOUT_SECONDS = 60
MAX_TIMEOUT_SECONDS = 3600
MAX_SIMULATION_STEPS = 1000

Filename = Annotated[str, Field(min_length=1, max_length=1024, pattern=r"^[^\x00]*$")]
PlotWidth = Annotated[int, Field(ge=0, le=100_000, description="In CSS pixels.")]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class CheckRequest(RequestBody):
    """A model as text, with the options of `cpsverify check`."""

    filename: Filename
    """Its extension names the language: .yaml, .xml, .lus, .strl or .smv."""
    text: str
    files: dict[Filename, str] = {}
    """The text of every other file that the model reads, by path. The server's disk is never read."""
    config: Filename | None = None
    """A SpaceEx model's .cfg among `files`; by default the one with the model's stem."""
    observer: Filename | None = None
    """An Esterel module among `files` to run in parallel."""
    main: str | None = None
    """The Lustre node or Esterel module at the top."""
    params: dict[str, Any] = {}
    """Values by name. A numeral means exactly what is typed."""
    horizon: Decimal | str | None = None
    properties: list[str] = []
    """The properties to check; all if empty."""
    timeout: float = Field(default=DEFAULT_TIMEOUT_SECONDS, ge=0, le=MAX_TIMEOUT_SECONDS)
    """In seconds."""


class VerificationRequest(CheckRequest):
    """A model as text, with the options of `cpsverify prove` and `cpsverify bmc`."""

    jumps: int = Field(default=DEFAULT_JUMPS, ge=0)
    """The bound of `bmc`."""
    engine: str | None = None
    never: list[str] = []
    ctl: list[str] = []
    ltl: list[str] = []


class WorkbenchRequest(VerificationRequest):
    settings: list[str] = []
    """NAME=VALUE, as `--set` takes them."""
    method: Literal["prove", "bmc"] = "prove"
    plot_width: PlotWidth = 720


class RegionRequest(WorkbenchRequest):
    names: list[str]
    """The sliders whose regions to compute."""


class SimulationAction(RequestBody):
    kind: Literal["start", "jump", "delay", "instant"]
    index: int = Field(default=0, ge=0)
    delay: str = "0"
    inputs: dict[str, str] = {}


class SimulationStep(RequestBody):
    """A state of automata, or the inputs of a controller's instant. Numbers are exact fractions."""

    values: dict[str, str]
    modes: list[int] = []
    violations: list[str] = []


class SimulationRequest(WorkbenchRequest):
    history: list[SimulationStep] = Field(default=[], max_length=MAX_SIMULATION_STEPS)
    action: SimulationAction | None = None
    preference: Literal["lowest", "middle", "highest"] = "middle"
    """Which value to take where the model allows an interval."""


class SaveRequest(RequestBody):
    name: Filename
    text: str
    saved_text: str
    """The text that the edits started from. The file is written only if it still has this text."""


class ExplanationRequest(RequestBody):
    index: int
    plot_width: PlotWidth = 720


class ErrorResponse(BaseModel):
    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None


class PropertyResponse(BaseModel):
    name: str
    verdict: Verdict
    note: str | None = None
    engine: str | None = None
    logic: str | None = None
    trace: list[dict[str, Any]] | None = None
    witness: list[dict[str, Any]] | None = None
    loop: int | None = None
    approximated: dict[str, str] | None = None
    enclosed: bool | None = None


class VerificationResponse(BaseModel):
    """What the command prints with `--json`."""

    model: str
    verdict: Verdict
    seconds: float
    hash: str
    properties: list[PropertyResponse]
    notes: list[str] = []


class FindingResponse(BaseModel):
    code: str
    message: str
    file: str | None = None
    line: int | None = None


class CheckResponse(BaseModel):
    """What `cpsverify check --json` prints."""

    model: str
    hash: str
    warnings: list[FindingResponse]
    notes: list[FindingResponse]
