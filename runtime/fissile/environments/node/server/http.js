// HTTP helpers that the call server and the control server share.
"use strict";

const fs = require("node:fs");
const { once } = require("node:events");

// The agent keeps its connections for good, and owns every deadline.
const NEVER_TIME_OUT = { keepAliveTimeout: 0, requestTimeout: 0, headersTimeout: 0, maxHeaderSize: 1 << 20 };

async function listenAt(server, socketPath) {
  fs.rmSync(socketPath, { force: true });
  // The agent may be another user; the folder decides who gets this far.
  server.listen({ path: socketPath, backlog: 4096, readableAll: true, writableAll: true });
  await once(server, "listening");
}

async function readText(request) {
  let text = "";
  for await (const part of request.setEncoding("utf8")) text += part;
  return text;
}

function answer(response, [status, body], whenSent) {
  response.statusCode = status;
  response.setHeader("Content-Type", "application/json").end(JSON.stringify(body), whenSent);
}

module.exports = { NEVER_TIME_OUT, answer, listenAt, readText };
