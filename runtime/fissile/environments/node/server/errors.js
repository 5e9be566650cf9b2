// Formats a failed load without the frames of this server and of Node itself.
"use strict";

const path = require("node:path");
const { spawnSync } = require("node:child_process");
const { fileURLToPath } = require("node:url");
const { inspect } = require("node:util");
const { isTypeScript } = require("./typescript");

class LoadError extends Error {
  name = "LoadError";
}

// Node keeps the place of a module's syntax error out of the exception, but prints it when asked to check the file.
function findSyntaxError(file) {
  const { stderr } = spawnSync(process.execPath, ["--check", file], { encoding: "utf8", timeout: 10_000 });
  return stderr?.includes("SyntaxError") ? stderr.replace(/\nNode\.js v.*\n$/, "") : undefined;
}

function withOwnPaths(given, { code, copy }) {
  const text = given.replace(/file:\/\/\/[^\s:)]+/g, (url) => fileURLToPath(url));
  return copy ? text.replaceAll(copy, code) : text;
}

function tidy(stack, where) {
  const transpiler = ["tsx", "esbuild"].map((name) => path.join(where.libraries, "node_modules", name, "/"));
  const ours = (line) => [__dirname, ...transpiler].some((folder) => line.includes(folder)) || /^\s+at .*\bnode:/.test(line);
  const lines = withOwnPaths(stack, where).split("\n");
  return lines.filter((line) => !ours(line)).join("\n");
}

function placeIn(traceback, { code, filename }) {
  for (const line of traceback.split("\n")) {
    const start = line.indexOf(code);
    const match = start >= 0 && /^\/?([^:]*):(\d+)/.exec(line.slice(start + code.length));
    if (match && !match[1].includes("node_modules")) {
      return { file: match[1] || filename || path.basename(code), line: Number(match[2]) };
    }
  }
  return undefined;
}

function describe(thrown, where) {
  const error = thrown instanceof Error ? thrown : new Error(String(thrown));
  let traceback = tidy(String(error.stack), where);
  if (error instanceof SyntaxError && where.file && !isTypeScript(where.file) && !placeIn(traceback, where)) {
    traceback = tidy(findSyntaxError(where.file) ?? traceback, where);
  }
  const message = withOwnPaths(error.message.split("\nRequire stack:")[0], where);
  const isNamed = where.filename && where.file && [where.code, where.copy].includes(where.file);
  const named = (text) => (isNamed ? text.replaceAll(where.code, () => where.filename) : text);
  return { type: error.name, message: named(message), ...(where.code && placeIn(traceback, where)), traceback: named(traceback) };
}

// Of what a call threw.
function traceOf(thrown) {
  const lines = (thrown instanceof Error ? String(thrown.stack) : inspect(thrown)).split("\n");
  return lines.filter((line) => !/^\s+at /.test(line) || !(line.includes(__dirname) || /\bnode:/.test(line))).join("\n");
}

module.exports = { LoadError, describe, traceOf };
