// The event that AWS would give a Lambda handler for a request, a queue's message or a timer's tick.
"use strict";

const { isUtf8 } = require("node:buffer");
const { createHash, randomUUID } = require("node:crypto");

const ACCOUNT = "000000000000";
// The router takes these off any request that is not the platform's own.
const TOPIC = "x-fission-mqtrigger-topic";
const TIMER = "x-fission-timer-name";

const TEXTUAL = /^(text\/|application\/([^;]*\+)?(json|xml|javascript|yaml)\b)/i;
const OURS = /^(x-fissi(on|le)-|x-forwarded-|keda-|(host|content-length|content-type|expect)$)/i;
const OF_JETSTREAM = ["Topic", "RespTopic", "ErrorTopic", "Source-Name"];

const objectOf = (map, change = (value) => value) => Object.fromEntries([...map].map(([name, value]) => [name, change(value)]));
const orNull = (object) => (Object.keys(object).length ? object : null);
const last = (values) => values.at(-1);
const joined = (values) => values.join(",");
const hash = (kind, text) => createHash(kind).update(text).digest("hex");

function textOf(latin1) {
  const bytes = Buffer.from(latin1, "latin1");
  return isUtf8(bytes) ? bytes.toString() : latin1;
}

function invocationOf({ method, url, rawHeaders }, body) {
  const headers = [];
  for (let at = 0; at < rawHeaders.length; at += 2) {
    if (!/^fissile-agent$/i.test(rawHeaders[at])) headers.push([rawHeaders[at], textOf(rawHeaders[at + 1])]);
  }
  const header = new Map(headers.map(([name, value]) => [name.toLowerCase(), value]));
  const [, path, query] = /^([^?]*)\??(.*)$/s.exec(textOf(url));
  // Lambda code counts on an ID that no caller can choose.
  const id = header.get("x-fissile-log-id")?.split("@").pop() ?? header.get("x-fission-request-id") ?? randomUUID();
  const client = header.get("x-forwarded-for")?.split(",")[0] ?? "127.0.0.1";
  return { method, path, query, headers, header, body, id, client, host: header.get("host") ?? "localhost", now: Date.now() };
}

function grouped(pairs) {
  const groups = new Map();
  for (const [name, value] of pairs) (groups.get(name) ?? groups.set(name, []).get(name)).push(value);
  return groups;
}

// By the first spelling of each name.
function headersOf(call) {
  const port = /:(\d+)$/.exec(call.host)?.[1] ?? (call.header.get("x-forwarded-proto") === "https" ? "443" : "80");
  const spellings = new Map(call.headers.map(([name]) => [name.toLowerCase(), name]).reverse());
  const shown = call.headers.filter(([name]) => !/^x-fissile-(?!(caller|claims)$)/i.test(name));
  return grouped([...shown.map(([name, value]) => [spellings.get(name.toLowerCase()), value]), ["X-Forwarded-Port", port]]);
}

const queryOf = (call) => grouped(new URLSearchParams(`&${call.query}`));

// Only a route for one path has a `template`. Its path is whole, as on AWS.
function routeOf({ header, path }) {
  const route = new URLSearchParams(header.get("x-fissile-route"));
  const names = route.get("names")?.match(/\S+/g) ?? [];
  const parameters = Object.fromEntries(names.map((name) => [name, header.get(`x-fission-params-${name.toLowerCase()}`) ?? ""]));
  const template = route.get("url");
  return { path: template ? header.get("x-fission-full-url").split("?")[0] : path, template, parameters };
}

function bodyOf({ body }, isText) {
  const isBase64Encoded = body.length > 0 && !(isText && isUtf8(body));
  return { body: body.toString(isBase64Encoded ? "base64" : "utf8"), isBase64Encoded };
}

function logTime(now) {
  const [, day, month, year, time] = new Date(now).toUTCString().split(" ");
  return `${day}/${month}/${year}:${time} +0000`;
}

// Of a token that the router has checked.
const claimsOf = ({ header }) => JSON.parse(header.get("x-fissile-claims") || "null");

function requestContext({ host, id }, apiId) {
  return { accountId: ACCOUNT, apiId, domainName: host, domainPrefix: host.split(/[.:]/)[0], requestId: id, stage: "$default" };
}

