"""A stand-in for your agent's service. It needs no model: two rules choose the tools."""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDERS = {"1001": "shipped", "1002": "delivered"}


def answer(question):
    order = re.search(r"\d{4}", question)
    if not order:
        return {"answer": "Please tell me your order number.", "tools": [], "steps": 1}
    arguments = {"order_id": order[0]}
    tools = [{"name": "lookup_order", "arguments": arguments}]
    status = ORDERS.get(order[0], "unknown")
    if "refund" in question.lower() and status == "delivered":
        tools.append({"name": "refund_order", "arguments": arguments})
        status = "refunded"
    return {"answer": f"Order {order[0]} is {status}.", "tools": tools, "steps": len(tools) + 1}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps(answer(request["input"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(reply)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Handler)
    print(f"http://127.0.0.1:{server.server_port}/chat", flush=True)
    server.serve_forever()
