// Enforces a response's HTTP framing, as the next call uses the same connection. Node checks none of this.
"use strict";

const { ranOut } = require("./descriptors");

const AGENT = "fissile-agent";
// The write that completes a body waits this long for `end`, so that one write too many can still fail the call.
const HOLD_MS = 250;

// Removes the agent's name for the call from the request.
function takeToken(request) {
  const token = request.headers[AGENT];
  if (token === undefined) return undefined;
  delete request.headers[AGENT];
  const at = request.rawHeaders.findIndex((name, index) => index % 2 === 0 && name.toLowerCase() === AGENT);
  request.rawHeaders.splice(at, 2);
  return token;
}

function echoToken(response, token) {
  const { writeHead } = response;
  response.writeHead = (...given) => {
    // Once any header has been set, `getHeader` also sees those that are given here.
    response.setHeader(AGENT, token && ranOut() ? `${token} retire` : (token ?? ""));
    if (!token) response.removeHeader(AGENT);
    return writeHead.apply(response, given);
  };
}

// For a reply that the code writes to the socket itself, as to an upgrade.
function echoTokenOnSocket(socket, token) {
  if (!token) return;
  const originals = { write: socket.write, end: socket.end };
  for (const name in originals) {
    socket[name] = (chunk, ...rest) => {
      const isData = typeof chunk === "string" || chunk instanceof Uint8Array;
      const bytes = isData ? Buffer.from(chunk, typeof rest[0] === "string" ? rest[0] : undefined) : undefined;
      const at = (bytes?.indexOf("\n") ?? -1) + 1;
      if (at) {
        Object.assign(socket, originals);
        chunk = Buffer.concat([bytes.subarray(0, at), Buffer.from(`${AGENT}: ${token}\r\n`), bytes.subarray(at)]);
      }
      return originals[name].call(socket, chunk, ...rest);
    };
  }
}

// `fail` must end the response: with another, or by destroying it.
function keepToLength(response, fail) {
  const { write, end, flushHeaders } = response;
  let sent = 0;
  let held, timer;

  const isOver = () => response.writableEnded || response.destroyed;
  const isBodyless = () => response.req.method === "HEAD" || [204, 304].includes(response.statusCode);
  const declared = () => (isBodyless() ? 0 : Number(response.getHeader("content-length") ?? Infinity));
  const sizeOf = (chunk, encoding) => (isBodyless() || !chunk ? 0 : Buffer.byteLength(chunk, encoding));
  const split = (given) => [typeof given.at(-1) === "function" ? given.pop() : undefined, ...given];

  function release() {
    const chunk = held;
    clearTimeout(timer);
    held = timer = undefined;
    return chunk;
  }

  function hold(chunk, encoding) {
    held ??= chunk?.length ? Buffer.from(chunk, encoding) : undefined;
    timer ??= setTimeout(() => isOver() || response.end(), HOLD_MS);
  }

  function refuse(size) {
    const length = declared();
    fail(new RangeError(`the body is ${size > length ? "longer" : "shorter"} than its Content-Length of ${length}`));
  }

  response.write = (...given) => {
    if (isOver()) return write.apply(response, given);
    const [done, chunk, encoding] = split(given);
    const size = sent + sizeOf(chunk, encoding);
    if (size < declared()) {
      sent = size;
      return write.call(response, chunk, encoding, done);
    }
    if (size === declared()) {
      sent = size;
      hold(isBodyless() ? undefined : chunk, encoding);
    } else refuse(size);
    if (done) process.nextTick(done);
    return true;
  };

  response.end = (...given) => {
    if (isOver()) return end.apply(response, given);
    const [done, chunk, encoding] = split(given);
    const size = sent + sizeOf(chunk, encoding);
    if (declared() === Infinity || size === declared()) return end.call(response, release() ?? chunk, encoding, done);
    refuse(size);
    return response;
  };

  response.flushHeaders = () => (declared() === 0 ? hold() : flushHeaders.call(response));

  return function startOver() {
    release();
    sent = 0;
  };
}

module.exports = { echoToken, echoTokenOnSocket, keepToLength, takeToken };
