// What a project asks of its build: the package manager and its version, and which dependencies it needs to start.
"use strict";

const LOCKS = { "npm-shrinkwrap.json": "npm", "package-lock.json": "npm", "yarn.lock": "yarn", "pnpm-lock.yaml": "pnpm", "bun.lock": "bun", "bun.lockb": "bun" };
const MANAGERS = ["npm", "yarn", "pnpm"];
const HOOKS = ["preinstall", "install", "postinstall", "prepare"];
// The release that writes each format, and so accepts it as it is.
const YARN_BY_FORMAT = { 4: "2", 5: "3.1", 6: "3", 7: "3", 8: "4.12", 9: "4.14" };
const PNPM_BY_FORMAT = { 5.3: "6", 5.4: "7", 6: "8", 6.1: "8", 9: "10" };

class BuildError extends Error {}

function parseManifest(text, name = "package.json") {
  let manifest;
  try {
    manifest = JSON.parse(text);
  } catch (error) {
    throw new BuildError(`${name} is not valid JSON: ${error.message}`);
  }
  if (manifest?.constructor !== Object) throw new BuildError(`${name} must hold a JSON object`);
  return manifest;
}

const hooksOf = (manifest) => HOOKS.filter((name) => manifest.scripts?.[name]);

function declaredManager({ packageManager }) {
  if (packageManager === undefined) return undefined;
  const [, name, version] = /^(\w+)@(\d+(?:\.\d+){0,2}(?:-[\w.]+)?)(?:\+[\w.]+)?$/.exec(packageManager) ?? [];
  if (MANAGERS.includes(name)) return { name, version };
  throw new BuildError(`packageManager in package.json is ${JSON.stringify(packageManager)}; write npm, yarn or pnpm with a version, such as "pnpm@10.17.1"`);
}

function versionFor(name, lock, text) {
  if (name === "npm") return "";
  if (name === "yarn") {
    const format = /^__metadata:\s+version: (\d+)/m.exec(text)?.[1];
    return format ? (YARN_BY_FORMAT[format] ?? "4") : "1";
  }
  const version = PNPM_BY_FORMAT[Number(/^lockfileVersion: ["']?([\d.]+)/m.exec(text)?.[1])];
  if (version) return version;
  throw new BuildError(`${lock} has no lockfileVersion that this builder knows; run \`pnpm install\`, or name your pnpm in package.json's packageManager`);
}

// `read` gives a file's text, or undefined. An empty version means the builder's own npm.
function chooseManager(manifest, read) {
  const declared = declaredManager(manifest);
  const locks = Object.keys(LOCKS).filter((lock) => read(lock) !== undefined);
  const names = [...new Set(locks.map((lock) => LOCKS[lock]))];
  if (!declared && names.length > 1 && names[0] !== "npm") {
    throw new BuildError(`the project has ${locks.join(" and ")}; delete the lock file that you do not use, or name your tool in package.json's packageManager`);
  }
  const name = declared?.name ?? names[0] ?? (read("pnpm-workspace.yaml") === undefined ? "npm" : "pnpm");
  if (!MANAGERS.includes(name)) throw new BuildError(`${locks[0]} is Bun's, and this builder runs npm, yarn and pnpm; replace it with the lock file of one of them`);
  const lock = locks.find((one) => LOCKS[one] === name);
  if (!lock && locks.length) {
    throw new BuildError(`packageManager in package.json names ${name}, but the lock file is ${locks[0]}; run \`${name} install\`, or correct packageManager`);
  }
  // pnpm refuses a project whose `engines` names another release of it.
  const required = name === "pnpm" ? /^[\^~]?(\d+(\.\d+){0,2})(\.[x*])*$/.exec(manifest.engines?.pnpm)?.[1] : undefined;
  const version = declared?.version ?? required ?? (lock ? versionFor(name, lock, read(lock)) : { npm: "", pnpm: "10" }[name]);
  return { name, version, lock, unused: declared ? undefined : locks.find((one) => LOCKS[one] !== name) };
}

// The words of the start commands, and of the scripts that they run.
function startWords(manifest, read) {
  const commands = [/^web:(.*)/im.exec(read("Procfile") ?? "")?.[1], /^\s*command\s*=(.*)/m.exec(read("fissile.toml") ?? "")?.[1]];
  commands.push((manifest.scripts?.start === "nest start" && manifest.scripts["start:prod"]) || "start"); // As `deploy` chooses.
  const split = (command) => String(command ?? "").match(/[\w@./:-]+/g) ?? [];
  const words = new Set(commands.flatMap(split));
  for (const word of words) {
    for (const script of [word, `pre${word}`, `post${word}`]) {
      if (Object.hasOwn(manifest.scripts ?? {}, script)) split(manifest.scripts[script]).forEach((more) => words.add(more));
    }
  }
  if (words.has("next") && read("next.config.ts") !== undefined) words.add("typescript"); // It compiles that as it starts.
  return [...words];
}

// The first of the devDependencies that the start command names, as a package or by one of its programs.
function neededToStart(manifest, read) {
  const words = startWords(manifest, read);
  return Object.keys(manifest.devDependencies ?? {}).find((name) => {
    if (manifest.dependencies?.[name]) return false;
    const { bin } = parseManifest(read(`node_modules/${name}/package.json`) ?? "{}", `the package.json of ${name}`);
    const programs = typeof bin === "string" ? [name.split("/").at(-1)] : Object.keys(bin ?? {});
    return words.some((word) => `/${word}/`.includes(`node_modules/${name}/`) || `${word}/`.startsWith(`${name}/`) || programs.includes(word.replace(/.*\.bin\//, "")));
  });
}

// Before anything is installed, programs are not known. Only `node FILE` certainly needs none.
const mayNeedToStart = (manifest, read) =>
  Object.keys(manifest.devDependencies ?? {}).length > 0 &&
  startWords(manifest, read).some((word) => !["node", "npm", "run", "start"].includes(word) && (word.includes("node_modules") || !/^\.\/|\.[cm]?js$/.test(word)));

module.exports = { BuildError, HOOKS, LOCKS, chooseManager, hooksOf, mayNeedToStart, neededToStart, parseManifest, startWords };
