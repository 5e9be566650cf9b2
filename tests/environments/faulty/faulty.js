const fs = require("node:fs");
const cluster = require("node:cluster");
const { execFileSync, fork } = require("node:child_process");
const { once } = require("node:events");
const { Readable } = require("node:stream");

if (process.send) {
  console.log("from the child");
  process.send(`child with ${process.listenerCount("SIGTERM")} handlers`, () => process.exit(3));
}

let earlier;
const ok = (body) => ({ status: 200, body });
const stream = (length, parts) => ({ ...ok(Readable.from(parts)), headers: { "Content-Length": length } });
const outcomeOf = async (child) => ok(`${await Promise.all([once(child, "message"), once(child, "exit")]).then(([[a], [b]]) => `${a}: ${b}`)}`);

const actions = {
  ok(response) {
    console.log(`logged ${response.req.query.word}`);
    fs.closeSync(fs.openSync(__filename));
    return ok(`ok${response.req.get("Fissile-Agent") ?? ""}`);
  },
  exact: () => stream(4, ["ab", "cd"]),
  long: () => stream(2, ["ab", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong"]),
  longer: () => stream(3, ["ab", "cd"]),
  short: () => stream(5, ["ab", "cd"]),
  raise: () => ok((function* () { yield "ab"; throw new Error("after the head"); })()),
  end: (response) => response.set("Content-Length", 2).end("abcd"),
  unended: (response) => void response.set("Content-Length", 4).write("abcd"),
  keep: (response) => (earlier = response).send("kept"),
  late: () => (earlier.write("late"), earlier.end("later"), ok("ok")),
  close() {
    process.stdout.end();
    fs.closeSync(1);
    fs.closeSync(2);
    return ok("closed");
  },
  leak() {
    execFileSync("prlimit", [`--pid=${process.pid}`, "--nofile=128"]);
    for (;;) fs.openSync(__filename);
  },
  fork: () => outcomeOf(fork(__filename)),
  cluster: () => outcomeOf(cluster.fork()),
  block: (response) => ok((async function* () {
    yield "ab";
    while (!fs.existsSync(response.req.query.until)) await new Promise((resolve) => setTimeout(resolve, 10));
    yield "cd";
  })()),
};

module.exports = ({ request, response }) => actions[request.query.do](response);
