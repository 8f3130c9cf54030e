// A rule-based support agent, so that the example needs no model. The underscore keeps it from
// being taken for an experiment script.
import { startObservation } from "@langfuse/tracing";

const ORDERS: Record<string, string> = { A100: "shipped", A101: "delivered", A102: "cancelled" };

function lookupOrder(id: string): string {
  const status = ORDERS[id] ?? "unknown";
  startObservation("lookup_order", { input: { id }, output: status }, { asType: "tool" }).end();
  return status;
}

export async function answer(question: string): Promise<string> {
  const id = question.match(/\bA\d+\b/)?.[0];
  return id ? `Order ${id} is ${lookupOrder(id)}.` : "Please give me your order number.";
}
