// Runs TypeScript with no build, through tsx. It is loaded only for code that needs it, and it turns on source maps.
"use strict";

const path = require("node:path");
const { createRequire } = require("node:module");
const { pathToFileURL } = require("node:url");

const isTypeScript = (name) => /\.([cm]?ts|tsx)$/.test(name);
const resolve = (name, libraries) => createRequire(path.join(libraries, "package.json")).resolve(name);

// The module whose import makes both `import` and `require` transpile.
const loaderIn = (libraries) => pathToFileURL(resolve("tsx", libraries)).href;

// Hooks for `import` cost a thread.
const transpile = (libraries, { hasImports }) => (hasImports ? import(loaderIn(libraries)) : require(resolve("tsx/cjs", libraries)));

module.exports = { isTypeScript, loaderIn, transpile };
