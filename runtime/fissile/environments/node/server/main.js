// Starts the Node environment's server: `node main.js [FOLDER]`, where FOLDER holds its node_modules.
"use strict";

// `cluster.fork()` starts the main script again. What its caller means is the function's file, not a second server.
if (process.env.FISSILE_FUNCTION_FILE && process.send) {
  process.argv = [process.argv[0], process.env.FISSILE_FUNCTION_FILE];
  return require("node:module").runMain();
}

const http = require("node:http");
const path = require("node:path");
const { Worker } = require("node:worker_threads");
const { createRequire } = require("node:module");
const { makeCallServer, running } = require("./calls");
const { keepOutputOpen } = require("./descriptors");
const { Functions } = require("./functions");
const { NEVER_TIME_OUT, answer, listenAt, readText } = require("./http");

const libraries = path.resolve(process.argv[2] ?? path.join(__dirname, ".."));
const library = createRequire(path.join(libraries, "package.json"));
const functions = new Functions(path.join(libraries, "node_modules"));
const calls = makeCallServer(library("express"), library("ws"), functions);

for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
keepOutputOpen();
for (const signal of ["SIGTERM", "SIGINT"]) process.on(signal, () => process.exit(0));

function fail(error) {
  console.error(error);
  process.exit(1);
}

function serve(onRequest) {
  const server = http.createServer(NEVER_TIME_OUT, onRequest);
  server.on("upgrade", calls.onUpgrade).on("error", fail);
  return server;
}

async function servePrivately(folder) {
  await listenAt(serve(calls.onRequest), path.join(folder, "call.sock"));
  const control = new Worker(path.join(__dirname, "control.js"), { workerData: folder });
  control.on("error", fail).on("message", async ({ spec, reply }) => {
    reply.postMessage(spec === undefined ? [200, { calls: [...running] }] : await functions.specialize(spec));
    reply.close();
  });
}

function serveLikeFission(port) {
  serve(async (request, response) => {
    const line = `${request.method} ${request.url}`;
    if (line === "GET /healthz") answer(response, [200, {}]);
    else if (line === "POST /specialize") answer(response, await functions.specialize("{}"));
    else if (line === "POST /v2/specialize") answer(response, await functions.specialize(await readText(request)));
    else calls.onRequest(request, response);
  }).listen(port);
}

if (process.env.FISSILE_SOCKET_DIR) servePrivately(process.env.FISSILE_SOCKET_DIR).catch(fail);
else serveLikeFission(Number(process.env.PORT || 8888));
