// The functions that this worker holds: loading one, and finding the one that a call is for.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const vm = require("node:vm");
const Module = require("node:module");
const { pathToFileURL } = require("node:url");
const { LoadError, describe } = require("./errors");
const { readSource } = require("./source");

const EXTENSIONS = [".js", ".mjs", ".cjs"];
const MODULE_SYNTAX = /import statement|token 'export'|import\.meta|await is only valid/;

const isFile = (file) => fs.statSync(file, { throwIfNoEntry: false })?.isFile();
const script = (stem) => [...EXTENSIONS.map((extension) => stem + extension), stem].find(isFile);
const scriptsIn = (folder) => fs.readdirSync(folder).filter((name) => EXTENSIONS.includes(path.extname(name)));

function defaultScript(folder) {
  const scripts = scriptsIn(folder).sort();
  if (scripts.length === 1) return path.join(folder, scripts[0]);
  const manifest = path.join(folder, "package.json");
  const { main } = isFile(manifest) ? require(manifest) : {};
  const stems = [main, "index", "main", scripts[0]].filter((stem) => typeof stem === "string");
  return stems.map((stem) => script(path.join(folder, stem))).find(Boolean);
}

// An entry point is FILE.EXPORT, or FILE for its default export.
function locate(code, entryPoint) {
  if (!fs.existsSync(code)) throw new LoadError(`there is no code at ${code}`);
  const dot = EXTENSIONS.includes(path.extname(entryPoint)) ? -1 : entryPoint.lastIndexOf(".");
  const [stem, name] = dot < 0 ? [entryPoint, ""] : [entryPoint.slice(0, dot), entryPoint.slice(dot + 1)];
  if (isFile(code)) return { file: code, name, fallback: stem };
  const file = stem ? script(path.join(code, stem)) : defaultScript(code);
  if (file) return { file, name };
  const found = scriptsIn(code).slice(0, 10).join(", ") || "none";
  throw new LoadError(`the package has no script ${stem || "at its top"} (it has ${found}); name one as FILE.EXPORT`);
}

function isCommonJs(text, file) {
  try {
    vm.compileFunction(text.replace(/^#!.*/, ""), [], { filename: file });
    return true;
  } catch (error) {
    if (MODULE_SYNTAX.test(error.message)) return false;
    throw error;
  }
}

class Functions {
  #byUid = new Map();
  #latest;
  #libraries;

  constructor(libraries) {
    this.#libraries = libraries;
    // Code that brings no express or ws of its own gets the server's, as it does from Fission.
    process.env.NODE_PATH = [process.env.NODE_PATH, libraries].filter(Boolean).join(path.delimiter);
    Module._initPaths();
  }

  get size() {
    return this.#byUid.size;
  }

  find(request) {
    return this.size < 2 ? this.#latest : this.#byUid.get(request.headers["x-fission-function-uid"]);
  }

  // Resolves to the status and body of the answer.
  async specialize(text) {
    const where = {};
    try {
      const spec = JSON.parse(text);
      Object.assign(process.env, spec.variables);
      where.code = path.resolve(spec.filepath || "/userfunc/user");
      if (fs.existsSync(where.code)) where.code = fs.realpathSync(where.code);
      const handler = await this.#load(where, spec.envVersion === 1 ? "" : (spec.functionName ?? "").trim());
      this.#byUid.set(spec.FunctionMetadata?.uid ?? "", (this.#latest = { handler }));
      return [200, {}];
    } catch (error) {
      const report = describe(error, where);
      console.error(report.traceback);
      return [500, report];
    }
  }

  async #load(where, entryPoint) {
    const { file, name, fallback } = locate(where.code, entryPoint);
    where.file = file;
    const { text, isAsSaved } = readSource(file);
    const isLoneScript = file === where.code && isCommonJs(text, file);
    if (file === where.code && !(isLoneScript && isAsSaved)) {
      where.file = where.copy = this.#copy(text, isLoneScript ? "function.cjs" : "function.mjs");
    }
    process.env.FISSILE_FUNCTION_FILE = where.file;
    const exported = isLoneScript ? { default: require(where.file) } : await import(pathToFileURL(where.file));
    const named = (key) => exported[key] ?? exported.default?.[key];
    const candidates = name ? [named(name)] : [exported.default, exported.default?.default, named(fallback)];
    const handler = candidates.find((candidate) => typeof candidate === "function");
    if (handler) return handler;
    const names = Object.keys({ ...exported, ...exported.default }).filter((key) => typeof named(key) === "function");
    throw new LoadError(
      `the code exports no ${name ? `function ${name}` : "default function"} (it exports ` +
        `${names.join(", ") || "no function"}); export one, or set the entry point to FILE.EXPORT`,
    );
  }

  // A lone file arrives without its extension, and Node needs one to take it for a module. It also needs UTF-8.
  #copy(text, name) {
    const folder = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "function-")));
    fs.symlinkSync(this.#libraries, path.join(folder, "node_modules"));
    fs.writeFileSync(path.join(folder, name), text);
    return path.join(folder, name);
  }
}

module.exports = { Functions };
