// The control socket. It has a thread of its own, so that `/exit` also ends a function that never yields.
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const path = require("node:path");
const { once } = require("node:events");
const { MessageChannel, parentPort, workerData: folder } = require("node:worker_threads");
const { NEVER_TIME_OUT, answer, listenAt, readText } = require("./http");

const FEATURES = ["variables", "shared", "echo", "running", "background", "exec", "lambda", "proc"];

async function askMainThread(question, body) {
  const { port1, port2 } = new MessageChannel();
  parentPort.postMessage({ question, body, reply: port2 }, [port2]);
  const [outcome] = await once(port1, "message");
  return outcome;
}

// Lets a pod's agent measure this container's processes. Node has no public way to send a file's descriptor.
async function passProc() {
  const { Pipe, constants } = process.binding("pipe_wrap");
  const { WriteWrap } = process.binding("stream_wrap");
  const [channel, proc] = [new Pipe(constants.IPC), new Pipe(constants.SOCKET)];
  const agent = new net.Socket({ handle: channel, manualStart: true });
  try {
    await once(agent.connect(path.join(folder, "proc.sock")), "connect");
    proc.open(fs.openSync("/proc", "r"));
    await new Promise((oncomplete) => {
      if (channel.writeUtf8String(Object.assign(new WriteWrap(), { oncomplete }), ".", proc)) oncomplete();
    });
  } finally {
    agent.destroy();
    proc.close();
  }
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
    case "POST /proc":
      await passProc().catch(() => {});
      return answer(response, [200, {}]);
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
