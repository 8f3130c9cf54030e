"""The words for each finding and each cause. Names stand between backticks."""

from typing import assert_never

from agent_eval_action.comparison.explanation.attribution import UsageCause
from agent_eval_action.comparison.explanation.explain import Causes
from agent_eval_action.comparison.explanation.patterns import ChangeKind, Pattern
from agent_eval_action.comparison.rules.suspects import BASE_PASSES
from agent_eval_action.model.findings import Finding
from agent_eval_action.model.runs import Failure
from agent_eval_action.model.summary import ExperimentSummary
from agent_eval_action.reports import numbers
from agent_eval_action.text import count, listed, shortened

MAX_MESSAGE = 1_000
UNDER = {
    "policy": "",
    "base_policy": "Under the base branch's policy: ",
    "approved": "Against the approved baseline: ",
}
LACKS = {
    "lacks_experiment": "the experiment",
    "lacks_score": "a numeric or boolean score",
    "lacks_case": "the required case",
}
LIMITED = {
    "mean_limit": "",
    "mean_limit_with_crashes": "With crashed cases at their worst, ",
    "p95_limit": "The p95 of ",
}
NOUNS = {"cost_usd": "cost", "tokens": "token use", "latency_s": "time"}
CALL_CHANGES: dict[ChangeKind, str] = {
    "dropped": "no longer call `{tool}`",
    "omitted": "call `{tool}` without its `{other}` argument",
    "set": "call `{tool}` with the argument `{other}`",
    "argument": "call `{tool}` with a different `{other}` argument",
    "arguments": "call `{tool}` with other arguments",
    "ungrounded": "no longer take the `{other}` argument of `{tool}` from the input",
    "repeated": "now repeat the same call to `{tool}`",
    "failed": "now get an error from `{tool}`",
    "added": "now call `{tool}`",
    "reordered": "now call `{tool}` before `{other}`",
    "more": "call `{tool}` more often",
    "fewer": "call `{tool}` less often",
    "no_calls": "no longer call any tool",
    "any_repeated": "now repeat a tool call",
    "any_failed": "now get an error from a tool",
}


def finding_sentence(finding: Finding, experiment: ExperimentSummary) -> str:
    return UNDER[finding.under] + _sentence(finding, experiment)


