// Calls a handler the way Fission's Node environment does: with Express's request and response.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { Readable, pipeline } = require("node:stream");
const { markOutput } = require("./marks");

const MAX_MESSAGE_BYTES = 16 << 20;

function fail(response, error) {
  const id = response.req?.headers["x-fission-request-id"]; // What `fn log --request-id` finds.
  if (id) console.error("Request %s failed:", id, error);
  else console.error(error);
  if (response.writableEnded) return;
  if (response.headersSent) return void response.destroy();
  for (const name of response.getHeaderNames()) response.removeHeader(name);
  response.status(500).type("text").send("Internal Server Error\n");
}

function send(response, status, body, headers) {
  if (!status) return; // The handler writes to `context.response` itself.
  response.status(status).set(headers ?? {});
  if (body instanceof ReadableStream) body = Readable.fromWeb(body);
  if (!(body instanceof Readable)) return void response.send(body);
  pipeline(body, response, (error) => {
    if (error && error.code !== "ERR_STREAM_PREMATURE_CLOSE") console.error(error);
  });
}

async function invoke(handler, request, response) {
  const context = { request, response };
  if (handler.length >= 2) return handler(context, (...reply) => send(response, ...reply));
  const result = await handler(context);
  if (result?.status) return send(response, result.status, result.body, result.headers);
  // Fission's environment leaves the caller waiting here. Only a handler that holds the response can still answer.
  const mayAnswerLater = handler.length === 1 && result instanceof Object && !("body" in result);
  if (!response.headersSent && !mayAnswerLater) throw new TypeError("the handler must return { status, body, headers }");
}

function makeCallServer(express, { WebSocketServer }, functions) {
  // An exception thrown from a timer or an event belongs to the call that set it up, and ends that call alone.
  const currentResponse = new AsyncLocalStorage();
  process.on("uncaughtException", (error) => {
    const response = currentResponse.getStore();
    if (response?.locals.takesCallback) fail(response, error);
    else console.error(error);
  });

  const currentId = () => currentResponse.getStore()?.req?.headers["x-fission-request-id"];
  for (const stream of [process.stdout, process.stderr]) markOutput(stream, currentId);

  let app;
  function makeApp() {
    const limit = process.env.BODY_PARSER_LIMIT || "1mb";
    const made = express();
    // Not `trust proxy`, with which a caller could choose its `ip` too.
    Object.defineProperty(made.request, "protocol", {
      get() {
        return this.headers["x-forwarded-proto"] === "https" ? "https" : "http";
      },
    });
    return made
      .disable("x-powered-by")
      .use(express.urlencoded({ extended: false, limit }), express.json({ limit }))
      .use(express.raw({ limit }), express.text({ type: "text/*", limit }))
      .use((request, response) => {
        const { handler } = functions.find(request);
        response.locals.takesCallback = handler.length >= 2;
        const run = () => invoke(handler, request, response).catch((error) => fail(response, error));
        currentResponse.run(response, run);
      })
      .use((error, _request, response, _next) => {
        if (!error.expose) return fail(response, error);
        const advice = error.status === 413 ? `; the limit is ${limit}, set by the variable BODY_PARSER_LIMIT` : "";
        response.status(error.status).type("text").send(`${error.message}${advice}\n`);
      });
  }

  function onRequest(request, response) {
    if (!functions.find(request)) {
      response.statusCode = functions.size ? 404 : 500;
      return void response.end("no such function is loaded\n");
    }
    app ??= makeApp(); // Not before the function's variables are set.
    app(request, response);
  }

  function onUpgrade(request, socket, head) {
    const found = functions.find(request);
    if (!found) return void socket.destroy();
    found.room ??= new WebSocketServer({ noServer: true, maxPayload: MAX_MESSAGE_BYTES });
    found.room.handleUpgrade(request, socket, head, async (ws) => {
      ws.on("error", console.error);
      try {
        await found.handler(ws, found.room.clients);
      } catch (error) {
        console.error(error);
        ws.close(1011);
      }
    });
  }

  return { onRequest, onUpgrade };
}

module.exports = { makeCallServer };
