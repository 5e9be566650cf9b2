// A function's file as text. Node itself reads every file as UTF-8, and puts a question mark for what is not.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { LoadError } = require("./errors");

const BY_MARK = { fffe: "utf-16le", feff: "utf-16be" };

// `isAsSaved` says whether Node would read the same from the file.
function readSource(file) {
  const bytes = fs.readFileSync(file);
  const encoding = BY_MARK[bytes.toString("hex", 0, 2)];
  const text = new TextDecoder(encoding).decode(bytes);
  const isDamaged = !bytes.includes("\uFFFD") && text.includes("\uFFFD");
  const line = isDamaged ? text.split("\n").findIndex((line) => /^(?!\s*\*)((?!(^|\s)\/[/*]).)*\uFFFD/.test(line)) : -1;
  if (line >= 0 || text.slice(0, 2).includes("\0")) { // What is damaged in a comment does no harm.
    throw new LoadError(`line ${Math.max(line, 0) + 1} of ${path.basename(file)} is not UTF-8 text; save the file as UTF-8`);
  }
  return { text, isAsSaved: !encoding && !bytes.toString("utf8", 0, 5).startsWith("\uFEFF#!") };
}

module.exports = { readSource };
