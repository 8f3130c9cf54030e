"""What a model charges for each bucket, from the policy or from genai-prices' offline table."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from agent_eval_action.scoring.steps.usage import INPUT_PARTS, bucket_name

TABLE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "input_audio": "input_audio_mtok",
    "reasoning": "output_reasoning_mtok",
    "output_audio": "output_audio_mtok",
}
# The table lists a part only where the provider charges differently for it.
BILLED_AS = {
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "input_audio": "input",
    "reasoning": "output",
    "output_audio": "output",
}
# The table does not find these providers' models by name alone.
UNMATCHED_PROVIDERS = {
    r"text-embedding-|ft:": "openai",
    r"[a-z-]+\.[a-z-]+[.-]": "aws",
    "sonar": "perplexity",
}

Rates = dict[str, float]  # dollars per million tokens, by bucket


@dataclass
class Tariff:
    # (input tokens, rates), highest first. A request with more input than that pays those rates throughout.
    tiers: list[tuple[int, Rates]] = field(default_factory=lambda: [(-1, {})])
    per_request: float = 0.0
    free: bool = False

    def charge(self, usage: dict[str, int]) -> dict[str, float]:
        """Dollars for each bucket that has a price."""
        if self.free:
            return dict.fromkeys(usage, 0.0)
        rates = self.tiers[0][1]
        if len(self.tiers) > 1:
            size = sum(usage.get(bucket, 0) for bucket in ("input", *INPUT_PARTS))
            rates = next(rates for start, rates in self.tiers if size > start)
        dollars = {bucket: count * rates[bucket] / 1e6 for bucket, count in usage.items() if bucket in rates}
        if self.per_request:
            dollars["request"] = self.per_request
        return dollars


def policy_rates(model: str, prices: dict[str, Rates]) -> Rates:
    """The policy's entry for the model, which may leave out the provider's prefix and the release date."""
    entries = {name.lower(): rates for name, rates in prices.items()}
    names = [model.lower(), model.lower().rpartition("/")[2]]
    names += [re.sub(r"-\d{4}-?\d\d-?\d\d$", "", name) for name in names]
    rates = next((entries[name] for name in names if name in entries), {})
    return {bucket_name(key) or key: rate for key, rate in rates.items()}


def find_tariff(model: str, own: Rates, at: datetime) -> Tariff | None:
    """Rates that state `input` or `output` replace the table's. Other rates are added to the table's."""
    if "input" in own or "output" in own:
        reasoning = {"reasoning": own["output"]} if "output" in own else {}
        return Tariff([(-1, reasoning | own)], free=not any(own.values()))
    listed = _listed_prices(model, at)
    if not (tiers := _tiers(listed)):
        return Tariff([(-1, own)]) if own else None
    per_request = float(getattr(listed, "requests_kcount", None) or 0) / 1000
    return Tariff([(start, rates | own) for start, rates in tiers], per_request)


def _listed_prices(model: str, at: datetime) -> Any:
    from genai_prices import Usage, calc_price

    name = model.removeprefix("models/")
    attempts = [(provider, name) for start, provider in UNMATCHED_PROVIDERS.items() if re.match(start, name)]
    if prefixed := re.fullmatch(r"([\w-]+)[/:](.+)", name):
        attempts.append((prefixed[1], prefixed[2]))
    # `ollama/mistral-7b` is not Mistral's service, so an unknown prefix is never just dropped.
    if "/" not in name or name.startswith(("accounts/", "@cf/")):
        attempts.append(("", name))
    for provider, reference in attempts:
        try:
            found = calc_price(Usage(), reference, provider_id=provider or None, genai_request_timestamp=at)
        except LookupError:
            continue
        return found.model_price
    return None


def _tiers(listed: Any) -> list[tuple[int, Rates]]:
    prices = {bucket: getattr(listed, key, None) for bucket, key in TABLE_KEYS.items()}
    for part, whole in BILLED_AS.items():
        if prices[part] is None:
            prices[part] = prices[whole]
    prices = {bucket: price for bucket, price in prices.items() if price is not None}
    if not prices:
        return []
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    return [
        (start, {bucket: _rate(price, start) for bucket, price in prices.items()})
        for start in sorted({-1, *starts}, reverse=True)
    ]


def _rate(price: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(price, "base", price))
