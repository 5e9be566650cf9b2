// Serves calls, a handler's with Express's request and response, and keeps each one's errors to itself.
"use strict";

const { ServerResponse } = require("node:http");
const folders = require("./folders");
const { defineRawBody, keepBody, whenKept } = require("./bodies");
const { current } = require("./context");
const { ranOut } = require("./descriptors");
const { traceOf } = require("./errors");
const { echoToken, echoTokenOnSocket, keepToLength, takeToken } = require("./framing");
const { markOutput } = require("./marks");
const { invoke } = require("./replies");

const MAX_MESSAGE_BYTES = 16 << 20;
const TRACEBACK_BYTES = 4000;

// The tokens of the calls whose code has not ended.
const running = new Set();

class Call {
  // Whether the reply is left to a callback or an event.
  isAwaited = false;
  // How many of its handler and its streams have not ended.
  parts = 0;
  #token;
  #startOver;

  constructor(request, response, folder) {
    this.id = request.headers["x-fissile-log-id"] ?? request.headers["x-fission-request-id"]; // What `fn log --request-id` finds.
    this.folder = folder;
    this.response = response;
    this.#token = takeToken(request);
    echoToken(response, this.#token);
    this.#startOver = keepToLength(response, (error) => this.fail(error));
    const { socket } = request;
    response.once("finish", () => socket.timeout && socket.setTimeout(0)); // The next call has not asked for one.
  }

  // For the SDK.
  origin() {
    return { headers: this.response.req.headers, token: this.#token };
  }

  start(code) {
    folders.enter(this.folder);
    current.run(this, () => this.run(code));
  }

  async run(code) {
    this.parts++;
    if (this.#token) running.add(this.#token);
    try {
      await code();
    } catch (error) {
      this.fail(error);
    }
    if (--this.parts === 0) running.delete(this.#token);
  }

  fail(error) {
    const { id, response } = this;
    if (id) console.error("Request %s failed:", id, error);
    else console.error(error);
    if (response.writableEnded) return;
    this.#startOver();
    if (response.headersSent) return void response.destroy();
    for (const name of response.getHeaderNames()) response.removeHeader(name);
    const text = "Internal Server Error\n";
    response.statusCode = 500;
    // For the call's history. The router takes it out, so it goes to an agent alone.
    if (this.#token) response.setHeader("X-Fissile-Error", encodeURI(Buffer.from(traceOf(error)).subarray(0, TRACEBACK_BYTES).toString()));
    response.setHeader("Content-Type", "text/plain; charset=utf-8").setHeader("Content-Length", text.length).end(text);
  }
}

function makeCallServer(library, functions) {
  const [express, bytes, { WebSocketServer }] = ["express", "bytes", "ws"].map((name) => library(name));

  // An exception thrown from a timer or an event belongs to the call that set it up, and ends that call alone.
  // A promise that nobody waits for may be no part of the reply.
  process.on("uncaughtException", (error, origin) => {
    const call = current.getStore();
    if (call?.response && (call.isAwaited || origin === "uncaughtException")) call.fail(error);
    else console.error(error);
  });

  const calls = new WeakMap();
  const tokens = new WeakMap();
  const currentId = () => current.getStore()?.id;
  for (const stream of [process.stdout, process.stderr]) markOutput(stream, currentId);

  let app, limitBytes;
  function makeApp() {
    const limit = process.env.BODY_PARSER_LIMIT || "1mb";
    limitBytes = bytes.parse(limit);
    const made = express();
    defineRawBody(made.request, limit);
    // Not `trust proxy`, with which a caller could choose its `ip` too.
    Object.defineProperty(made.request, "protocol", {
      get() {
        return this.headers["x-forwarded-proto"] === "https" ? "https" : "http";
      },
    });
    // One function may send another any JSON value.
    const [strictJson, anyJson] = [true, false].map((strict) => express.json({ limit, strict }));
    const json = (request, ...rest) => (request.headers["x-fission-invocation-depth"] ? anyJson : strictJson)(request, ...rest);
    return made
      .disable("x-powered-by")
      .use(express.urlencoded({ extended: false, limit }), json)
      .use(express.raw({ limit }), express.text({ type: "text/*", limit }))
      .use((request, response) => {
        const call = calls.get(response);
        const found = functions.find(request);
        whenKept(request, found, () => call.start(() => (found.serve ? found.serve(request, response) : invoke(found.handler, call))));
      })
      .use((error, _request, response, _next) => {
        if (!error.expose) return calls.get(response).fail(error);
        const advice = error.status === 413 ? `; the limit is ${limit}, set by the variable BODY_PARSER_LIMIT` : "";
        response.status(error.status).type("text").send(`${error.message}${advice}\n`);
      });
  }

  function onRequest(request, response) {
    ranOut(); // If an earlier call's stream or timer took the last ones, this call gets the reserve.
    const found = functions.find(request);
    const call = new Call(request, response, found?.folder);
    if (!found) {
      response.statusCode = functions.size ? 404 : 500;
      return void response.end("no such function is loaded\n");
    }
    call.isAwaited = Boolean(found.serve);
    if (found.serve && !found.needsExpress) return call.start(() => found.serve(request, response));
    calls.set(response, call);
    app ??= makeApp(); // Not before the function's variables are set.
    keepBody(request, limitBytes);
    app(request, response);
  }

  function onUpgrade(request, socket, head) {
    const found = functions.find(request);
    if (!found) return void socket.destroy();
    if (found.serve && !found.takesUpgrades?.()) return ignoreUpgrade(request, socket);
    folders.enter(found.folder);
    current.run({ folder: found.folder }, found.serve ? upgradeApp : upgradeHandler, found, request, socket, head);
  }

  // As a server does that has no listener for upgrades.
  function ignoreUpgrade(request, socket) {
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    response.assignSocket(socket.on("error", () => {}));
    onRequest(request, response.once("finish", () => socket.destroySoon()));
  }

  function upgradeApp(found, request, socket, head) {
    echoTokenOnSocket(socket, takeToken(request));
    try {
      found.upgrade(request, socket, head);
    } catch (error) {
      console.error(error);
      socket.destroy();
    }
  }

  function upgradeHandler(found, request, socket, head) {
    const token = takeToken(request);
    tokens.set(request, token);
    found.room ??= new WebSocketServer({ noServer: true, maxPayload: MAX_MESSAGE_BYTES }).on("headers", (lines, asked) => {
      if (tokens.get(asked)) lines.push(`Fissile-Agent: ${tokens.get(asked)}`);
    });
    found.room.handleUpgrade(request, socket, head, async (ws) => {
      if (token) running.add(token);
      ws.on("error", console.error);
      try {
        await found.handler(ws, found.room.clients);
      } catch (error) {
        console.error(error);
        ws.close(1011);
      }
      running.delete(token);
    });
  }

  return { onRequest, onUpgrade };
}

module.exports = { makeCallServer, running };
