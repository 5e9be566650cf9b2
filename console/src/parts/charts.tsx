// Charts of calls over time.
import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { count, day, duration, latency, moment, NONE } from "../format";
import { useTheme } from "../theme";
import type { Series } from "../types";

const HEIGHT = 170;
const WHOLE_STEPS = [...Array(10).keys()].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));

/** One path for each colour. A table has fifty of these, which is too many canvases. */
export function Sparkline({ calls, errors }: { calls: number[]; errors: number[] }) {
  const most = Math.max(...calls, 1);
  const bars = (values: number[], least: number) =>
    values
      .map((value, at) => `M${at * 5 + 2} 24v-${value ? Math.max((22 * value) / most, 2).toFixed(1) : least}`)
      .join("");
  return (
    <svg class="sparkline" viewBox={`0 0 ${calls.length * 5} 24`} aria-hidden="true">
      <path class="base" d={bars(calls, 1)} />
      <path class="calls" d={bars(calls, 0)} />
      <path class="errors" d={bars(errors, 0)} />
    </svg>
  );
}

interface Line {
  label: string;
  colour: string; // a variable of the style sheet
  values: Array<number | null>;
}

function colourOf(host: HTMLElement, variable: string): string {
  host.style.outlineColor = `var(${variable})`;
  return getComputedStyle(host).outlineColor;
}

function Chart(props: { title: string; summary: string; series: Series; lines: Line[]; isLatency?: boolean }) {
  const { series, lines, isLatency } = props;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>();
  const theme = useTheme();
  const data: uPlot.AlignedData = [series.times, ...lines.map((line) => line.values)];

  // New data is drawn by the next effect, which keeps the cursor.
  useEffect(() => {
    const element = host.current;
    if (!element) return;
    const axis = { stroke: colourOf(element, "--muted"), font: "11px system-ui, sans-serif", ticks: { show: false } };
    const tickOf = (time: number) => (series.step > 3600 ? day(time) : moment(time).slice(-8, -3));
    const chart = new uPlot(
      {
        width: element.clientWidth,
        height: HEIGHT,
        padding: [10, 14, 0, 0],
        cursor: { y: false, drag: { x: false }, sync: { key: "calls" } },
        scales: {
          x: { range: (_, first, last) => [first - series.step / 2, last + series.step / 2] },
          y: { range: (_, __, most) => [0, most ? most * 1.1 : isLatency ? 0.01 : 4] },
        },
        axes: [
          {
            ...axis,
            size: 26,
            space: 64,
            grid: { show: false },
            incrs: series.step > 3600 ? [86_400, 172_800] : undefined,
            values: (_, times) => times.map(tickOf),
          },
          {
            ...axis,
            size: 54,
            grid: { stroke: colourOf(element, "--line"), width: 1 },
            incrs: isLatency ? undefined : WHOLE_STEPS,
            values: (_, values) => values.map((value) => (isLatency && value ? duration(value) : count(value))),
          },
        ],
        series: [
          { label: "Time", value: (_, time) => (time ? moment(time).slice(0, -3) : NONE) },
          ...lines.map(({ label, colour }): uPlot.Series => {
            const stroke = colourOf(element, colour);
            return isLatency
              ? {
                  label,
                  stroke,
                  width: 1.5,
                  points: { show: true, size: 3, fill: stroke },
                  value: (_, bound) => latency(bound),
                }
              : {
                  label,
                  stroke,
                  fill: stroke,
                  width: 0,
                  paths: uPlot.paths.bars?.({ size: [0.72, 18] }),
                  points: { show: false },
                  value: (_, calls) => (calls === null ? NONE : count(calls)),
                };
          }),
        ],
      },
      data,
      element,
    );
    const resizing = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = chart;
    return () => {
      resizing.disconnect();
      chart.destroy();
    };
  }, [theme, series.step]);
  useEffect(() => plot.current?.setData(data), [series]);

  return (
    <div class="card chart">
      <h3>{props.title}</h3>
      <div ref={host} role="img" aria-label={props.summary} />
    </div>
  );
}

export function Charts({ series }: { series: Series }) {
  const { points, totals } = series;
  const step =
    series.step === 60 ? "minute" : series.step < 3600 ? `${series.step / 60} minutes` : `${series.step / 3600} hours`;
  return (
    <div class="columns">
      <Chart
        title={`Calls per ${step}`}
        summary={`${totals.calls} calls, of which ${totals.errors} had errors`}
        series={series}
        lines={[
          { label: "Calls", colour: "--chart", values: points.map((one) => one.calls) },
          { label: "Errors", colour: "--chart-bad", values: points.map((one) => one.errors) },
        ]}
      />
      <Chart
        title="Latency"
        summary={`The median is ${latency(totals.p50)}, and the 99th percentile ${latency(totals.p99)}`}
        series={series}
        isLatency
        lines={[
          { label: "p50", colour: "--chart", values: points.map((one) => one.p50) },
          { label: "p99", colour: "--chart-second", values: points.map((one) => one.p99) },
        ]}
      />
    </div>
  );
}
