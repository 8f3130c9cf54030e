// Turns the script's outputs, scores and errors into the JSON of model/runs.py.
import { sep } from "node:path";
import { inspect, types } from "node:util";

const MAX_DEPTH = 100;
const PLUMBING = [new URL(".", import.meta.url).href, "node:", "@opentelemetry", "node_modules/tsx/"];
const KINDS = { BOOLEAN: "boolean", CATEGORICAL: "categorical", TEXT: "text", CORRECTION: "text" };
const INFERRED_KINDS = { boolean: "boolean", string: "categorical" };

/** An error that the harness raises, shown without a stack. */
export class HarnessError extends Error {
  constructor(message, name = "SetupError") {
    super(message);
    this.name = name;
  }
}

/** `json` is the nearest JSON value. `exact` says whether it can stand in for the original. */
export function toJson(original) {
  let exact = true;
  const parents = new Set();
  const roughly = (json) => ((exact = false), json);

  function convert(value) {
    if (value === null || typeof value === "boolean") return value;
    if (value === undefined) return roughly(null);
    if (typeof value === "string") return value.isWellFormed() ? value : roughly(value.toWellFormed());
    if (typeof value === "number") return Number.isFinite(value) ? value : roughly(String(value));
    if (typeof value === "function") return roughly(`<function ${value.name}>`);
    if (typeof value !== "object") return roughly(String(value));
    if (parents.has(value)) return roughly("<circular>");
    if (parents.size >= MAX_DEPTH) return roughly("<nested too deeply>");
    parents.add(value);
    try {
      return convertObject(value);
    } catch {
      return roughly("<unreadable>");
    } finally {
      parents.delete(value);
    }
  }

  function convertObject(value) {
    if (Array.isArray(value)) return Array.from(value, convert);
    if (ArrayBuffer.isView(value)) return roughly(`<${value.byteLength} bytes>`);
    if (typeof value.toJSON === "function") return roughly(convert(value.toJSON()));
    if (value instanceof Set) return roughly(convert([...value]));
    if (value instanceof Error) return roughly(String(value));
    if (![Object.prototype, null].includes(Object.getPrototypeOf(value))) exact = false;
    const fields = (value instanceof Map ? [...value] : Object.entries(value)).filter(
      ([, v]) => v !== undefined,
    );
    return Object.fromEntries(fields.map(([key, field]) => [convert(String(key)), convert(field)]));
  }

  return { json: convert(original), exact };
}

export const plain = (value) => toJson(value).json;

const textOrNull = (value) => (value == null ? null : String(value));

/** An SDK evaluation or score as a `Score`. Throws if its value is unusable. */
export function toScore(
  { name, value = null, dataType, comment, metadata, configId, observationId },
  source,
) {
  const kind = KINDS[dataType] ?? INFERRED_KINDS[typeof value] ?? "numeric";
  if (value !== null && ["categorical", "text"].includes(kind)) value = String(value);
  else if (value !== null && typeof value !== "boolean") {
    if (typeof value === "object" || value === "" || !Number.isFinite(Number(value))) {
      throw new RangeError(
        `The score \`${name}\` is ${inspect(value)}. Return a finite number, or no evaluation.`,
      );
    }
    value = Number(value);
  }
  const details = {
    comment: textOrNull(comment),
    metadata: plain(metadata),
    config_id: textOrNull(configId),
  };
  return { name: String(name), value, kind, ...details, step: textOrNull(observationId), source };
}

/** A stored `Score` as the SDK's evaluation. */
export function toEvaluation({ name, value, kind = "numeric", comment, metadata, config_id }) {
  const optional = Object.entries({ comment, metadata, configId: config_id }).filter(([, v]) => v != null);
  return { name, value, dataType: kind.toUpperCase(), ...Object.fromEntries(optional) };
}

/** The names of an error's classes, the most specific first, and then its own. */
export function ancestry(error) {
  const names = [];
  for (let step = error; step != null;) {
    step = Object.getPrototypeOf(step);
    names.push(step?.constructor?.name.replace(/^_/, "")); // bundlers add the underscore
  }
  return [...names, error?.name].filter(
    (name) => typeof name === "string" && name && !["Error", "Object"].includes(name),
  );
}

export function toFailure(error, stage, source = "") {
  if (!(error instanceof Error || types.isNativeError(error))) {
    return { stage, source, name: "Error", message: typeof error === "string" ? error : inspect(error) };
  }
  const failure = { stage, source, name: error.name, message: String(error.message) };
  if (error instanceof HarnessError) return failure;
  return { ...failure, name: ancestry(error)[0] ?? "Error", traceback: traceback(error) };
}

function traceback(error, depth = 0) {
  const ours = (line) => /^\s+at /.test(line) && PLUMBING.some((part) => line.includes(part));
  const lines = String(error?.stack ?? error)
    .split("\n")
    .filter((line) => !ours(line));
  if (error?.cause && depth < 5) lines.push(`Caused by: ${traceback(error.cause, depth + 1)}`);
  return lines.join("\n").replaceAll(process.cwd() + sep, "");
}
