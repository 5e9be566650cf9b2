// Runs TypeScript with no build, through tsx. It is loaded only for code that needs it, and it turns on source maps.
"use strict";

const path = require("node:path");
const { createRequire } = require("node:module");

const isTypeScript = (name) => /\.([cm]?ts|tsx)$/.test(name);

const registered = new Set();

function register(api, libraries) {
  if (registered.has(api)) return;
  registered.add(api);
  createRequire(path.join(libraries, "package.json"))(api).register();
}

const transpileRequires = (libraries) => register("tsx/cjs/api", libraries);
const transpileImports = (libraries) => register("tsx/esm/api", libraries);

module.exports = { isTypeScript, transpileImports, transpileRequires };
