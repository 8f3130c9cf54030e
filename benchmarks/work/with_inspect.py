"""The instant, span-free work in inspect-ai."""

import os

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver

CASES = int(os.environ["CASES"])


@solver
def upper():
    async def solve(state, generate):
        state.output.completion = state.input_text.upper()
        return state

    return solve


def scored(name, value):
    @scorer(metrics=[mean()], name=name)
    def make():
        async def score(state, target):
            return Score(value=value(state.output.completion, target.text))

        return score

    return make()


scorers = [
    scored("exact", lambda output, expected: output == expected),
    scored("contains", lambda output, expected: "QUESTION" in output),
    scored("length", lambda output, expected: len(output)),
]
samples = [Sample(input=f"question {n}", target=f"QUESTION {n}") for n in range(CASES)]
task = inspect_ai.Task(dataset=samples, solver=upper(), scorer=scorers)
(log,) = inspect_ai.eval(task, model="mockllm/model", max_samples=50, display="none")
assert log.results.completed_samples == CASES
