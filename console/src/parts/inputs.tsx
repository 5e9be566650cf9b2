// Filters.
import { useEffect, useRef, useState } from "preact/hooks";
import { useRead } from "../api";

const TYPING_MS = 150;

interface Props {
  label: string;
  value: string | undefined;
  onChange: (value: string) => void;
}

export function Search({ label, value = "", onChange }: Props) {
  const [text, setText] = useState(value);
  const timer = useRef(0);
  useEffect(() => {
    if (!timer.current) setText(value);
  }, [value]);
  useEffect(() => () => clearTimeout(timer.current), []);
  const onInput = (typed: string) => {
    setText(typed);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => {
      timer.current = 0;
      onChange(typed);
    }, TYPING_MS);
  };
  return (
    <input
      type="search"
      aria-label={label}
      aria-keyshortcuts="/"
      placeholder={label}
      maxLength={500}
      value={text}
      onInput={(event) => onInput(event.currentTarget.value)}
    />
  );
}

export function Select({ label, value = "", onChange, options }: Props & { options: Array<[string, string]> }) {
  const isKnown = options.some(([one]) => one === value);
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {(isKnown ? options : [...options, [value, value]]).map(([one, title]) => (
        <option key={one} value={one}>
          {title}
        </option>
      ))}
    </select>
  );
}

export function FunctionSelect(props: Omit<Props, "label">) {
  const names = useRead("function-names", {}, 10).data?.names ?? [];
  const options = names.map((name): [string, string] => [name, name]);
  return <Select label="Function" options={[["", "All functions"], ...options]} {...props} />;
}

/** A few choices side by side. */
export function Segments({ label, value, onChange, options }: Props & { options: Array<[string, string]> }) {
  return (
    <fieldset class="segments" aria-label={label}>
      {options.map(([one, title]) => (
        <button key={one} type="button" aria-pressed={one === value} onClick={() => onChange(one)}>
          {title}
        </button>
      ))}
    </fieldset>
  );
}

/** A filter that a link has set, and that has no control of its own. */
export function Chip({ text, onRemove }: { text: string; onRemove: () => void }) {
  return (
    <button type="button" class="chip" onClick={onRemove} aria-label={`Remove the filter ${text}`}>
      {text} <span aria-hidden="true">×</span>
    </button>
  );
}
