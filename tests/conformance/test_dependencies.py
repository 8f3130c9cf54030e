"""Both harnesses say which prompt versions a script fetched, and where its packages are."""

from agent_eval_action.baselines.differences import with_differences
from agent_eval_action.model.baseline import Baseline


def test_prompts_that_no_generation_links_to_and_packages_are_recorded(harness, langfuse):
    harness.script(
        """
        context.client.get_prompt("absent", fallback="text", max_retries=0)
        task = lambda *, item, **_: context.client.get_prompt("support").prompt
        context.run_experiment(name="x", data=items(3), task=task)
        """,
        """
        await context.client.prompt.get("absent", { fallback: "text", maxRetries: 0 });
        const task = async () => (await context.client.prompt.get("support")).prompt;
        await context.runExperiment({ name: "x", data: items(3), task });
        """,
    )
    langfuse.prompts["support"] = 3
    before = harness.run(expect=0, out="before")
    assert before.script.prompts == ["absent@fallback", "support@3"]
    sdk = "langfuse" if harness.style == "python" else "@langfuse/client"
    assert before.script.packages[sdk] == before.script.sdk
    assert not before.script.packages.keys() & {"pip", "agent-eval-action"}

    langfuse.prompts["support"] = 4
    found = with_differences(Baseline("found", runs=(before.record,)), harness.run(expect=0).record)
    assert (found.changed_prompts, found.changed_dependencies) == (("prompt `support` version 3 → 4",), ())
