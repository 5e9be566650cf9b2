// Calls an AWS Lambda handler, as `handler(event, context, callback)`.
"use strict";

const { randomBytes } = require("node:crypto");
const events = require("./lambda-events");
const results = require("./lambda-results");

const MAX_BODY_BYTES = 6 << 20; // As on Lambda.
const HINT_MS = 5000;
const STREAM = `${new Date().toISOString().slice(0, 10).replaceAll("-", "/")}/[$LATEST]${randomBytes(16).toString("hex")}`;
const MISSING_SDK = /^Cannot find (?:module|package) '((?:@aws-sdk|@smithy)\/[^/']+|aws-sdk)[/']/;

const declaredRegion = () => process.env.AWS_REGION || process.env.AWS_DEFAULT_REGION;
const region = () => declaredRegion() || "us-east-1";

function describe({ FunctionMetadata, memory }) {
  const functionName = FunctionMetadata?.name ?? "function";
  return {
    functionName,
    functionVersion: "$LATEST",
    invokedFunctionArn: `arn:aws:lambda:${region()}:${events.ACCOUNT}:function:${functionName}`,
    memoryLimitInMB: String(Math.floor(memory / 2 ** 20) || 128),
    logGroupName: `/aws/lambda/${functionName}`,
    logStreamName: STREAM,
  };
}

// Runs the handler's import, at which libraries read Lambda's variables.
async function loading(spec, folder, load) {
  const about = describe(spec);
  const variables = {
    AWS_LAMBDA_FUNCTION_NAME: about.functionName,
    AWS_LAMBDA_FUNCTION_VERSION: about.functionVersion,
    AWS_LAMBDA_FUNCTION_MEMORY_SIZE: about.memoryLimitInMB,
    AWS_LAMBDA_LOG_GROUP_NAME: about.logGroupName,
    AWS_LAMBDA_LOG_STREAM_NAME: about.logStreamName,
    AWS_LAMBDA_INITIALIZATION_TYPE: "on-demand",
    AWS_EXECUTION_ENV: `AWS_Lambda_nodejs${parseInt(process.versions.node)}.x`,
    LAMBDA_TASK_ROOT: folder,
    _HANDLER: spec.functionName,
    // A guessed region would send the code's requests to the wrong one.
    AWS_REGION: declaredRegion(),
    AWS_DEFAULT_REGION: declaredRegion(),
    // There is no X-Ray daemon.
    AWS_XRAY_CONTEXT_MISSING: "IGNORE_ERROR",
    POWERTOOLS_TRACE_ENABLED: "false",
  };
  for (const [name, value] of Object.entries(variables)) if (value) process.env[name] ??= value;
  try {
    return await load();
  } catch (error) {
    const [, name] = MISSING_SDK.exec(error?.message) ?? [];
    if (name) error.message = `Cannot find '${name}'. Lambda provides the AWS SDK and Fissile does not: list ${name} under dependencies in package.json`;
    throw error;
  }
}

// Whether a handler that returns no promise may still respond. Lambda waits for an empty event loop, which a server
// never has. So only a handler whose source uses its callback, or passes on its context, is waited for.
function mayRespondLater(handler) {
  const source = Function.prototype.toString.call(handler);
  if (/\barguments\b|\[native code\]/.test(source)) return true;
  const [, list, body] = /^[^(=]*\(([^()]*)\)(.*)$/s.exec(source) ?? [];
  if (list === undefined) return !/^[\w$]+\s*=>/.test(source);
  const names = list.replace(/^\s*\{.*?\}/s, "_").split(",").slice(1).map((name) => name.trim()).filter(Boolean);
  const isUsed = (name) => new RegExp(`\\b${name}\\b(?!\\.(?!succeed|fail|done|call\\b|apply|bind))`).test(body);
  return list.includes("...") || names.some((name) => !/^\w+$/.test(name) || isUsed(name));
}

// The first of its promise, its callback and its context's methods decides.
function invoke(handler, event, context, response, waits) {
  let hint;
  return new Promise((resolve, reject) => {
    const done = (error, result) => (error === undefined || error === null ? resolve(result) : reject(error));
    const fail = (error) => reject(error ?? new Error("context.fail() was called"));
    const result = handler(event, Object.assign(context, { done, fail, succeed: resolve }), done);
    if (typeof result?.then === "function") result.then(resolve, reject);
    else if (!waits) resolve(typeof result?.unref === "function" ? undefined : result);
    else if (Object.getPrototypeOf(result ?? 0) === Object.prototype && "statusCode" in result) resolve(result);
    else hint = setTimeout(console.error, HINT_MS, "the handler has returned no promise, and has not called its callback; still waiting").unref();
    response.once("finish", resolve); // An uncaught exception has ended the call.
  }).finally(() => clearTimeout(hint));
}

// Undefined past the limit.
async function read(request, limit) {
  const chunks = [];
  let size = 0;
  for await (const chunk of request) if ((size += chunk.length) <= limit) chunks.push(chunk);
  return size <= limit ? Buffer.concat(chunks) : undefined;
}

function send(response, { status, headers, body }) {
  response.statusCode = status;
  for (const [name, value] of headers) {
    if (response.req.method === "HEAD" || !/^content-length$/i.test(name)) response.appendHeader(name, value);
  }
  response.end(Buffer.from(body)); // Beside a string, Node would write the head in that string's encoding.
}

function formatOf({ headers }, style) {
  if (headers[events.TOPIC]) return [events.queueEvent, results.eventResponse, Infinity]; // Its broker limits its size.
  if (headers[events.TIMER]) return [events.scheduledEvent, results.eventResponse];
  return style === "lambda-v1" ? [events.restEvent, results.restResponse] : [events.httpEvent, results.httpResponse];
}

function adapt(handler, spec) {
  const waits = mayRespondLater(handler);
  return async (request, response) => {
    const [eventOf, responseTo, limit = MAX_BODY_BYTES] = formatOf(request, spec.style);
    const bytes = await read(request, limit);
    if (!bytes) {
      const body = `the body exceeds ${limit} bytes, the limit for a Lambda handler\n`;
      return send(response, { status: 413, headers: [["Content-Type", "text/plain; charset=utf-8"]], body });
    }
    const call = events.invocationOf(request, bytes);
    const deadline = call.now + (spec.timeout || 60) * 1000;
    const getRemainingTimeInMillis = () => Math.max(Math.floor(deadline - Date.now()), 0);
    const context = { ...describe(spec), awsRequestId: call.id, callbackWaitsForEmptyEventLoop: true, getRemainingTimeInMillis };
    const result = await invoke(handler, eventOf(call, { name: context.functionName, region: region() }), context, response, waits);
    if (response.writableEnded) return;
    try {
      send(response, responseTo(result));
    } catch (error) {
      if (!(error instanceof results.BadResult)) throw error;
      console.error("Request %s failed: %s", call.id, error.message);
      send(response, { status: 502, headers: [results.JSON_TYPE], body: '{"message":"Internal server error"}' });
    }
  };
}

module.exports = { adapt, loading };
