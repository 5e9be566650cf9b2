// Gives this worker over to a command that starts a server of its own.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { spawn } = require("node:child_process");
const { LoadError } = require("./errors");
const { quote } = require("./scripts");
const { SDK_FOLDER, offerSdk } = require("./sdk");

const RUNNERS = ["npm", "npx", "pnpm", "yarn"];

function writeRunners() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "runners-"));
  const translate = [process.execPath, path.join(__dirname, "scripts.js")].map(quote).join(" ");
  for (const name of RUNNERS) {
    const text = `#!/bin/sh\nscript=$(NODE_OPTIONS= ${translate} "$0" "$@") || exit\neval "$script"\n`;
    fs.writeFileSync(path.join(folder, name), text, { mode: 0o755 });
  }
  return folder;
}

// Throws if the command cannot run. Returns its variables.
function prepare({ argv, variables, filepath }, libraries) {
  if (!Array.isArray(argv) || !argv.length || argv.some((word) => typeof word !== "string")) throw new LoadError("argv must be a list of words");
  const folder = fs.statSync(filepath).isDirectory() ? filepath : path.dirname(filepath);
  const code = path.resolve(filepath);
  process.chdir(folder);
  const env = { NODE_ENV: "production", ...process.env, ...variables, FISSILE_NODE_LIBRARIES: libraries, PWD: process.cwd() };
  // A project that lists its dependencies gets only those.
  const ours = path.join(libraries, "node_modules");
  const others = (env.NODE_PATH ?? "").split(path.delimiter).filter((one) => one && one !== ours);
  env.NODE_PATH = [...others, ...(fs.existsSync("package.json") ? [] : [ours]), SDK_FOLDER].join(path.delimiter);
  offerSdk(code);
  env.PATH = [writeRunners(), path.resolve("node_modules/.bin"), env.PATH, path.dirname(process.execPath), path.join(ours, ".bin")].filter(Boolean).join(path.delimiter);
  env.NODE_OPTIONS = `--require ${JSON.stringify(path.join(__dirname, "preload.js"))} ${env.NODE_OPTIONS ?? ""}`.trim();
  return env;
}

function run(argv, env) {
  if (process.execve && path.isAbsolute(argv[0])) {
    // Node ignores these two, which a program would inherit. A handler is not inherited.
    for (const signal of ["SIGPIPE", "SIGXFSZ"]) process.on(signal, () => {});
    process.execve(argv[0], argv, env);
  }
  const child = spawn(argv[0], argv.slice(1), { env, stdio: "inherit" });
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) {
    let isPassed = false; // The child may send it back, to its whole group.
    process.on(signal, () => (isPassed ||= child.kill(signal)));
  }
  child.on("error", (error) => {
    console.error(`${argv[0]} cannot be run: ${error.code}`);
    process.exit(127);
  });
  child.on("exit", (status, signal) => process.exit(status ?? 128 + os.constants.signals[signal]));
}

module.exports = { prepare, run };
