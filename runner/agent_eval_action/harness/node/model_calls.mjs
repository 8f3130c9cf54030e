// Gives each trial the model calls that it makes with `fetch`, as raw requests and replies.
// The parent reads them.
import { job } from "./channel.mjs";
import { otelApi } from "./sdk_adapter.mjs";
import { ownerOfCall } from "./spans.mjs";

const MODEL_PATH = new RegExp(job.model_path);
const MODEL_BODY = new RegExp(job.model_body);

const now = () => Date.now() * 1e6; // the clock that spans start on

export function watchFetch() {
  const send = globalThis.fetch;
  globalThis.fetch = function fetch(resource, options) {
    const url = modelAddress(resource, options);
    return url ? watched(url, resource, options, () => send(resource, options)) : send(resource, options);
  };
}

/** Without the query and the user, which may hold keys. Undefined for all other traffic. */
function modelAddress(resource, options) {
  try {
    if ((options?.method ?? resource.method)?.toUpperCase() !== "POST") return undefined;
    const { origin, pathname } = new URL(resource.url ?? resource);
    return MODEL_PATH.test(pathname) ? origin + pathname : undefined;
  } catch {
    return undefined;
  }
}

/** Every model request passes here before it is sent. */
async function watched(url, resource, options, send) {
  let call;
  try {
    const body = options?.body ?? (await resource.clone().text());
    call = begin(url, typeof body === "string" ? body : new TextDecoder().decode(body));
  } catch {} // a body that is a stream or a form cannot be read without using it up
  if (!call) return send();
  let response;
  try {
    response = await send();
  } catch (error) {
    call.error = String(error?.name); // its message may hold the whole address
    throw error;
  } finally {
    call.end_ns = now();
  }
  try {
    call.status = response.status;
    return copying(response, call);
  } catch {
    return response;
  }
}

function begin(url, request) {
  if (!MODEL_BODY.test(request)) return undefined;
  const parent = otelApi.trace.getActiveSpan()?.spanContext().spanId;
  const owner = ownerOfCall(parent);
  const call = owner && { url, request, parent, judge: owner.judge, start_ns: now(), chunks: [] };
  owner?.trial.calls.push(call);
  return call;
}

/** The same response, copied as the script reads it. `clone()` would read ahead, and keep it from cancelling. */
function copying(response, call) {
  if (!(response.body instanceof ReadableStream)) return response;
  let reader;
  const body = new ReadableStream({
    type: "bytes",
    async pull(controller) {
      reader ??= response.body.getReader();
      let read;
      do read = await reader.read();
      while (!read.done && !read.value.length);
      if (read.done) {
        controller.close();
        return controller.byobRequest?.respond(0);
      }
      call.chunks.push(read.value);
      call.end_ns = now();
      controller.enqueue(new Uint8Array(read.value)); // a byte stream takes the buffer away
    },
    cancel: (reason) => (reader ?? response.body).cancel(reason),
  });
  const copy = new Response(body, response);
  for (const name of ["url", "redirected", "type", "headers"])
    Object.defineProperty(copy, name, { value: response[name], configurable: true });
  return copy;
}

export function callRecord({ chunks, ...call }) {
  const reply = Buffer.concat(chunks);
  const binary = reply[0] === 0;
  return { end_ns: now(), ...call, reply: reply.toString(binary ? "base64" : "utf8"), binary };
}
