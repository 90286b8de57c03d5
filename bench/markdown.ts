// The form in which the benchmarks print their results.

export function table(header: string[], rows: (string | number)[][]): string {
  return [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export const threeDigits = (value: number): number => Number(value.toPrecision(3));

export const times = (ratio: number): string => `${ratio.toFixed(2)}×`;
