// Marks each line that a call prints with its request's ID, which is what `fn log --request-id` finds.
// A JSON object gains a first member and any other line a last word, so that both still parse as they did.
// An indented line that is written together with the one above it needs no mark of its own.
"use strict";

const ID = /^[\w.:%@-]{1,600}$/;

function markOutput(stream, currentId) {
  const write = stream.write.bind(stream);
  let hasBegun = false; // Both are of the line that the last write left open.
  let isMarked = false;

  function marked(data, id) {
    let followsMark = false;
    const lines = data.split("\n").map((line, at, all) => {
      const text = line.replace(/\r$/, "");
      if (id && !hasBegun && line.startsWith('{"')) {
        line = `{"fissile_request":"${id}",${line.slice(1)}`;
        isMarked = true;
      }
      hasBegun ||= text !== "";
      if (at === all.length - 1) return line;
      if (id && hasBegun && !isMarked && !(followsMark && /^[ \t]/.test(text))) {
        line = `${text} fissile_request=${id}${line.slice(text.length)}`;
      }
      followsMark ||= hasBegun;
      hasBegun = isMarked = false;
      return line;
    });
    return lines.join("\n");
  }

  stream.write = (data, ...rest) => {
    if (typeof data !== "string" && !(data instanceof Uint8Array)) return write(data, ...rest);
    const given = process.env.LOG_REQUEST_IDS === "off" ? "" : (currentId() ?? "");
    const encoding = typeof rest[0] === "string" ? rest[0] : undefined;
    const bytes = Buffer.from(data, encoding).toString("latin1"); // One character for each, whatever they hold.
    return write(Buffer.from(marked(bytes, ID.test(given) ? given : ""), "latin1"), ...rest);
  };
}

module.exports = { markOutput };
