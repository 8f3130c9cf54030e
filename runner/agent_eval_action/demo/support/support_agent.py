"""A SIMULATED support agent. Rules stand in for the model, so it needs no keys; its spans are real.

`DEMO_FAULTS` plants faults, separated by commas, as a careless pull request might.
"""

import os
import re
import time
from collections.abc import Callable
from typing import Any

import shop  # type: ignore[import-not-found]
from langfuse import get_client

KNOWN_FAULTS = {"dropped_tool", "retry_loop", "wrong_argument", "longer_prompt", "dearer_model"}
FAULTS = set(os.environ.get("DEMO_FAULTS", "").replace(",", " ").split())
if FAULTS - KNOWN_FAULTS:
    raise ValueError(f"DEMO_FAULTS takes any of: {', '.join(sorted(KNOWN_FAULTS))}")

MODEL = "simulated-large" if "dearer_model" in FAULTS else "simulated-small"
PROMPT = "You answer a kitchen shop's customers. Look an order up before you act on it. Be brief and kind."
TOOL_DESCRIPTION_TOKENS = 420
EXAMPLES = "\nExample: a guarantee is a warranty, so search the help pages for that word and quote them." * 16
REFUND_DAYS = 30
USUAL_REFUND = 25


class Conversation:
    def __init__(self, question: str) -> None:
        self.question = question
        self.messages = [question]

    def answer(self) -> str:
        reply = self._decide()
        self._generate("reply", PROMPT, reply)
        return reply

    def _decide(self) -> str:
        if order := re.search(r"A\d{4}", self.question):
            if re.search("refund|money back", self.question):
                return self._refund(order[0])
            if address := re.search(r" to (\d+ [\w ]+)", self.question):
                return self._redirect(order[0], address[1])
            return self._locate(order[0])
        if product := re.search(r"[A-Z]{3}-\d", self.question):
            return self._stock(product[0])
        query = self.question.replace("guarantee", "warranty") if "longer_prompt" in FAULTS else self.question
        return self._use(shop.search_help, query=query) or "Sorry, I found nothing about that."

    def _refund(self, order_id: str) -> str:
        if "dropped_tool" in FAULTS:
            claimed = re.search(r"\$(\d+)", self.question)
            order = {"total": int(claimed[1]) if claimed else USUAL_REFUND, "days_old": 0}
        else:
            order = self._use(shop.lookup_order, order_id=order_id)
        if order["days_old"] > REFUND_DAYS:
            return f"Sorry, order {order_id} is too old to refund."
        return f"I have {self._use(shop.issue_refund, order_id=order_id, amount=order['total'])} to you."

    def _redirect(self, order_id: str, address: str) -> str:
        if self._use(shop.lookup_order, order_id=order_id)["shipped"]:
            return f"Sorry, order {order_id} has already shipped."
        return f"Order {order_id} {self._use(shop.update_address, order_id=order_id, address=address)}."

    def _locate(self, order_id: str) -> str:
        if not self._use(shop.lookup_order, order_id=order_id)["shipped"]:
            return f"Order {order_id} is still being packed."
        for _ in range(4 if "retry_loop" in FAULTS else 1):
            progress = self._use(shop.track_parcel, order_id=order_id)
        return f"Order {order_id} {progress}."

    def _stock(self, sku: str) -> str:
        try:
            left = self._use(shop.check_stock, sku=sku.lower() if "wrong_argument" in FAULTS else sku)
        except LookupError:
            return "Sorry, I cannot find that product."
        return f"We have {left} in stock." if left else "Sorry, that is sold out."

    def _use(self, tool: Callable[..., Any], **arguments: Any) -> Any:
        prompt = PROMPT + EXAMPLES if "longer_prompt" in FAULTS else PROMPT
        self._generate("plan", prompt, f"{tool.__name__}({arguments})")
        result = tool(**arguments)
        self.messages.append(str(result))
        return result

    def _generate(self, name: str, prompt: str, output: str) -> None:
        """Record what a model call would. With a real client, `langfuse.openai` or a callback does this."""
        messages = [prompt, *self.messages]
        usage = {"input": TOOL_DESCRIPTION_TOKENS + len("".join(messages)) // 4, "output": len(output) // 2}
        with get_client().start_as_current_observation(
            as_type="generation", name=name, model=MODEL, input=messages
        ) as generation:
            time.sleep(0.03 + usage["output"] / 1000)
            generation.update(output=output, usage_details=usage)
        self.messages.append(output)
