// Line charts, drawn by ECharts.

import { Tensor } from '../core/index.js';
import { vendored } from '../core/lazy.js';
import { printable } from '../core/options.js';
import { flag, isPlainObject, numberRule, optional, readOptions, text, unchecked } from '../core/rules.js';
import { check, type FilePath } from '../io/checks.js';
import { picturePath, writePicture } from './output.js';

type Values = Tensor | ArrayLike<number>;

/** A curve's values, alone or with their x coordinates. */
export type Series = Values | { x?: Values; y: Values; style?: 'line' | 'dashed' | 'dots' };

export interface PlotOptions {
  /** Ends in `.svg` or `.png`. Default `plot.svg`. */
  path?: FilePath;
  title?: string;
  xLabel?: string;
  yLabel?: string;
  /** The x coordinates of every curve that has none of its own. By default 1, 2, 3 and so on. */
  x?: Values;
  logY?: boolean;
  /** Default 640 × 380. A PNG has twice as many pixels each way. */
  width?: number;
  height?: number;
}

const OP = 'plot';
const COLOURS = ['#2563eb', '#ea580c', '#059669', '#9333ea', '#dc2626', '#0891b2', '#ca8a04', '#64748b'];
const SIDE_LENGTH = numberRule('a whole number from 200 to 4000', (n) => Number.isInteger(n) && n >= 200 && n <= 4000);

/** No text that `printable` returns has this character. */
const TEXT_SUFFIX = '\uFFFF';

/**
 * ECharts uses texts as keys of plain objects, where `__proto__` or `constructor` would have it write to a prototype.
 * So each text gets a suffix, which is removed from the finished SVG.
 */
function chartText(text: string): string {
  return text && printable(text) + TEXT_SUFFIX;
}

function numbersOf(name: string, values: unknown): number[] {
  if (values instanceof Tensor) {
    check(values.dims === 1, OP, `${name} must have 1 dim`, values.shape);
    return Array.from<number | bigint, number>(values.toTypedArray(), Number);
  }
  check(Array.isArray(values) || ArrayBuffer.isView(values), OP, `${name} must be an array or a tensor`, values);
  return Array.from(values as unknown[], (value) => {
    if (value instanceof Tensor) return value.item();
    check(typeof value === 'number' || typeof value === 'bigint', OP, `${name} must hold numbers`, value);
    return Number(value);
  });
}

function curveOf(name: string, series: unknown, { x: sharedX, logY }: PlotOptions) {
  const { x = sharedX, y, style = 'line' } = isPlainObject(series) ? series : { y: series };
  check(['line', 'dashed', 'dots'].includes(style as string), OP, "style must be 'line', 'dashed' or 'dots'", style);
  const ys = numbersOf(name ? `'${name}'` : 'the curve', y);
  const xs = x === undefined ? ys.map((_, i) => i + 1) : numbersOf('x', x);
  check(xs.length === ys.length, OP, `x must have as many values as its curve, ${ys.length}`, xs.length);
  // A value that cannot be drawn, such as NaN, leaves a gap.
  const data = ys.map((y, i) => [xs[i], Number.isFinite(y) && (!logY || y > 0) ? y : null]);
  if (style === 'dots') return { name: chartText(name), data, type: 'scatter', symbolSize: 5, progressive: 0 } as const;
  const lineStyle = { width: data.length > 500 ? 1 : 2, type: style === 'dashed' ? 'dashed' : 'solid' } as const;
  return {
    name: chartText(name),
    data,
    type: 'line',
    lineStyle,
    showSymbol: data.length <= 30,
    sampling: 'minmax',
  } as const;
}

/** Draws one curve, or several by name, such as the history that `train` returns. Resolves to the path. */
export async function plot<Curves extends { [Name in keyof Curves]: Series | undefined }>(
  curves: Series | Curves,
  options?: PlotOptions,
): Promise<string> {
  const settings = readOptions<PlotOptions>(OP, options, {
    path: [unchecked, 'plot.svg'],
    title: [optional(text)],
    xLabel: [optional(text)],
    yLabel: [optional(text)],
    x: [unchecked],
    logY: [flag, false],
    width: [SIDE_LENGTH, 640],
    height: [SIDE_LENGTH, 380],
  });
  const { title, xLabel, yLabel, logY, width, height } = settings;
  const path = picturePath(OP, settings.path!);
  const isSingleCurve =
    !isPlainObject(curves) || ('y' in curves && Object.keys(curves).every((key) => ['x', 'y', 'style'].includes(key)));
  const named = isSingleCurve
    ? [['', curves] as const]
    : Object.entries(curves).filter(([, curve]) => curve !== undefined);
  const series = named.map(([name, curve]) => curveOf(name, curve, settings));
  check(
    series.some(({ data }) => data.length > 0),
    OP,
    'needs a curve with at least one value',
    curves,
  );

  const axis = (label: string | undefined, nameGap: number) =>
    ({
      name: label && chartText(label),
      nameLocation: 'middle',
      nameGap,
      scale: true,
      axisLine: { onZero: false },
      splitLine: { lineStyle: { color: '#eceef2' } },
    }) as const;
  const chart = vendored('echarts').init(null, null, { renderer: 'svg', ssr: true, width, height });
  try {
    chart.setOption({
      animation: false,
      backgroundColor: '#ffffff',
      color: COLOURS,
      title: { text: chartText(title ?? ''), left: 14, top: 10, textStyle: { fontSize: 15 } },
      legend: {
        show: !isSingleCurve,
        top: title ? 36 : 12,
        right: 20,
        bottom: 'auto',
        left: 'auto',
        itemHeight: 8,
        itemGap: 16,
      },
      grid: { left: 70, right: 26, top: 24 + (title ? 26 : 0) + (isSingleCurve ? 0 : 18), bottom: 52 },
      xAxis: { type: 'value', ...axis(xLabel, 28) },
      yAxis: { type: logY ? 'log' : 'value', ...axis(yLabel, 50), axisLabel: { formatter: tickText } },
      series,
    });
    return await writePicture(OP, path, chart.renderToSVGString().replaceAll(TEXT_SUFFIX, ''), 2);
  } finally {
    chart.dispose();
  }
}

function tickText(value: number): string {
  const rounded = Number(value.toPrecision(8));
  return rounded !== 0 && (Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e6)
    ? rounded.toExponential()
    : String(rounded);
}
