// Keeps installed node_modules, by everything that decides what is in them.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { createHash } = require("node:crypto");
const { run, setting } = require("./managers");
const { LOCKS } = require("./project");

const KEPT = 20;
const NAMES = new Set(["package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", ".pnpmfile.cjs", ".pnpmfile.mjs", ...Object.keys(LOCKS)]);
const isInput = (file) => NAMES.has(path.basename(file)) || /\.(tgz|tar\.gz|patch)$/.test(file) || /^\.yarn\/(releases|plugins)\//.test(file);

// Files, and the node_modules folders with nothing below them.
function* walk(folder = ".") {
  for (const entry of fs.readdirSync(folder, { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const file = path.join(folder, entry.name);
    if (entry.isDirectory() && entry.name !== "node_modules") yield* walk(file);
    else if (entry.isFile() || entry.name === "node_modules") yield file;
  }
}

const inputs = () => [...walk()].filter(isInput);
const installed = () => [...walk()].filter((file) => path.basename(file) === "node_modules");

function keyOf(...facts) {
  const { YARN_NPM_REGISTRY_SERVER, YARN_REGISTRY } = process.env;
  const hash = createHash("sha256").update(JSON.stringify([process.version, process.arch, setting("registry"), YARN_NPM_REGISTRY_SERVER, YARN_REGISTRY, facts]));
  for (const file of inputs()) hash.update(`\0${file}\0`).update(fs.readFileSync(file));
  return hash.digest("hex");
}

class SavedSet {
  constructor(cache, key) {
    this.key = key;
    this.file = path.join(cache, "sets", `${key}.tar`);
  }

  // Marks it as used, if it is there.
  exists() {
    const found = fs.statSync(this.file, { throwIfNoEntry: false });
    if (found) fs.utimesSync(this.file, new Date(), new Date());
    return Boolean(found);
  }

  // It changes when a rebuild replaces the set.
  get version() {
    const { ino, size, birthtimeMs } = fs.statSync(this.file);
    return `${this.key.slice(0, 32)}-${ino}-${size}-${Math.round(birthtimeMs)}`;
  }

  restore() {
    run(["tar", "-xf", this.file], "the cached dependencies cannot be unpacked; run `fissile pkg rebuild`");
  }

  save() {
    const folders = installed();
    if (!folders.length) return false;
    const sets = path.dirname(this.file);
    fs.mkdirSync(sets, { recursive: true });
    const draft = `${this.file}.${process.pid}-${Date.now()}`;
    run(["tar", "-cf", draft, ...folders.map((folder) => `./${folder}`)], "the dependencies cannot be cached");
    fs.renameSync(draft, this.file);
    const age = (file) => fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
    const files = fs.readdirSync(sets).map((name) => path.join(sets, name));
    for (const file of files.sort((a, b) => age(b) - age(a)).slice(KEPT)) fs.rmSync(file, { force: true });
    return true;
  }
}

// The agent packs a layer once, and lays the rest of each later result over it.
const hasLayer = (set) => Boolean(process.env.FISSILE_BUILD_LAYER) && (process.env.FISSILE_BUILD_LAYERS ?? "").split(/\s+/).includes(set.version);

function moveToLayer(set) {
  if (!process.env.FISSILE_BUILD_LAYER) return;
  const layer = path.join(process.env.FISSILE_BUILD_LAYER, set.version);
  fs.mkdirSync(layer, { recursive: true });
  for (const folder of installed()) {
    fs.mkdirSync(path.dirname(path.join(layer, folder)), { recursive: true });
    fs.renameSync(folder, path.join(layer, folder));
  }
}

module.exports = { SavedSet, hasLayer, inputs, installed, keyOf, moveToLayer };
