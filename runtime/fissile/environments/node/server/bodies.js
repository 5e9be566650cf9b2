// Gives a handler `request.rawBody`. The bytes are copied as they arrive, so the stream still has them all.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

const NONE = Buffer.alloc(0);
const bodies = new WeakMap();

class Body {
  #chunks = [];
  #size = 0;
  #whole;
  #whenRead;
  isRead = false;

  constructor(request, limit) {
    const { push } = request;
    const stop = () => {
      request.push = push;
      this.isRead = true;
      this.#whenRead?.();
    };
    request.push = (chunk, ...rest) => {
      const wantsMore = push.call(request, chunk, ...rest);
      if (chunk && (this.#size += chunk.length) <= limit) this.#chunks.push(chunk);
      else {
        this.#whole = !chunk;
        if (chunk) this.#chunks = [];
        stop();
      }
      return wantsMore || Boolean(this.#whenRead && !this.isRead);
    };
  }

  readAhead(request, done) {
    this.#whenRead = () => process.nextTick(done);
    request.socket.resume();
  }

  get bytes() {
    if (this.#whole === true) this.#whole = Buffer.concat(this.#chunks.splice(0));
    return this.#whole || undefined;
  }
}

// Call it before the body's first byte.
function keepBody(request, limit) {
  const length = Number(request.headers["content-length"] ?? 0);
  if (length > limit) bodies.set(request, undefined);
  else if (length || request.headers["transfer-encoding"]) bodies.set(request, new Body(request, limit));
}

// Whether the code's own scripts name `rawBody`. Its packages may do so for reasons of their own.
function namesRawBody(file, isFolder = fs.statSync(file).isDirectory()) {
  if (!isFolder) return fs.readFileSync(file).includes("rawBody");
  const isOwn = (entry) => (entry.isDirectory() ? entry.name !== "node_modules" : entry.isFile() && /\.[cm]?[jt]sx?$/.test(entry.name));
  return fs.readdirSync(file, { withFileTypes: true }).some((entry) => isOwn(entry) && namesRawBody(path.join(file, entry.name), entry.isDirectory()));
}

// A body of unknown length may be a stream that the handler answers as it comes. So it waits only for code that asks.
function whenKept(request, loaded, done) {
  const body = bodies.get(request);
  const waits = body && !body.isRead && (request.headers["content-length"] || (loaded.namesRawBody ??= namesRawBody(loaded.code)));
  if (waits) body.readAhead(request, done);
  else done();
}

// It never throws, as libraries try it before they read the stream.
function defineRawBody(prototype, limit) {
  let hasExplained = false;
  Object.defineProperty(prototype, "rawBody", {
    get() {
      if (!bodies.has(this)) return NONE;
      const body = bodies.get(this);
      if (body?.bytes || hasExplained) return body?.bytes;
      hasExplained = true;
      if (body && !body.isRead) console.error("request.rawBody is undefined, as a chunked body is read ahead only if one of the function's own files names it");
      else console.error(`the body is too large for request.rawBody; the limit is ${limit}, set by the variable BODY_PARSER_LIMIT`);
      return undefined;
    },
    set(value) {
      Object.defineProperty(this, "rawBody", { value, writable: true, enumerable: true, configurable: true });
    },
  });
}

module.exports = { defineRawBody, keepBody, whenKept };
