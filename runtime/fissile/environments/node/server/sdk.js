// Lets a function load `fissile-sdk`, whatever its package.json lists.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { current } = require("./context");

// For NODE_PATH.
const SDK_FOLDER = path.join(__dirname, "sdk");

// `import` ignores NODE_PATH, but looks in every folder above the file. A lone file runs as a copy in the temporary one.
function offerSdk(code) {
  globalThis[Symbol.for("fissile.call")] = () => current.getStore()?.origin?.();
  if (!process.env.FISSILE_SOCKET_DIR) return; // Not a worker, so those folders are not its own.
  for (const folder of [path.dirname(code), os.tmpdir()]) {
    try {
      fs.mkdirSync(path.join(folder, "node_modules"), { recursive: true });
      fs.symlinkSync(path.join(SDK_FOLDER, "fissile-sdk"), path.join(folder, "node_modules", "fissile-sdk"));
    } catch {
      // It is there already, or the folder is read-only.
    }
  }
}

module.exports = { SDK_FOLDER, offerSdk };
