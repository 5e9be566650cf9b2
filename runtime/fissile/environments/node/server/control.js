// The control socket. It has a thread of its own, so that `/exit` also ends a function that never yields.
"use strict";

const http = require("node:http");
const path = require("node:path");
const { once } = require("node:events");
const { MessageChannel, parentPort, workerData: folder } = require("node:worker_threads");
const { NEVER_TIME_OUT, answer, listenAt, readText } = require("./http");

const FEATURES = ["variables", "shared", "echo", "running", "background", "exec", "lambda"];

async function askMainThread(question, body) {
  const { port1, port2 } = new MessageChannel();
  parentPort.postMessage({ question, body, reply: port2 }, [port2]);
  const [outcome] = await once(port1, "message");
  return outcome;
}

function exit() {
  try {
    process.kill(-process.pid, "SIGKILL");
  } catch {
    process.kill(process.pid, "SIGKILL");
  }
}

const server = http.createServer(NEVER_TIME_OUT, async (request, response) => {
  const body = await readText(request).catch(() => null);
  if (body === null) return;
  switch (`${request.method} ${request.url}`) {
    case "GET /info":
      return answer(response, [200, { protocol: 1, features: FEATURES }]);
    case "GET /running":
      return answer(response, await askMainThread("running"));
    case "POST /v2/specialize":
      return answer(response, await askMainThread("specialize", body));
    case "POST /exec": {
      const outcome = await askMainThread("prepare", body);
      return answer(response, outcome, () => outcome[0] === 200 && askMainThread("exec"));
    }
    case "POST /exit":
      return answer(response, [200, {}], exit);
    default:
      return answer(response, [404, {}]);
  }
});
listenAt(server, path.join(folder, "control.sock"));
