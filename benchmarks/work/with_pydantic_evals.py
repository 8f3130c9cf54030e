"""The instant, span-free work in pydantic-evals."""

import os

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

CASES = int(os.environ["CASES"])


class Exact(Evaluator):
    def evaluate(self, ctx):
        return ctx.output == ctx.expected_output


class Contains(Evaluator):
    def evaluate(self, ctx):
        return "QUESTION" in ctx.output


class Length(Evaluator):
    def evaluate(self, ctx):
        return len(ctx.output)


async def task(question):
    return question.upper()


cases = [Case(inputs=f"question {n}", expected_output=f"QUESTION {n}") for n in range(CASES)]
dataset = Dataset(name="benchmark", cases=cases, evaluators=[Exact(), Contains(), Length()])
report = dataset.evaluate_sync(task, max_concurrency=50, progress=False)
assert len(report.cases) == CASES and report.averages().assertions == 1
