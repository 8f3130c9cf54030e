// Decides which file an import means. Node loads this twice: on the main thread for `require`,
// and on its loader thread for `import`.
import { existsSync } from "node:fs";
import Module, { createRequire, register } from "node:module";
import path from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { MessageChannel, receiveMessageOnPort } from "node:worker_threads";

let settings; // { pinned: {package: file}, sdkFile, relocate, port }

const installed = (file) => file.split(path.sep).includes("node_modules");
const isBare = (specifier) => /^[@\w][^:]*$/.test(specifier);
const isSdk = (specifier) => /^@(langfuse|opentelemetry)\//.test(specifier);

/** `file` moved from one folder to another, or undefined if it is not in the first. */
function moved(file, from, to) {
  const relative = path.relative(from, file);
  const outside = relative.split(path.sep)[0] === ".." || path.isAbsolute(relative);
  return outside ? undefined : path.join(to, relative);
}

/**
 * The SDK has an ESM and a CommonJS build, and a project may hold further copies. Everyone gets the one
 * that the harness watches, except Langfuse's own packages, which need the versions that they came with.
 */
function pinned(specifier, importer = "") {
  const own = importer.includes(path.join("node_modules", "@langfuse"));
  return Object.hasOwn(settings.pinned, specifier) && !own ? settings.pinned[specifier] : undefined;
}

/** A worktree has no node_modules, so its files find packages as their twins in the checkout do. */
function importerInCheckout(specifier, importer) {
  if (!settings.relocate || !importer || !isBare(specifier)) return undefined;
  const [checkout, worktree] = settings.relocate;
  return moved(importer, worktree, checkout);
}

/** A workspace link or a path alias may lead into the checkout, which holds the other commit's code. */
function fileInWorktree(file) {
  if (!settings.relocate || !path.isAbsolute(file) || installed(file)) return file;
  const [checkout, worktree] = settings.relocate;
  const twin = !moved(file, worktree, worktree) && moved(file, checkout, worktree);
  if (twin && !existsSync(twin)) {
    const name = path.relative(checkout, file);
    throw new Error(`${name} is not in the base commit. If it is built, import its source instead.`);
  }
  return twin || file;
}

export function initialize(data) {
  settings = data;
}

export async function resolve(specifier, context, next) {
  const importer = context.parentURL?.startsWith("file:") ? fileURLToPath(context.parentURL) : undefined;
  const from = (file) => next(specifier, { ...context, parentURL: pathToFileURL(file).href });
  const sdkFile = pinned(specifier, importer);
  if (sdkFile) return { url: pathToFileURL(sdkFile).href, format: "commonjs", shortCircuit: true };

  let found;
  try {
    const twin = importerInCheckout(specifier, importer);
    found = await (twin ? from(twin) : next(specifier, context));
  } catch (error) {
    if (!isSdk(specifier)) throw error;
    found = await from(settings.sdkFile).catch(() => Promise.reject(error));
  }
  if (!found.url.startsWith("file:")) return found;
  const url = new URL(found.url);
  const file = fileInWorktree(fileURLToPath(url));
  if (!installed(file)) settings.port.postMessage(file);
  url.pathname = pathToFileURL(file).pathname;
  return { ...found, url: url.href };
}

function redirectRequire() {
  const resolveFilename = Module._resolveFilename;
  Module._resolveFilename = function (specifier, parent, ...rest) {
    const from = (file) => {
      const paths = Module._nodeModulePaths(path.dirname(file));
      const importer = Object.assign(new Module(file), { filename: file, paths });
      return resolveFilename.call(this, specifier, importer, ...rest);
    };
    const sdkFile = pinned(specifier, parent?.filename ?? undefined);
    if (sdkFile) return sdkFile;
    try {
      const twin = importerInCheckout(specifier, parent?.filename);
      return fileInWorktree(twin ? from(twin) : resolveFilename.call(this, specifier, parent, ...rest));
    } catch (error) {
      if (!isSdk(specifier)) throw error;
      try {
        return from(settings.sdkFile);
      } catch {
        throw error;
      }
    }
  };
}

const imported = new Set();
let reports;

export function redirectImports(given) {
  const { port1, port2 } = new MessageChannel();
  settings = given;
  reports = port1;
  register(import.meta.url, { data: { ...given, port: port2 }, transferList: [port2] });
  redirectRequire();
}

/** The project's own files that have been loaded so far. */
export function projectFiles() {
  for (let report; (report = receiveMessageOnPort(reports));) imported.add(report.message);
  const loaded = new Set([...imported, ...Object.keys(createRequire(import.meta.url).cache)]);
  const harness = path.dirname(fileURLToPath(import.meta.url));
  const isOwn = (file) => !installed(file) && !moved(file, harness, harness);
  return [...loaded].filter((file) => isOwn(file) && existsSync(file)).sort();
}
