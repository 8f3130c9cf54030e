import os

from langfuse import Evaluation
from traced import answer


def evaluator(*, input, output, **_):
    topic = input.split()[0]
    if topic == "few_wrong":
        return Evaluation(name="answer_equals", value=output == "red green blue")
    if topic == "vanishing" and output:
        return Evaluation(name="answer_regex", value="red" in output)
    if topic == "evaluator_crash":
        return Evaluation(name="second_word", value=output.split()[1] == "green")
    return []


def experiment(context):
    groups = {}
    for item in context.data:
        groups.setdefault(os.environ.get("ONE_EXPERIMENT") or item.input.split()[0], []).append(item)
    for name, data in groups.items():
        context.run_experiment(
            name=name, data=data, task=lambda *, item, **_: answer(item.input), evaluators=[evaluator]
        )
