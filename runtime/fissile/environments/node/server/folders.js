// Makes the code's folder the working one. A process has only one, so on a shared worker it follows the running code.
"use strict";

const { createHook } = require("node:async_hooks");
const fs = require("node:fs");
const path = require("node:path");
const { syncBuiltinESMExports } = require("node:module");
const { current } = require("./context");

const ONE_PATH = "access appendFile chmod chown createReadStream createWriteStream lstat mkdir open opendir readFile readdir readlink realpath rm rmdir stat truncate unlink utimes writeFile";
const TWO_PATHS = "copyFile cp link rename";

let entered;
let isFollowing = false;

function enter(folder) {
  if (!folder || folder === entered) return;
  try {
    process.chdir(folder);
    entered = folder;
  } catch {
    // A function that was removed may have left a timer.
  }
}

// These open their files later and on another thread, when another function may have its turn.
function resolveAtOnce(module, names, count) {
  for (const name of names.split(" ").filter((name) => module[name])) {
    const resolved = (given) => given.map((value, at) => (at < count && typeof value === "string" && value ? path.resolve(value) : value));
    module[name] = new Proxy(module[name], { apply: (original, self, given) => original.apply(self, resolved(given)) });
  }
}

// On a shared worker this must come before the first import, which may take functions out of `fs`.
function add(folder, { isShared }) {
  if (isShared && !isFollowing) {
    isFollowing = true;
    createHook({ before: () => enter(current.getStore()?.folder) }).enable();
    for (const module of [fs, fs.promises]) {
      resolveAtOnce(module, ONE_PATH, 1);
      resolveAtOnce(module, TWO_PATHS, 2);
    }
    syncBuiltinESMExports();
  }
  enter(folder);
}

module.exports = { add, enter };
