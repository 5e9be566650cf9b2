import { useEffect } from "preact/hooks";
import { useRead } from "../api";
import { bytes } from "../format";
import { useFilters } from "../location";
import { Select } from "../parts/inputs";
import { Empty, Loaded, Section } from "../parts/states";
import type { File, FunctionPage } from "../types";

const SOURCE = /\.(py|[cm]?[jt]s|go|rb|php|sh)$/;

/** The entry point's file if that can be told, or else any source. */
function firstOf(files: File[], page: FunctionPage): File | undefined {
  const entry = page.settings.facts.find(([name]) => name === "Entry point")?.[1].split(/[.:]/)[0];
  const sources = files.filter(({ path }) => SOURCE.test(path));
  return sources.find(({ path }) => path.replace(SOURCE, "") === entry) ?? sources[0] ?? files[0];
}

export function CodeTab({ page }: { page: FunctionPage }) {
  const query = useRead("code", { name: page.name }, 0);
  const [filters, change] = useFilters();
  // It is read again only when other code serves.
  useEffect(() => void query.refetch({ cancelRefetch: false }), [page.revision]);
  return (
    <Loaded query={query}>
      {({ files }) => {
        const file = files.find(({ path }) => path === filters.file) ?? firstOf(files, page);
        if (!file) return <Empty title="Its archive is empty" />;
        const text = file.text?.replace(/\r?\n$/, "");
        const picker = (
          <Select
            label="File"
            value={file.path}
            onChange={(path) => change({ file: path })}
            options={files.map(({ path }) => [path, path])}
          />
        );
        return (
          <Section title={file.path} actions={files.length > 1 && picker}>
            {text === undefined ? (
              <Empty title={`${bytes(file.size)} that are not text`} />
            ) : (
              // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
              <div class="source-code" tabIndex={0}>
                <pre aria-hidden="true">
                  {text
                    .split("\n")
                    .map((_, at) => at + 1)
                    .join("\n")}
                </pre>
                <pre>{text}</pre>
              </div>
            )}
          </Section>
        );
      }}
    </Loaded>
  );
}
