"""A stand-in for your command-line agent: the input arrives on standard input, and the answer is printed."""

import json
import sys

METRES = {"m": 1, "km": 1000, "ft": 0.3048, "mi": 1609.344}

request = json.load(sys.stdin)
for unit in (request["from"], request["to"]):
    if unit not in METRES:
        sys.exit(f"unknown unit: {unit}")

length = request["amount"] * METRES[request["from"]] / METRES[request["to"]]
tools = [{"name": "convert", "arguments": request}]
print(json.dumps({"answer": f"{length:.4g} {request['to']}", "tools": tools}))
