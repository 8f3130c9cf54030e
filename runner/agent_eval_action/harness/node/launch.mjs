// Starts the harness with the protocol on descriptors 3 and 4, out of the script's reach.
// Node cannot move a descriptor, so this takes a second process. It also means that the script
// ends when agent-eval does, even if it is stuck in a loop.
import { spawn } from "node:child_process";
import module from "node:module";
import { fileURLToPath } from "node:url";

const LAST_FLUSH_MS = 3000;

if (!module.register) {
  console.error(`Experiment scripts need Node 20.6 or newer, and this is ${process.version}.`);
  process.exit(2);
}

const main = fileURLToPath(new URL("main.mjs", import.meta.url));
const harness = spawn(process.execPath, ["--enable-source-maps", main, process.argv[2]], {
  stdio: ["ignore", 2, 2, "pipe", 1],
});
const replies = harness.stdio[3];
let deserted = false;

/** End the script and its children, because the parent no longer records their agent calls. */
function abandon() {
  harness.kill("SIGKILL");
  try {
    process.kill(-process.pid, "SIGKILL");
  } catch {
    process.exit(1); // not the leader of a process group
  }
}

process.stdin.pipe(replies);
process.stdin.on("end", () => {
  deserted = true;
  setTimeout(abandon, LAST_FLUSH_MS);
});
replies.on("error", () => {}); // the harness has ended, which "close" reports
process.on("SIGTERM", abandon);

harness.on("close", (code, signal) => {
  if (deserted) abandon();
  if (signal) process.kill(process.pid, signal);
  process.exit(code ?? 1);
});
