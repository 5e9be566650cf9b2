// Light or dark, as the system has it unless the user has chosen.
import { useEffect, useState } from "preact/hooks";

export const THEMES = ["system", "light", "dark"] as const;

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const changes = new EventTarget();

export const chosenTheme = () => localStorage.getItem("theme") ?? "system";

export function setTheme(theme: string) {
  localStorage.setItem("theme", theme);
  document.documentElement.dataset.theme = theme;
  changes.dispatchEvent(new Event("change"));
}

/** For what is drawn on a canvas, and so does not follow the style sheet by itself. */
export function useTheme(): string {
  const current = () => `${chosenTheme()} ${prefersDark.matches}`;
  const [theme, set] = useState(current);
  useEffect(() => {
    const abort = new AbortController();
    for (const source of [prefersDark, changes]) source.addEventListener("change", () => set(current()), abort);
    return () => abort.abort();
  }, []);
  return theme;
}
