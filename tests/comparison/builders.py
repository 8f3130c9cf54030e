from agent_eval_action.model.policy import parse_policy
from tests.support import make_run, summary_of, trial

GATED = '[metrics.accuracy]\nbetter = "higher"\n'


def policy(text=""):
    return parse_policy(text.encode(), "the test's policy")


def scored(values, name="accuracy", **fields):
    """A run with one case a value. A list is several trials, and "crash" is a crash."""

    def one(value):
        if value == "crash":
            return trial(crash="boom")
        return trial(**{name: value}) if name in ("cost_usd", "tokens", "latency_s") else trial({name: value})

    cases = {
        f"c{number}": [*map(one, value if isinstance(value, list) else [value])]
        for number, value in enumerate(values)
    }
    return make_run(cases, **fields)


def cases_of(run):
    [experiment] = run.experiments.values()
    return experiment.cases


def judged(run, baseline=None, text="", **options):
    [experiment] = summary_of(run, baseline, policy(text), **options).experiments
    return experiment
