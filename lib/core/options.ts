// Checks of options and callbacks, and the wording of their errors. The addon checks the arguments that reach it.

/** A process may load the package more than once. `tensor[COPY_KEY]` tells which copy made a tensor. */
export const COPY_KEY = Symbol.for('weft.copy');
export const THIS_COPY = Symbol();

/** A value as an error message shows it after "got". */
export function describeValue(value: unknown): string {
  if (typeof value === 'string') return `'${value.length > 60 ? `${value.slice(0, 60)}...` : value}'`;
  if (typeof value === 'function') return 'a function';
  if (Array.isArray(value)) return `an array of ${value.length}`;
  if (typeof value !== 'object' || value === null) return String(value);
  if ((Reflect.get(value, COPY_KEY) ?? THIS_COPY) !== THIS_COPY) return 'a tensor of another loaded copy of Weft';
  const kind = (Object.getPrototypeOf(value) as object | null)?.constructor?.name;
  return kind && kind !== 'Object' ? `${/^[AEIO]/.test(kind) ? 'an' : 'a'} ${kind}` : 'an object';
}

/**
 * One line of text that is safe in XML and on a terminal. Control characters, line separators, overrides of the
 * writing direction and halves of surrogate pairs become U+FFFD.
 */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cs}\u2028-\u202E\u2066-\u2069\uFFFE\uFFFF]/gu, '\uFFFD');
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  // Comparing with Object.prototype alone would refuse objects from another realm, such as a test runner's.
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** The fewest letters to add, drop, change or swap with a neighbour to turn `a` into `b`. */
function editDistance(a: string, b: string): number {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const [above, row] = [rows[i - 1], (rows[i] = [i])];
    for (let j = 1; j <= b.length; j++) {
      row[j] = Math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] === b[j - 1] ? 0 : 1));
      if (i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1]) {
        row[j] = Math.min(row[j], rows[i - 2][j - 2] + 1);
      }
    }
  }
  return rows[a.length][b.length];
}

/** `" Did you mean 'x'?"` if one of `known` is near enough to `name` for that to be a slip, and else nothing. */
export function didYouMean(name: string, known: readonly string[]): string {
  const plain = (text: string): string => text.slice(0, 64).toLowerCase().replaceAll('_', '');
  const [nearest] = known
    .map((candidate) => ({ candidate, distance: editDistance(plain(name), plain(candidate)) }))
    .filter(({ candidate, distance }) => distance <= Math.max(name.length, candidate.length) / 3.5)
    .sort((a, b) => a.distance - b.distance);
  return nearest ? ` Did you mean '${nearest.candidate}'?` : '';
}

/** Throws unless `options` is absent, or a plain object with only the `known` keys. */
export function checkOptions(op: string, options: unknown, known: readonly string[]): void {
  if (options === undefined) return;
  if (!isPlainObject(options)) {
    throw new Error(`${op}: needs an options object { ${known.join(', ')} }, got ${describeValue(options)}`);
  }
  for (const key of Object.keys(options)) {
    if (known.includes(key)) continue;
    const takes = known.length === 0 ? 'It takes none' : `It takes: ${known.join(', ')}`;
    throw new Error(`${op}: unknown option ${describeValue(key)}.${didYouMean(key, known)} ${takes}`);
  }
}

/** What registered back ends have thrown. It reaches the caller untouched. */
export const usersErrors = new WeakSet<Error>();

export const mayReword = (error: unknown): error is Error => error instanceof Error && !usersErrors.has(error);

/** Runs `work`, whose errors name the ops that it calls, so that they name `op` instead. */
export function onBehalfOf<T>(op: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (mayReword(error)) error.message = error.message.replace(/^\w+:/, `${op}:`);
    throw error;
  }
}

/** Calls `fn`, which must finish before it returns: a mode that is switched around it would not last through an await. */
export function callSynchronous<T>(op: string, fn: () => T): T {
  if (typeof fn !== 'function') throw new Error(`${op}: needs a function, got ${describeValue(fn)}`);
  const refusal = (): Error => new Error(`${op}: needs a synchronous function, got an async one. Await outside it`);
  if ((fn as { [Symbol.toStringTag]?: string })[Symbol.toStringTag] === 'AsyncFunction') throw refusal();
  const result = fn();
  if (typeof (result as { then?: unknown } | null | undefined)?.then === 'function') throw refusal();
  return result;
}
