// Lines of a log, with tracebacks folded.
import { Component } from "preact";
import { Link } from "wouter-preact";
import { useRead } from "../api";
import { clock, day, moment } from "../format";
import { useHref } from "../location";
import type { CallQuery, Line } from "../types";
import { Loaded, Notes } from "./states";

// biome-ignore lint/suspicious/noControlCharactersInRegex: colours for a terminal
const COLOURS = /\u001b\[[\d;]*m/g;
const TRACEBACK = /^Traceback \(most recent|^\s+at \S|^goroutine \d|^Stack trace:/m;
const SETTLED_SECONDS = 10; // after which a call's lines have all arrived

/** Python names the exception last, and the others first. */
function summaryOf(lines: string[]): string {
  const lastFrame = lines.findLastIndex((line) => line.startsWith('  File "'));
  return (lastFrame >= 0 && lines.slice(lastFrame).find((line) => /^\S/.test(line))) || lines[0] || "";
}

function Marked({ text, search }: { text: string; search: string }) {
  if (!search) return <>{text}</>;
  const parts = text.split(new RegExp(`(${search.replace(/[^\w\s]/g, "\\$&")})`, "i"));
  return <>{parts.map((part, index) => (index % 2 ? <mark key={index}>{part}</mark> : part))}</>;
}

interface Options {
  search?: string;
  showsFunction?: boolean;
  linksCalls?: boolean;
}

/** It is a class because only that can skip drawing the lines that a poll has left as they were. */
class LineView extends Component<Options & { line: Line; href: ReturnType<typeof useHref>; isNewDay: boolean }> {
  shouldComponentUpdate({ line, search, isNewDay }: this["props"]) {
    const before = this.props;
    return line.text !== before.line.text || search !== before.search || isNewDay !== before.isNewDay;
  }

  render({ line, search = "", showsFunction, linksCalls, href, isNewDay }: this["props"]) {
    const text = line.text.replace(COLOURS, "");
    const lines = text.split("\n");
    const isTraceback = lines.length > 1 && TRACEBACK.test(text);
    return (
      <li
        class={isTraceback || text.startsWith("fissile: ") ? "bad" : ""}
        data-day={isNewDay ? day(line.time) : undefined}
      >
        <time title={`${moment(line.time)} on ${line.worker}`}>{clock(line.time)}</time>
        {showsFunction && <span class="source">{line.function}</span>}
        {isTraceback ? (
          <details class="text" open={Boolean(search)}>
            <summary>
              {summaryOf(lines)} <span class="muted">({lines.length} lines)</span>
            </summary>
            <Marked text={text} search={search} />
          </details>
        ) : (
          <span class="text">
            <Marked text={text} search={search} />
          </span>
        )}
        {linksCalls && line.call && (
          <Link class="call" href={href("/logs", { function: line.function, call: line.call })} title="Show this call">
            <span class="hidden">Call </span>
            {line.call.slice(-6)}
          </Link>
        )}
      </li>
    );
  }
}

export function LogLines({ lines, ...options }: Options & { lines: Line[] }) {
  const href = useHref();
  const dateOf = (time: number) => new Date(time * 1000).toDateString();
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
    <div class="log at-end" role="log" aria-label="Log" aria-live="off" tabIndex={0}>
      <ol>
        {lines.map((line, at) => (
          <LineView
            key={line.key}
            line={line}
            href={href}
            isNewDay={dateOf(line.time) !== dateOf(lines[at - 1]?.time ?? Date.now() / 1000)}
            {...options}
          />
        ))}
      </ol>
    </div>
  );
}

export function CallLog(query: CallQuery) {
  const seconds = () => (query.ended && Date.now() / 1000 - query.ended > SETTLED_SECONDS ? 15 : query.created ? 1 : 3);
  return (
    <Loaded query={useRead("call-logs", query, seconds, { keepsPrevious: true })}>
      {({ lines, notes, isCut }) => (
        <>
          <Notes notes={notes} />
          {isCut && <p class="muted">Only the last {lines.length} lines are shown.</p>}
          {lines.length ? <LogLines lines={lines} /> : <p class="muted">The log has no line of this call.</p>}
        </>
      )}
    </Loaded>
  );
}