// Payload format 2.0, of function URLs and HTTP APIs.
function httpEvent(call, { name }) {
  const { method, header, now } = call;
  const headers = new Map([...headersOf(call)].map(([name, values]) => [name.toLowerCase(), values]));
  const cookies = (headers.get("cookie") ?? []).flatMap((line) => line.split(";").map((one) => one.trim())).filter(Boolean);
  headers.delete("cookie");
  const { path, template, parameters } = routeOf(call);
  const routeKey = template ? `${method} ${template}` : "$default";
  const { body, isBase64Encoded } = bodyOf(call, TEXTUAL.test(header.get("content-type")) && !header.has("content-encoding"));
  const optional = {
    cookies: orNull(cookies),
    queryStringParameters: orNull(objectOf(queryOf(call), joined)),
    pathParameters: orNull(parameters),
    body,
  };
  const http = { method, path, protocol: "HTTP/1.1", sourceIp: call.client, userAgent: header.get("user-agent") ?? "" };
  const claims = claimsOf(call);
  const guarded = claims && { authorizer: { jwt: { claims, scopes: null } } };
  return {
    version: "2.0",
    routeKey,
    rawPath: path,
    rawQueryString: call.query,
    headers: objectOf(headers, joined),
    requestContext: { ...requestContext(call, name), ...guarded, http, routeKey, time: logTime(now), timeEpoch: now },
    isBase64Encoded,
    ...objectOf(Object.entries(optional).filter(([, value]) => value)),
  };
}

// Payload format 1.0, of REST APIs.
function restEvent(call, { name }) {
  const { method: httpMethod, header, now } = call;
  const [headers, query] = [headersOf(call), queryOf(call)];
  const { path, template, parameters } = routeOf(call);
  const isProxied = !template && path !== "/";
  const resource = isProxied ? "/{proxy+}" : template || "/";
  const { body, isBase64Encoded } = bodyOf(call, true);
  const claims = claimsOf(call);
  return {
    resource,
    path,
    httpMethod,
    headers: objectOf(headers, last),
    multiValueHeaders: objectOf(headers),
    queryStringParameters: orNull(objectOf(query, last)),
    multiValueQueryStringParameters: orNull(objectOf(query)),
    pathParameters: orNull({ ...(isProxied && { proxy: path.slice(1) }), ...parameters }),
    stageVariables: null,
    requestContext: {
      ...requestContext(call, name),
      ...(claims && { authorizer: { claims } }),
      extendedRequestId: call.id,
      httpMethod,
      identity: { sourceIp: call.client, userAgent: header.get("user-agent") ?? null, userArn: null },
      path: template ? path : (header.get("x-forwarded-prefix") ?? "") + path,
      protocol: "HTTP/1.1",
      requestTime: logTime(now),
      requestTimeEpoch: now,
      resourceId: name,
      resourcePath: resource,
    },
    body: body || null,
    isBase64Encoded,
  };
}

// An SQS batch of one message.
function queueEvent(call, { region }) {
  const about = new URLSearchParams(call.header.get("x-fissile-message"));
  const { body, isBase64Encoded } = bodyOf(call, true);
  const hidden = call.header.has("source-name") ? OF_JETSTREAM : [];
  const own = call.headers.filter(([name]) => !OURS.test(name) && !hidden.includes(name));
  const record = {
    messageId: about.get("id") ?? call.id,
    receiptHandle: call.id,
    body,
    attributes: {
      ApproximateReceiveCount: about.get("count") ?? "1",
      SentTimestamp: String(call.now),
      SenderId: ACCOUNT,
      ApproximateFirstReceiveTimestamp: String(call.now),
      ...(about.get("group") && { MessageGroupId: about.get("group") }),
    },
    messageAttributes: objectOf(own, (stringValue) => ({ stringValue, stringListValues: [], binaryListValues: [], dataType: "String" })),
    md5OfBody: hash("md5", body),
    eventSource: "aws:sqs",
    eventSourceARN: `arn:aws:sqs:${region}:${ACCOUNT}:${call.header.get(TOPIC)}`,
    awsRegion: region,
    ...(isBase64Encoded && { isBase64Encoded }), // SQS has only text, and other brokers have any bytes.
  };
  return { Records: [record] };
}

// Of an EventBridge rule. Each attempt at a tick has the same `id`.
function scheduledEvent({ header, now }, { region }) {
  const rule = `arn:aws:events:${region}:${ACCOUNT}:rule/${header.get(TIMER)}`;
  const time = header.get("x-fission-timer-tick") ?? new Date(now).toISOString().replace(/\.\d+/, "");
  const id = hash("sha256", `${rule} ${time}`).replace(/(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
  return { version: "0", id, "detail-type": "Scheduled Event", source: "aws.events", account: ACCOUNT, time, region, resources: [rule], detail: {} };
}

module.exports = { ACCOUNT, TIMER, TOPIC, httpEvent, invocationOf, queueEvent, restEvent, scheduledEvent };
