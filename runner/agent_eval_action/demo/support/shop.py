"""The tools of a made-up shop. Each call becomes a `tool` step through Langfuse's decorator."""

from typing import Any

from langfuse import observe

ORDERS = {
    f"A{1000 + number}": {
        "total": 18 + 7 * number,
        "days_old": 45 if number % 4 == 0 else 1 + number % 9,
        "shipped": number % 3 != 0,
    }
    for number in range(1, 32)
}
STOCK = {"KET-1": 14, "MUG-2": 0, "PAN-3": 6, "JAR-4": 120, "TIN-5": 0, "POT-6": 3, "CUP-7": 48, "LID-8": 9}
ARTICLES = {
    "return": "You can return anything within 30 days.",
    "shipping": "Shipping is free above $50.",
    "warranty": "Everything has a warranty of 2 years.",
    "gift": "Gift wrapping costs $3.",
    "pay": "We take cards and bank transfers.",
}


@observe(as_type="tool")
def lookup_order(order_id: str) -> dict[str, Any]:
    return ORDERS[order_id]


@observe(as_type="tool")
def track_parcel(order_id: str) -> str:
    return f"arrives in {2 + int(order_id[1:]) % 4} days"


@observe(as_type="tool")
def issue_refund(order_id: str, amount: int) -> str:
    return f"refunded ${amount}"


@observe(as_type="tool")
def update_address(order_id: str, address: str) -> str:
    return f"will go to {address}"


@observe(as_type="tool")
def check_stock(sku: str) -> int:
    if sku not in STOCK:
        raise LookupError(f"no product with the SKU {sku}")
    return STOCK[sku]


@observe(as_type="tool")
def search_help(query: str) -> str | None:
    return next((text for word, text in ARTICLES.items() if word in query.lower()), None)
