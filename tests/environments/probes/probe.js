const { promisify } = require("node:util");
const execFile = promisify(require("node:child_process").execFile);

const variable = process.env.PROBE_VARIABLE;

module.exports = async ({ request }) => {
  const value = request.get("X-Value");
  switch (request.get("X-Probe")) {
    case "request":
      return { status: 200, body: `${request.method} ${request.originalUrl} ${value}` };
    case "echo":
      return { status: 200, body: request.body };
    case "variable":
      return { status: 200, body: variable };
    case "log":
      console.log(value);
      break;
    case "fail":
      throw new Error(value);
    case "shell":
      await execFile("sh", [value]);
  }
  return { status: 200, body: "done" };
};
