// Stands in for npm, npx, pnpm and yarn in a start command: `node scripts.js RUNNER WORD...` prints the same as shell code.
// So a worker needs none of them, and does not keep one in memory beside the server.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { loaderIn } = require("./typescript");

const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;
const exported = (variables) => Object.entries(variables).map(([name, value]) => `export ${name}=${quote(String(value))};`).join(" ");

function readManifest() {
  if (!fs.existsSync("package.json")) return {};
  return JSON.parse(fs.readFileSync("package.json", "utf8").replace(/^\uFEFF/, ""));
}

// For a script that was written for a Node that runs TypeScript itself.
function withTranspiler(script) {
  if (process.features.typescript) return script;
  const plain = /\bnode(?: +--experimental-(?:strip|transform)-types)*(?= +[\w./-]+\.[cm]?ts\b)/g;
  return script.replace(plain, () => `node --import ${quote(loaderIn(process.env.FISSILE_NODE_LIBRARIES))}`);
}

// Undefined for what only the real tool can do.
function translate(runner, words, manifest) {
  const rest = words.filter((word, at) => !(/^(-s|--silent)$/.test(word) && !words.slice(0, at).includes("--")));
  const verb = runner === "npx" ? "exec" : /^(run|run-script|exec)$/.test(rest[0]) ? rest.shift() : undefined;
  const [name, ...given] = rest;
  const scripts = { ...(fs.existsSync("server.js") && { start: "node server.js" }), ...manifest.scripts };
  if (runner === "npm" && !verb && name !== "start") return undefined;
  if (verb === "exec" || typeof scripts[name] !== "string") {
    const program = path.resolve("node_modules/.bin", name ?? "");
    return name && fs.existsSync(program) ? `exec ${[program, ...given].map(quote).join(" ")}` : undefined;
  }
  if (given[0] === "--") given.shift();
  else if (runner === "npm" && given.some((word) => word.startsWith("-"))) return undefined;
  const step = (event, extra = []) =>
    `${exported({ npm_lifecycle_event: event, npm_lifecycle_script: scripts[event] })} eval ${quote([withTranspiler(scripts[event]), ...extra.map(quote)].join(" "))}`;
  const config = Object.entries(manifest.config ?? {}).filter(([key]) => /^\w+$/.test(key));
  const variables = {
    npm_package_name: manifest.name ?? "",
    npm_package_version: manifest.version ?? "",
    npm_package_json: path.resolve("package.json"),
    ...Object.fromEntries(config.map(([key, value]) => [`npm_package_config_${key}`, value])),
    INIT_CWD: process.cwd(),
    PATH: [path.resolve("node_modules/.bin"), process.env.PATH].join(path.delimiter),
  };
  const steps = [`pre${name}`, name, `post${name}`].filter((event) => scripts[event]);
  // The trap keeps this shell waiting while the server shuts down.
  const run = steps.map((event) => `(trap : TERM; ${step(event, event === name ? given : [])})`);
  return `${exported(variables)} trap : TERM; ${run.join(" && ") || ":"}`;
}

function main(self, ...words) {
  const runner = path.basename(self);
  const translated = translate(runner, words, readManifest());
  if (translated) return console.log(translated);
  const folders = process.env.PATH.split(path.delimiter).filter((folder) => folder !== path.dirname(self));
  const real = folders.map((folder) => path.join(folder, runner)).find((file) => fs.existsSync(file));
  if (real) return console.log(`exec ${[real, ...words].map(quote).join(" ")}`);
  const names = Object.keys(readManifest().scripts ?? {}).join(", ") || "none";
  console.error(`\`${[runner, ...words].join(" ")}\` names no script of package.json (it has ${names}), and this image has no ${runner} for anything else`);
  process.exitCode = 127;
}

if (require.main === module) main(...process.argv.slice(2));
module.exports = { quote };
