// Protects the file descriptors that all calls share: the output, and enough free ones to go on.
"use strict";

const fs = require("node:fs");
const { devNull } = require("node:os");
const { syncBuiltinESMExports } = require("node:module");

const NEEDED = 4;
const RESERVED = 16;

// A closed output would lose every later log. Its number would also go to the next socket, and the logs to a caller.
function keepOutputOpen() {
  const { close, closeSync } = fs;
  const isOutput = (fd) => fd === 1 || fd === 2;
  fs.closeSync = (fd) => (isOutput(fd) ? undefined : closeSync(fd));
  fs.close = (fd, done) => (isOutput(fd) ? process.nextTick(() => done?.(null)) : close(fd, done));
  syncBuiltinESMExports();
  for (const stream of [process.stdout, process.stderr]) {
    stream.end = (...given) => {
      const done = typeof given.at(-1) === "function" ? given.pop() : undefined;
      stream.write(given[0] ?? "", given[1], done);
      return stream;
    };
  }
}

function open(count) {
  const opened = [];
  try {
    while (opened.length < count) opened.push(fs.openSync(devNull));
  } catch {
    // The caller counts them.
  }
  return opened;
}

const reserve = open(RESERVED);

// True from the first time that it is. The reserve is then given up, for the calls in hand and the request to exit.
function ranOut() {
  if (!reserve.length) return true;
  const opened = open(NEEDED);
  if (opened.length < NEEDED) {
    opened.push(...reserve.splice(0));
    console.error("the function has used up its file descriptors, so this worker is replaced");
  }
  for (const fd of opened) fs.closeSync(fd);
  return !reserve.length;
}

module.exports = { keepOutputOpen, ranOut };
