// The HTTP response for what a Lambda handler has returned.
"use strict";

const { validateHeaderName, validateHeaderValue } = require("node:http");

const JSON_TYPE = ["Content-Type", "application/json"];
const REST_KEYS = ["statusCode", "headers", "multiValueHeaders", "body", "isBase64Encoded"];
const FRAMING = /^(connection|transfer-encoding|fissile-agent)$/i;

// AWS would count the call as failed. The message is for the log, so it holds none of the result's values.
class BadResult extends Error {}

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const isAbsent = (value) => value === undefined || value === null;
const hasStatus = (result) => isObject(result) && result.statusCode !== undefined;

function json(value) {
  try {
    return JSON.stringify(value) ?? "null";
  } catch (error) {
    throw new BadResult(`the result is not JSON: ${error.message}`);
  }
}

function headerOf(name, value) {
  if (typeof value?.toJSON === "function") value = value.toJSON();
  if (typeof value === "object") throw new BadResult(`the header '${name}' must have one value`);
  const text = Buffer.from(String(value)).toString("latin1");
  try {
    validateHeaderName(name);
    validateHeaderValue(name, text);
  } catch {
    throw new BadResult(`the header '${name}' has a character that HTTP does not allow`);
  }
  return [name, text];
}

function headersOf(result) {
  const [singles, lists, cookies] = [result.headers ?? {}, result.multiValueHeaders ?? {}, result.cookies ?? []];
  if (!isObject(singles) || !isObject(lists)) throw new BadResult("headers and multiValueHeaders must be objects");
  const several = [...Object.entries(lists), ["Set-Cookie", cookies]].filter(([, values]) => values !== undefined);
  if (!several.every(([, values]) => Array.isArray(values))) throw new BadResult("cookies, and each value of multiValueHeaders, must be a list");
  const checked = (pairs) => pairs.filter(([name, value]) => !isAbsent(value) && !FRAMING.test(name)).map((pair) => headerOf(...pair));
  const keyOf = ([name, value]) => `${name.toLowerCase()}:${value}`;
  const headers = checked(several.flatMap(([name, values]) => values.map((value) => [name, value])));
  const listed = new Set(headers.map(keyOf));
  headers.push(...checked(Object.entries(singles)).filter((pair) => !listed.has(keyOf(pair))));
  return headers.some(([name]) => /^content-type$/i.test(name)) ? headers : [...headers, JSON_TYPE];
}

function stated(result) {
  let body = result.body ?? "";
  if (!/^[2-5]\d\d$/.test(result.statusCode)) throw new BadResult("statusCode must be a number from 200 to 599");
  if (typeof body !== "string") throw new BadResult("body must be a string; use JSON.stringify");
  if ([true, "true"].includes(result.isBase64Encoded)) {
    body = body.replace(/\s/g, "");
    if (body.length % 4 || /[^A-Za-z0-9+/]/.test(body.replace(/==?$/, ""))) throw new BadResult("isBase64Encoded is true, but body is not base64");
    body = Buffer.from(body, "base64");
  }
  return { status: Number(result.statusCode), headers: headersOf(result), body };
}

// Payload format 2.0, in which a result with no status is the body.
function httpResponse(result) {
  if (!hasStatus(result)) return { status: 200, headers: [JSON_TYPE], body: json(result) };
  return stated(isAbsent(result.body) || typeof result.body === "string" ? result : { ...result, body: json(result.body) });
}

function restResponse(result) {
  if (!hasStatus(result)) throw new BadResult("the result must be an object with a statusCode; the style lambda infers one");
  const unknown = Object.keys(result).find((key) => !REST_KEYS.includes(key) && result[key] !== undefined);
  if (unknown !== undefined) throw new BadResult(`the result has the key '${unknown}', and may have only ${REST_KEYS.join(", ")}`);
  return stated(result);
}

// To a message or a tick, for which a `statusCode` means nothing. Any failure is of the one message.
function eventResponse(result) {
  if (isObject(result) && "batchItemFailures" in result) {
    const { batchItemFailures: failures, ...rest } = result;
    if (!isAbsent(failures) && !(Array.isArray(failures) && !failures.length)) throw new BadResult("the message is in batchItemFailures");
    result = Object.keys(rest).length ? rest : null;
  }
  return { status: 200, headers: [JSON_TYPE], body: isAbsent(result) ? "" : json(result) };
}

module.exports = { BadResult, JSON_TYPE, eventResponse, httpResponse, restResponse };
