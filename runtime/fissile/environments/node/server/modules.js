// Imports a function's file: CommonJS or an ES module, in JavaScript or TypeScript.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const vm = require("node:vm");
const { pathToFileURL } = require("node:url");
const { isFile } = require("./entries");
const { readSource } = require("./source");
const { isTypeScript, transpile } = require("./typescript");

const MODULE_SYNTAX = /import statement|token 'export'|import\.meta|await is only valid/;

function isCommonJs(text, file) {
  try {
    vm.compileFunction(text.replace(/^#!.*/, ""), [], { filename: file });
    return true;
  } catch (error) {
    if (MODULE_SYNTAX.test(error.message)) return false;
    throw error;
  }
}

// Transpiled to CommonJS, `import` and `require` both work. Only these two need a real module.
const needsModule = (typescript) => /\bimport\.meta\b|^(\S.*\b)?await\b/m.test(typescript) && !/^module\.exports\b/m.test(typescript);

function isInModulePackage(file) {
  for (let folder = path.dirname(file); folder !== path.dirname(folder); folder = path.dirname(folder)) {
    const manifest = path.join(folder, "package.json");
    if (isFile(manifest)) return require(manifest).type === "module";
  }
  return false;
}

const makeFolder = () => fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "function-")));

// So that `__dirname` is the working folder. Undefined if the file cannot run there as CommonJS.
function copyScript(text, { folder, filename }) {
  const file = path.join(folder, filename || "function.cjs");
  try {
    if (!/\.c?js$/.test(file) || isInModulePackage(file)) return undefined;
    fs.writeFileSync(file, text, { flag: "wx" });
    return file;
  } catch {
    return undefined;
  }
}

// A lone file arrives without its name, which Node needs to take it for a module, and stack traces show. It also needs UTF-8.
function copy(text, name, isModule, libraries) {
  const folder = makeFolder();
  fs.symlinkSync(path.join(libraries, "node_modules"), path.join(folder, "node_modules"));
  fs.writeFileSync(path.join(folder, "package.json"), JSON.stringify({ type: isModule ? "module" : "commonjs" }));
  const stem = name.replace(/\.[cm]?js$/, "");
  const fits = isTypeScript(name) || name === `${stem}.js`;
  const file = path.join(folder, fits ? name : `${stem || "function"}.${isModule ? "mjs" : "cjs"}`);
  fs.writeFileSync(file, text);
  return file;
}

// Notes in `where` what it runs, for the report of a failure.
async function importFile(file, where, libraries) {
  where.file = file;
  const { text, isAsSaved } = readSource(file);
  const isLone = file === where.code;
  const isTyped = isTypeScript(isLone ? where.filename : file);
  let isRequired = false;
  if (isLone) {
    isRequired = isTyped ? !needsModule(text) : isCommonJs(text, file);
    if (where.filename || !isRequired || !isAsSaved || where.folder !== path.dirname(file)) {
      where.file = where.copy = (isRequired && copyScript(text, where)) || copy(text, where.filename, !isRequired, libraries);
    }
  }
  if (isTyped) {
    isRequired = where.file.endsWith(".cts") || !(where.file.endsWith(".mts") || isInModulePackage(where.file));
    await transpile(libraries, { hasImports: !(isLone && isRequired) });
  } else if (text.includes("//# sourceMappingURL=")) process.setSourceMapsEnabled(true);
  process.env.FISSILE_FUNCTION_FILE = where.file;
  return isRequired ? { default: require(where.file) } : await import(pathToFileURL(where.file));
}

module.exports = { importFile, makeFolder };
