// Gives a handler `request.rawBody`. The bytes are copied as they arrive, so the stream still has them all.
"use strict";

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
    if (this.isRead) return done();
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

// A body of unknown length may be a stream that the handler answers as it comes. So it waits only for code that asks.
function whenKept(request, isAskedFor, done) {
  const body = bodies.get(request);
  if (body && (isAskedFor || request.headers["content-length"])) body.readAhead(request, done);
  else done();
}

function defineRawBody(prototype, limit) {
  Object.defineProperty(prototype, "rawBody", {
    get() {
      if (!bodies.has(this)) return NONE;
      const body = bodies.get(this);
      if (body?.bytes) return body.bytes;
      if (body && !body.isRead) throw new Error("request.rawBody is read ahead for a chunked body only if the entry point's file names it");
      throw new RangeError(`the body is too large for request.rawBody; the limit is ${limit}, set by the variable BODY_PARSER_LIMIT`);
    },
    set(value) {
      Object.defineProperty(this, "rawBody", { value, writable: true, enumerable: true, configurable: true });
    },
  });
}

module.exports = { defineRawBody, keepBody, whenKept };