def _sentence(finding: Finding, experiment: ExperimentSummary) -> str:
    name, names, detail, limit = finding.metric or "", finding.names, finding.detail, finding.limit
    metric, cases, which = f"`{name}`", count(len(names), "case"), listed(names)
    scored = f"{experiment.scored:,} of {experiment.cases:,} scored"
    breach = "below the floor of" if finding.better == "higher" else "above the ceiling of"
    match finding.rule:
        case "empty_run":
            return "The run holds no script and no experiment."
        case "no_cases":
            return "The experiment has no cases. Check its dataset or `data`."
        case "no_experiment":
            return f"`{names[0]}` ran no experiment, so nothing was measured."
        case "unfinished_cases":
            return f"Incomplete: {scored}; {cases} did not finish: {which}."
        case "crashed_cases":
            places = ", ".join(dict.fromkeys(crash.where for crash in experiment.crashes if crash.cases))
            text = f"{scored}: {cases} crashed, in {places}"
            if finding.blocks and isinstance(limit, int | float) and limit:
                return f"{text}, over the {numbers.percent(limit)} that `max_error_rate` allows."
            return f"{text}." if finding.blocks else f"{text}: {which}."
        case "script_stopped":
            return detail or f"Incomplete: `{names[0]}` did not run to its end."
        case "script_failed":
            assert finding.failure
            return f"The {place(finding.failure)} failed: {describe(finding.failure)}"
        case "script_warning":
            return detail
        case "script_threshold":
            value, threshold = _figures(name, finding.value, limit)
            parts = (name and metric, value and f"value {value}", threshold and f"threshold {threshold}")
            text = f"The script raised `{names[0]}`" + (
                f" ({', '.join(filter(None, parts))})" if any(parts) else ""
            )
            return f"{text}: {shortened(detail.strip(), MAX_MESSAGE)}" if detail.strip() else f"{text}."
        case "too_many_scores":
            return (
                f"The experiment has over {limit} score names, such as {which}. "
                "Give a score the same name on every case."
            )
        case "lacks_experiment" | "lacks_score" | "lacks_case":
            text = f"The run lacks {LACKS[finding.rule]} `{names[0]}`"
            return f"{text}, which the policy names. {detail}" if finding.under == "policy" else f"{text}."
        case "baseline_unavailable":
            text = "The policy gates against a baseline, which could not be fetched"
            return f"{text}: {detail}" if detail else f"{text}."
        case "baseline_warning":
            return f"In the baseline: {detail}"
        case "new_experiment":
            return "The baseline has no such experiment, so nothing was compared."
        case "removed_experiments":
            return f"This run lacks {count(len(names), 'experiment')} that the baseline has: {which}."
        case "removed_cases":
            return f"This run lacks {cases} that the baseline has: {which}."
        case "edited_cases":
            return f"{cases} edited since the baseline, so not compared: {which}."
        case "added_cases":
            return f"{count(len(names), 'new case')}, not compared: {which}."
        case "crashed_in_baseline":
            return f"{cases} crashed in the baseline, so not compared."
        case "no_shared_case":
            return (
                "No case can be compared with the baseline. "
                "Give cases a stable `metadata.case_id`, or use a newer baseline."
            )
        case "evaluators_changed":
            return "The evaluators differ from the baseline's, so a change may be theirs."
        case "required_edited":
            return f"{cases} that the base branch requires changed: {which}."
        case "mean_worse":
            tested = name not in experiment.metrics or experiment.metrics[name].kind != "run"
            beyond = " and ".join(["noise"] * tested + [_tolerance(finding)] * bool(limit))
            return f"{_moved(finding)}, beyond {beyond}." if beyond else f"{_moved(finding)}."
        case "within_tolerance":
            return f"{metric} got worse, but is within {_tolerance(finding)}."
        case "deterministic_worse":
            return f"{metric} is declared deterministic and got worse on {cases}: {which}."
        case "broken_cases":
            return (
                f"{cases} broke on {metric}: {which} failed every trial here and passed {BASE_PASSES + 1} in "
                "a row on the baseline."
            )
        case "ungated_worse":
            return (
                f"{listed(names, 3)} got worse, beyond noise. "
                "To block on a score, give it `better` in the policy."
            )
        case "approved_now_failing":
            return (
                f"{cases} passed when approved and failed here: {which}. "
                "To block on any such case, give its score `better` and `deterministic = true` in the policy."
            )
        case "latency_worse":
            return f"{_moved(finding)}. Only a ceiling on latency blocks."
        case "latency_ungated":
            return f"{metric} varies too much between jobs to block. Give it a `max` or `p95_max` to gate it."
        case "run_score_ungated":
            return (
                f"{metric} is one number a run, so it cannot be tested. "
                "Gate it with `tolerance`, `min` or `max`."
            )
        case "too_few_cases":
            return (
                f"With {'up to ' * (finding.value != limit)}{limit} case{'s' * (limit != 1)}, no drop in "
                f"{listed(names, 3)} can stand out from noise. "
                "Add cases or trials, or set `min` or `deterministic`."
            )
        case "not_comparable":
            return (
                f"{metric} cannot be compared: no case has it both here and in the baseline. "
                "Check its evaluator."
            )
        case "not_in_baseline":
            return f"{metric} was not compared: the baseline has no value for it."
        case "lost_scores":
            return f"{metric} is missing on {cases} that had it in the baseline: {which}."
        case "crashes_not_compared":
            return f"{metric} was not compared: {cases} crashed and the policy gives no `better`."
        case "crashes_left_out":
            return f"{metric} leaves out the cases that crashed."
        case "mean_limit" | "mean_limit_with_crashes" | "p95_limit":
            value, bound = _figures(name, finding.value, limit)
            return f"{LIMITED[finding.rule]}{metric} is {value}, {breach} {bound}."
        case "case_limit":
            return f"{metric} is {breach} {_figure(name, limit)} on {cases}: {which}."
        case "run_score_limit":
            return f"{metric} is one number a run, so it has no cases or p95. Use `min` or `max`."
        case "usage_left_out":
            return f"{metric} leaves out {cases} in which no model call was recorded."
        case "usage_unknown" | "price_unknown":
            cause = f" ({detail.rstrip('.')})" if detail else ""
            fix = (
                "Add the price under `[prices]`"
                if finding.rule == "price_unknown"
                else "Record the usage on the model's spans"
            )
            return (
                f"The policy gates {metric}, which is unknown or partial on {cases}{cause}. "
                f"{fix}, or remove the rule."
            )
        case "required_failed":
            return f"{count(len(names), 'required case')} failed: {which}."
        case "required_unscored":
            return (
                f"No score says whether {count(len(names), 'required case')} passed: {which}. "
                "Give them a pass/fail score, or give a score a `case_min`."
            )
    assert_never(finding.rule)


