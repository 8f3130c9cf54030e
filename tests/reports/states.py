"""A summary in each state that a reviewer can meet, made by the real comparison."""

from datetime import UTC, datetime

from agent_eval_action.model.baseline import Baseline
from agent_eval_action.model.policy import MetricRule, Policy
from agent_eval_action.model.privacy import Privacy
from agent_eval_action.model.runs import Failure, Git, LangfuseLink, Regression, Score, Script, Step
from tests.support import make_run, summary_of, tool, trial

GATED = Policy(metrics={"accuracy": MetricRule("higher", primary=True)})
MAIN = Baseline("found", "`main`", commit="4be1c09" + "a" * 33, exact=False, distance=3, rerun_commit="base")
TRACEBACK = """Traceback (most recent call last):
  File "eval.py", line 9, in task
    ask(item)
RuntimeError: 429
"""


def answered(number, passed=True):
    calls = [tool("lookup_order", {"id": number})] * passed + [tool("issue_refund", {"id": number})]
    cost = 0.01 + number % 7 / 1000
    return trial(
        {"accuracy": passed, "tone": "curt" if number % 5 == 0 or not passed else "warm"},
        output=f"Refunded order {number}." if passed else "I cannot help with that.",
        steps=[Step("0", "model", "plan", model="small", cost_usd=cost), *calls],
        cost_usd=cost,
        tokens=900,
        latency_s=2 + number % 3 / 10,
        judge_cost_usd=0.002,
        trace_id=f"{number:032x}",
    )


def support(failing=(), cases=50, name="support", trials=1):
    built = {f"case-{n}": [answered(n, n not in failing) for _ in range(trials)] for n in range(cases)}
    run = make_run(built, name, git=Git("9d2f7aa" + "b" * 33))
    run.experiments[name].langfuse = LangfuseLink("https://langfuse.example/project/p1", f"run{len(failing)}")
    return run


def cases_of(run):
    return list(next(iter(run.experiments.values())).cases.values())


def crashing(run, count):
    for case in cases_of(run)[:count]:
        case.trials = [trial()]
        case.trials[0].failures = [Failure("task", "RuntimeError", "429", traceback=TRACEBACK)]
    return run


def against_main(run, baseline=None, policy=GATED, **options):
    baseline = baseline or support([49])
    baseline.created_at = datetime(2026, 12, 30, tzinfo=UTC)
    return run, summary_of(run, baseline, policy, info=MAIN, **options)


def alone(run, policy=GATED, **options):
    return run, summary_of(run, None, policy, **options)


def script_crash():
    run = support()
    run.experiments = {}
    run.scripts["eval.py"].failure = Failure("script", "RuntimeError", "429", traceback=TRACEBACK)
    return alone(run)


def threshold():
    run = support(range(20))
    run.experiments["support"].run_scores = [Score("avg_accuracy", 0.6)]
    run.scripts["eval.py"].regression = Regression("Too low", metric="avg_accuracy", value=0.6, threshold=0.9)
    return alone(run, Policy())


def unknown_cost():
    run = support([49])
    for case in cases_of(run):
        case.trials[0].cost_usd, case.trials[0].cost_note = None, "no price for the model `qwen`"
    return against_main(run)


def several():
    run, baseline = support(range(9)), support([49])
    for side, count in ((run, 3), (baseline, 0)):
        for name, other in (
            ("faq", support(name="faq")),
            ("billing", crashing(support(name="billing"), count)),
        ):
            side.experiments[name] = other.experiments[name]
            side.experiments[name].script = f"{name}.py"
            side.scripts[f"{name}.py"] = Script(f"{name}.py", finished=True)
    return against_main(run, baseline)


def shard():
    run = support(cases=10)
    run.shard = (2, 5)
    return alone(run)


def withheld():
    run, baseline = support(range(9)), support([49])
    run.case_text = False
    privacy = Privacy(run)
    return against_main(privacy.run(run), privacy.run(baseline))


STATES = {
    "regression": lambda: against_main(support(range(9))),
    "passed": lambda: against_main(support([49])),
    "inconclusive": lambda: against_main(support([1])),
    "trials": lambda: against_main(support([49], trials=3)),
    "accepted": lambda: against_main(support(range(9)), accepted=True),
    "dropped_cases": lambda: against_main(support(cases=20)),
    "crashes": lambda: against_main(crashing(support(cases=200), 30), support(cases=200)),
    "no_baseline": lambda: alone(support([49]), info=Baseline("none", "No complete run is on `main`.")),
    "unfetched": lambda: alone(support(), info=Baseline("unavailable", "GitHub answered 500")),
    "script_crash": script_crash,
    "threshold": threshold,
    "unknown_cost": unknown_cost,
    "several": several,
    "shard": shard,
    "withheld": withheld,
}
