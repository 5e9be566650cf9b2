// Finds the file and the export that an entry point names.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { LoadError } = require("./errors");

const JAVASCRIPT = [".js", ".mjs", ".cjs"];
const EXTENSIONS = [...JAVASCRIPT, ".ts", ".mts", ".cts", ".tsx"];

const isFile = (file) => fs.statSync(file, { throwIfNoEntry: false })?.isFile();
const script = (stem) => [...EXTENSIONS.map((extension) => stem + extension), stem].find(isFile);
const scriptsIn = (folder, extensions = EXTENSIONS) =>
  fs.readdirSync(folder).filter((name) => extensions.includes(path.extname(name)) && !/\.d\.[cm]?ts$/.test(name));

function defaultScript(folder) {
  const javascript = scriptsIn(folder, JAVASCRIPT);
  const scripts = (javascript.length ? javascript : scriptsIn(folder)).sort();
  if (javascript.length === 1) return path.join(folder, scripts[0]);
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
  throw new LoadError(`the package has no script ${stem || "at its top"} (it has ${found}); name one as FILE.EXPORT with --entry`);
}

module.exports = { isFile, locate };
