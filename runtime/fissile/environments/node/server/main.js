// Starts the Node environment's server: `node main.js [FOLDER]`, where FOLDER holds its node_modules.
"use strict";

// `cluster.fork()` starts the main script again. What its caller means is the function's file, not a second server.
if (process.env.FISSILE_FUNCTION_FILE && process.send) {
  process.argv = [process.argv[0], process.env.FISSILE_FUNCTION_FILE];
  return require("node:module").runMain();
}

const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const { Worker } = require("node:worker_threads");
const { createRequire } = require("node:module");
const background = require("./background");
const { makeCallServer, running } = require("./calls");
const { keepOutputOpen } = require("./descriptors");
const { describe } = require("./errors");
const { Functions } = require("./functions");
const { NEVER_TIME_OUT, answer, listenAt, readText } = require("./http");
const { stopOnSignals } = require("./stopping");

const libraries = path.resolve(process.argv[2] ?? path.join(__dirname, ".."));
const library = createRequire(path.join(libraries, "package.json"));
const functions = new Functions(libraries);
const calls = makeCallServer(library, functions);
const server = http.createServer(NEVER_TIME_OUT).on("upgrade", calls.onUpgrade).on("error", fail);
let control;

for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
keepOutputOpen();
const stopHandlingSignals = stopOnSignals(functions, () => {
  control?.unref();
  closeServer();
});

function closeServer() {
  server.close();
  server.closeAllConnections();
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

async function servePrivately(folder) {
  let command;
  const answers = {
    running: () => [200, { calls: [...running], background: background.list().slice(0, 20).map(({ kind }) => kind.name) }],
    specialize: (body) => functions.specialize(body),
    prepare(body) {
      try {
        const order = JSON.parse(body);
        command = [order.argv, require("./commands").prepare(order, libraries)];
        return [200, {}];
      } catch (error) {
        return [500, describe(error, { libraries })];
      }
    },
    async exec() {
      closeServer();
      await control.terminate();
      for (const name of ["call.sock", "control.sock"]) fs.rmSync(path.join(folder, name), { force: true });
      stopHandlingSignals();
      require("./commands").run(...command);
    },
  };
  await listenAt(server.on("request", calls.onRequest), path.join(folder, "call.sock"));
  control = new Worker(path.join(__dirname, "control.js"), { workerData: folder });
  control.on("error", fail).on("message", async ({ question, body, reply }) => {
    reply.postMessage(await answers[question](body));
    reply.close();
  });
}

function serveLikeFission(port) {
  server.on("request", async (request, response) => {
    const line = `${request.method} ${request.url}`;
    if (line === "GET /healthz") answer(response, [200, {}]);
    else if (line === "POST /specialize") answer(response, await functions.specialize("{}"));
    else if (line === "POST /v2/specialize") answer(response, await functions.specialize(await readText(request)));
    else calls.onRequest(request, response);
  }).listen(port);
}

if (process.env.FISSILE_SOCKET_DIR) servePrivately(process.env.FISSILE_SOCKET_DIR).catch(fail);
else serveLikeFission(Number(process.env.PORT || 8888));
