// What the examples need in order to be commands.

import { parseArgs } from 'node:util';

type Flags = Record<string, string | number | boolean>;
type Widened<T> = { [K in keyof T]: T[K] extends boolean ? boolean : T[K] };

/** Reads a flag for each of `defaults`, of its type. A number must be above 0, and whole if its default is. */
export function readFlags<T extends Flags>(defaults: T): Widened<T> {
  const typeOf = (value: unknown) => (typeof value === 'boolean' ? 'boolean' : 'string') as 'boolean' | 'string';
  const options = Object.entries({ ...defaults, help: false }).map(([name, value]) => [name, { type: typeOf(value) }]);
  const { help, ...given } = parseArgs({ options: Object.fromEntries(options) }).values as Flags;
  if (help) {
    for (const [name, value] of Object.entries(defaults)) console.log(`--${name} ${value === false ? '' : value}`);
    process.exit();
  }
  for (const [name, text] of Object.entries(given)) {
    if (typeof defaults[name] !== 'number') continue;
    const [value, whole] = [Number(text), Number.isInteger(defaults[name])];
    if (!(value > 0 && (whole ? Number.isSafeInteger(value) : Number.isFinite(value)))) {
      throw new Error(`--${name} must be a ${whole ? 'whole ' : ''}number above 0, got '${text}'`);
    }
    given[name] = value;
  }
  return { ...defaults, ...given } as Widened<T>;
}

/** Runs `main`, and reports a failure by its message alone. */
export function run(main: () => Promise<void>): void {
  main().catch((error: Error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}
