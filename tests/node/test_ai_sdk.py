"""The real Vercel AI SDK, talking to a model server on loopback."""

from pathlib import Path

import pytest

from agent_eval_action.running.node_sdk import COMPANIONS, LANGFUSE_PACKAGES
from tests.conformance.harnesses import node_script, run
from tests.conformance.sdks import node_modules
from tests.fakes.model import FakeModel, calls_then
from tests.fakes.providers import FakeProviders

pytestmark = pytest.mark.slow

SDK = dict.fromkeys((*LANGFUSE_PACKAGES, "zod"), "*") | COMPANIONS
VERSIONS = {
    "6": ({"ai": "6", "@ai-sdk/openai": "3"}, ""),
    "7": (
        {"ai": "7", "@ai-sdk/openai": "4", "@langfuse/vercel-ai-sdk": "*"},
        """
        import { registerTelemetry } from "ai";
        import { LangfuseVercelAiSdkIntegration } from "@langfuse/vercel-ai-sdk";
        registerTelemetry(new LangfuseVercelAiSdkIntegration());
        """,
    ),
}
IMPORTS = """
    import { createOpenAI } from "@ai-sdk/openai";
    import { generateText, stepCountIs, streamText, tool } from "ai";
    import { z } from "zod";
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_steps_tokens_and_cost(version):
    dependencies, setup = VERSIONS[version]
    Path("node_modules").symlink_to(node_modules(f"ai-{version}", SDK | dependencies))
    node_script(
        """
        const lookup = tool({ inputSchema: z.object({ id: z.string() }), execute: async () => "shipped" });
        const options = {
          model: createOpenAI({ baseURL: process.env.OPENAI_BASE_URL, apiKey: "none" }).chat("gpt-4o-mini"),
          tools: { lookup },
          prompt: "Where is A100?",
          stopWhen: stepCountIs(5),
          experimental_telemetry: { isEnabled: true },
        };
        const task = async ({ input }) => (await (input ? streamText : generateText)(options)).text;
        await context.runExperiment({ name: "ai", data: items(2), task });
        """,
        IMPORTS + setup,
        "gate.mts",
    )
    with FakeModel(calls_then([("lookup", {"id": "A100"})], "It has shipped.")) as model:
        generated, streamed = run("gate.mts", expect=0, env={"OPENAI_BASE_URL": model.base_url}).trials
    for trial in (generated, streamed):
        first, lookup, second = [step for step in trial.steps if step.kind in ("model", "tool")]
        assert trial.output == "It has shipped."
        assert (lookup.name, lookup.input) == ("lookup", '{"id":"A100"}')
        assert "shipped" in lookup.output
        assert first.model == second.model == "gpt-4o-mini"
        assert first.usage == {"input": 600, "cache_read": 400, "output": 100}
        assert trial.tokens == 2200
        assert trial.cost_usd == pytest.approx(2 * (600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6)


def test_with_no_telemetry_the_calls_give_the_same_and_a_second_run_reuses_them():
    Path("node_modules").symlink_to(node_modules("ai-7", SDK | VERSIONS["7"][0]))
    node_script(
        """
        const lookup_order = tool({ inputSchema: z.object({ order_id: z.string() }), execute: async () => "shipped" });
        const openai = createOpenAI({ baseURL: process.env.OPENAI_BASE_URL });
        async function task({ input }) {
          const model = (input < 2 ? openai.chat : openai.responses)("gpt-4o-mini");
          const options = { model, tools: { lookup_order }, prompt: "Where is A1?", stopWhen: stepCountIs(5) };
          return (await (input % 2 ? streamText : generateText)(options)).text;
        }
        await context.runExperiment({ name: "ai", data: items(4), task });
        """,
        IMPORTS,
        "gate.mts",
    )
    with FakeProviders() as server:
        trials = run("gate.mts", "--reuse", expect=0, out="first", env=server.variables).trials
        server.requests.clear()
        again = run("gate.mts", "--reuse", "--baseline", "first", expect=0, env=server.variables).trials
    assert len(trials) == 4
    assert len(server.requests) == 2  # a probe of each endpoint
    assert [(trial.reused_calls, trial.draw) for trial in again] == [(2, trial.draw) for trial in trials]
    for trial in trials + again:
        _, lookup, answer = trial.steps
        assert (lookup.name, lookup.input, lookup.output) == ("lookup_order", '{"order_id":"A1"}', "shipped")
        assert trial.output == answer.output == "It has shipped."
        assert (trial.tokens, trial.cost_usd) == (2200, pytest.approx(0.00036))
