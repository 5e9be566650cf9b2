// The functions that this worker holds: loading one, and finding the one that a call is for.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const Module = require("node:module");
const background = require("./background");
const folders = require("./folders");
const { makeApp } = require("./apps");
const { current } = require("./context");
const { isFile, locate } = require("./entries");
const { describe } = require("./errors");
const { Listening } = require("./listening");
const { importFile, makeFolder } = require("./modules");
const { SDK_FOLDER, offerSdk } = require("./sdk");
const { candidatesIn, choose, isApp, refusal } = require("./styles");

function setModulePath(folders) {
  process.env.NODE_PATH = folders.filter(Boolean).join(path.delimiter);
  Module._initPaths();
}

// A loaded function has its `folder`, and either Fission's `handler` or `serve(request, response)`.
class Functions {
  #byUid = new Map();
  #latest;
  #libraries;
  #modulePath = process.env.NODE_PATH;

  constructor(libraries) {
    this.#libraries = libraries;
  }

  get size() {
    return this.#byUid.size;
  }

  find(request) {
    return this.size < 2 ? this.#latest : this.#byUid.get(request.headers["x-fission-function-uid"]);
  }

  async close(options) {
    const close = async (loaded) => loaded.close?.(options);
    await Promise.all([...this.#byUid.values()].map((loaded) => close(loaded).catch(console.error)));
  }

  // Resolves to the status and body of the answer.
  async specialize(text) {
    const where = { libraries: this.#libraries };
    try {
      const spec = JSON.parse(text);
      const uid = spec.FunctionMetadata?.uid ?? "";
      Object.assign(process.env, spec.variables);
      where.code = path.resolve(spec.filepath || "/userfunc/user");
      where.filename = path.basename(spec.filename ?? "");
      if (fs.existsSync(where.code)) where.code = fs.realpathSync(where.code);
      const entry = locate(where.code, spec.envVersion === 1 ? "" : (spec.functionName ?? "").trim());
      const isShared = this.size > 0 || path.basename(where.code) === uid;
      // On a shared worker, lone files lie side by side. Each gets a folder to work in.
      const folder = (where.folder = !isFile(where.code) ? where.code : isShared ? makeFolder() : path.dirname(where.code));
      folders.add(folder, { isShared });
      const loadCode = () => this.#load(entry, where, spec);
      const load = spec.style?.startsWith("lambda") ? () => require("./lambda").loading(spec, folder, loadCode) : loadCode;
      // Following the import's own callbacks slows it, and only a shared worker needs that.
      const loaded = await (isShared ? current.run({ folder }, load) : load());
      if (!this.size) background.watch();
      this.#byUid.set(uid, (this.#latest = { ...loaded, folder, code: where.code }));
      return [200, {}];
    } catch (error) {
      const report = describe(error, where);
      console.error(report.traceback);
      return [500, report];
    }
  }

  async #load(entry, where, spec) {
    const style = spec.style ?? "";
    // Code that brings no express or ws of its own gets the server's, as it does from Fission.
    // An app that lists its dependencies gets only those.
    const isSelfContained = style === "app" && !this.size && entry.file !== where.code && isFile(path.join(where.code, "package.json"));
    setModulePath([this.#modulePath, !isSelfContained && path.join(this.#libraries, "node_modules"), SDK_FOLDER]);
    offerSdk(where.code);
    if (style === "app") process.env.NODE_ENV ??= "production"; // Otherwise Express shows its callers stack traces.

    const listening = new Listening({ leavesAnyPort: style !== "app" });
    const idle = pendingWork();
    const exported = await importFile(entry.file, where, this.#libraries);
    const candidates = await candidatesIn(exported, entry, style);
    let chosen = choose(candidates, style);
    // Beside a server, a function of no known kind is only one of its parts.
    if (style === "app" && chosen?.kind === "function" && !entry.name && listening.servers.length) chosen = undefined;
    if (!chosen && !entry.name && (style === "app" || (style === "" && listening.servers.length))) {
      const server = await startedServer(listening, () => pendingWork() > idle);
      if (server) chosen = { value: server, kind: "server" };
    }
    if (!chosen) throw refusal(exported, candidates, entry.name, style);
    if (isApp(chosen.kind, style)) return makeApp(chosen, listening.servers, { isForwarded: style === "app" });

    listening.release();
    if (!style) return { handler: chosen.value };
    return { serve: require("./lambda").adapt(chosen.value, spec) };
  }
}

const pendingWork = () => process.getActiveResourcesInfo().length;

// What an app's start throws, after its import has ended, is why it never listens.
async function startedServer(listening, isStarting) {
  let failure;
  const fail = (error) => (failure ??= error);
  process.on("uncaughtException", fail);
  const server = await listening.first(() => !failure && isStarting());
  process.off("uncaughtException", fail);
  if (failure && !server) throw failure;
  return server;
}

module.exports = { Functions };
