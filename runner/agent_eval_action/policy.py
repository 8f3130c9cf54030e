"""`agent-eval.toml`: what blocks, what is measured, and how far a run may go."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from agent_eval_action.errors import UserError, suggest

POLICY_FILE = "agent-eval.toml"
MAX_POLICY_BYTES = 2**20

Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]
Rate = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0)]
Percent = Annotated[str, Meta(pattern=r"^\d+(\.\d+)? ?%$")]


class Table(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class MetricRule(Table):
    """What one metric must do."""

    better: Literal["higher", "lower"] | None = None
    primary: bool = False
    min: float | None = None
    max: float | None = None
    case_min: float | None = None
    case_max: float | None = None
    p95_min: float | None = None
    p95_max: float | None = None
    tolerance: Amount | Percent | None = None
    deterministic: bool = False

    def __post_init__(self) -> None:
        if self.better is None and (self.primary or self.deterministic or self.tolerance is not None):
            raise ValueError('`primary`, `deterministic` and `tolerance` need `better = "higher"` or "lower"')
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so nothing could pass")


class ExperimentRules(Table):
    """Overrides for one experiment."""

    max_error_rate: Rate | None = None
    required_cases: list[str] | None = None
    metrics: dict[str, MetricRule] = {}


class StepTarget(Table):
    """The steps that a check or judge scores, in place of the answer."""

    type: str | None = None
    name: str | None = None


class Check(Table):
    """A score computed from the answer or from steps, with no model."""

    kind: Literal["exact", "contains", "regex", "json_schema"]
    value: Any = None
    ignore_case: bool = False
    steps: StepTarget | None = None


class Judge(Table):
    """A score given by a model at an OpenAI-compatible endpoint."""

    model: str
    kind: Literal["correctness", "trajectory", "rubric"] | None = None
    rubric: str | None = None
    score: Literal["numeric", "boolean", "categorical"] = "boolean"
    categories: list[str] = []
    steps: StepTarget | None = None
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    max_concurrency: Count = 8
    timeout_s: Positive = 60


class Agent(Table):
    """An agent to run with no script. Give one of `function`, `url` and `command`."""

    name: str = "agent"
    function: str | None = None
    url: str | None = None
    command: Annotated[list[str], Meta(min_length=1)] | str | None = None
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        if sum(way is not None for way in (self.function, self.url, self.command)) != 1:
            raise ValueError("give exactly one of `function`, `url` and `command`")


class Policy(Table):
    """The settings of agent-eval-action."""

    max_error_rate: Rate = 0.0
    required_cases: list[str] = []
    metrics: dict[str, MetricRule] = {}
    experiments: dict[str, ExperimentRules] = {}
    baseline: str | None = None
    confirm: bool = True
    confirm_budget: Annotated[int, Meta(ge=0)] = 200
    trials: Count = 1
    max_concurrency: Count | None = None
    case_timeout_s: Positive | None = None
    script_timeout_s: Positive | None = None
    max_spend_usd: Positive | None = None
    max_cases_per_minute: Positive | None = None
    dataset: str | None = None
    dataset_version: str | None = None
    dataset_schema: str | None = None
    group_by: str | None = None
    case_text: bool = True
    step_text: bool | None = None
    prices: dict[str, dict[str, Amount]] = {}  # model, then usage bucket: dollars per million tokens
    checks: dict[str, Check] = {}
    judges: dict[str, Judge] = {}
    agent: Agent | None = None

    def for_experiment(self, name: str) -> "Policy":
        """The policy with one experiment's overrides applied, key by key."""
        own = self.experiments.get(name, ExperimentRules())
        metrics = dict(self.metrics)
        for metric, rule in own.metrics.items():
            stated = {key: value for key, value in asdict(rule).items() if key in msgspec.to_builtins(rule)}
            metrics[metric] = replace(metrics.get(metric, rule), **stated)
        return replace(
            self,
            metrics=metrics,
            max_error_rate=self.max_error_rate if own.max_error_rate is None else own.max_error_rate,
            required_cases=self.required_cases if own.required_cases is None else own.required_cases,
        )


def load_policy(path: Path | None = None) -> Policy:
    """Read the policy at `path`, else the working directory's, else the defaults."""
    if path is None and not Path(POLICY_FILE).exists():
        return Policy()
    path = path or Path(POLICY_FILE)
    if not path.is_file():
        raise UserError(f"No policy at {path}. Fix the path, or write one with `agent-eval init`.")
    return parse_policy(path.read_bytes(), str(path))


def parse_policy(content: bytes, origin: str) -> Policy:
    if len(content) > MAX_POLICY_BYTES:
        raise UserError(f"{origin} is over the limit of 1 MiB for a policy. Is it the right file?")
    try:
        return msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), Policy)
    except UnicodeDecodeError:
        raise UserError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{origin} is not valid TOML: {error}.") from None
    except msgspec.ValidationError as error:
        unknown = re.search(r"unknown field `(.*?)`", str(error))
        raise UserError(
            f"{origin}: {error}. {suggest(unknown[1], Policy.__struct_fields__) if unknown else ''}"
        ) from None