def _figure(metric: str, value: float | str | None) -> str:
    return numbers.value(metric, value) if isinstance(value, int | float) else value or ""


def _figures(metric: str, first: float | str | None, second: float | str | None) -> tuple[str, str]:
    if isinstance(first, int | float) and isinstance(second, int | float):
        return numbers.apart(metric, first, second)
    return _figure(metric, first), _figure(metric, second)


def _moved(finding: Finding) -> str:
    assert finding.metric and finding.baseline is not None and isinstance(finding.value, int | float)
    before, after = numbers.apart(finding.metric, finding.baseline, finding.value)
    return (
        f"`{finding.metric}` {'rose' if finding.value > finding.baseline else 'fell'} from {before} to "
        f"{after}"
    )


def _tolerance(finding: Finding) -> str:
    return f"its tolerance of {_figure(finding.metric or '', finding.limit)}"


def describe(failure: Failure, limit: int = MAX_MESSAGE) -> str:
    if failure.name == "SetupError":  # ours: its message stands alone
        return shortened(failure.message, limit)
    return shortened(f"{failure.name}: {failure.message}" if failure.message else failure.name, limit)


def place(failure: Failure) -> str:
    stage = failure.stage.replace("_", " ")
    return f"{stage} `{failure.source}`" if failure.source and stage not in ("task", "script") else stage


def cause_sentences(causes: Causes) -> list[str]:
    usage = [_usage(name, cause, causes.attributions[name].total) for name, cause in causes.usage.items()]
    return [*map(_pattern, causes.patterns), *usage]


def difference_sentences(causes: Causes) -> list[str]:
    found = [
        f"{what}: {listed(sorted(was))} → {listed(sorted(now))}."
        for what, (was, now) in causes.differences.items()
    ]
    return found + ["The policy's checks or judges changed."] * causes.graders_changed


def _pattern(pattern: Pattern) -> str:
    def phrase(of: Pattern) -> str:
        return CALL_CHANGES[of.change.kind].format(tool=of.change.tool, other=of.change.other)

    who = f"{pattern.cases:,} of the {pattern.among:,}"
    if pattern.cases == pattern.among:
        who = "Both" if pattern.among == 2 else f"All {pattern.among:,}"
    group = {"all": "", "newly_failing": "newly failing ", "worsened": "worsened "}[pattern.group]
    beside = f" ({pattern.elsewhere:,} of the other {pattern.others:,})" if pattern.others else ""
    text = f"{who} {group}cases {phrase(pattern)}{beside}."
    if also := pattern.companion:
        who = "They" if also.cases == also.among else f"{also.cases:,} of them"
        text += f" {who} also {phrase(also).removeprefix('now ')}."
    return text


def _usage(metric: str, cause: UsageCause, total: float) -> str:
    rose, was = total > 0, "up from" if total > 0 else "down from"
    where = f"is in `{cause.name}`"
    match cause.kind:
        case "call_count":
            where = (
                f"comes from {'more' if rose else 'fewer'} model calls: `{cause.name}` runs "
                f"{numbers.number(cause.after)} times a case, {was} {numbers.number(cause.before)}"
            )
        case "model":
            where = (
                f"comes from a {'dearer' if rose else 'cheaper'} model: `{cause.name}` in place of "
                f"`{cause.other}`"
            )
        case "token_count":
            prompt = f", a {'longer' if rose else 'shorter'} prompt" if cause.other == "input" else ""
            kind = cause.other if cause.other in ("input", "output", "reasoning") else f"`{cause.other}`"
            before, after = (numbers.value("tokens", size) for size in (cause.before, cause.after))
            where = f"is {kind} tokens in `{cause.name}`{prompt}: {after} a call, {was} {before}"
        case "step_time":
            where += f" ({numbers.delta('latency_s', cause.amount)} a case)"
    share = "All" if cause.amount / total > 0.995 else numbers.percent(cause.amount / total)
    return f"{share} of the {'added' if rose else 'saving in'} {NOUNS[metric]} {where}."
