// Two traces match if they differ only in sizes and numbers. Then one graph can stand for both.

import { types } from 'node:util';
import { formatShape } from '../core/rules.js';
import { Refusal } from './refusal.js';
import type { Sizes } from './signature.js';
import { Slot, type Step, type Trace } from './trace.js';

export const describeSizes = (sizes: Sizes): string => [...sizes].map(([axis, size]) => `${axis} = ${size}`).join(', ');

const bytesOf = (array: ArrayBufferView): Buffer => Buffer.from(array.buffer, array.byteOffset, array.byteLength);

function isAlike(a: unknown, b: unknown): boolean {
  if (a instanceof Slot) return b instanceof Slot && a.id === b.id;
  if (Array.isArray(a)) return Array.isArray(b) && a.length === b.length && a.every((item, i) => isAlike(item, b[i]));
  if (types.isTypedArray(a)) return types.isTypedArray(b) && bytesOf(a).equals(bytesOf(b));
  return typeof a === 'number' ? typeof b === 'number' : a === b;
}

const NOUNS: Record<string, string> = {
  weight: 'a tensor from outside the call',
  constant: 'a tensor made from JS values',
};
const nameOf = (step: Step | undefined): string => (step ? (NOUNS[step.op] ?? step.op) : 'nothing more');

const BRANCHES =
  'A graph cannot branch or loop on a size: remove that, or keep the axis fixed, or bound it with maxSizes';
const REMEDIES: Record<string, string> = {
  constant: 'Make it with ops such as arange',
  weight: 'A graph keeps nothing between runs: pass state in, and return it',
  squeeze: 'Name the dim to squeeze',
};

/** What `other` does in place of `step`. */
function difference(step: Step | undefined, other: Step | undefined): string | undefined {
  if (!step || !other || step.op !== other.op) return `it has ${nameOf(other)} in place of ${nameOf(step)}`;
  if (!isAlike(step.args, other.args))
    return step.op in NOUNS ? `${nameOf(step)} differs` : `${step.op} gets other arguments`;
  const [own, others] = [step.results, other.results];
  if (own.length !== others.length) return `${step.op} gives ${others.length} tensors in place of ${own.length}`;
  const at = own.findIndex(
    ({ dtype, shape }, i) => dtype !== others[i].dtype || shape.length !== others[i].shape.length,
  );
  const describe = ({ dtype, shape }: Slot): string => `${dtype} ${formatShape(shape)}`;
  return at < 0 ? undefined : `${step.op} gives ${describe(others[at])} in place of ${describe(own[at])}`;
}

export function checkMatch(example: Trace, other: Trace): void {
  const [there, here] = [other, example].map(({ sizes }) => describeSizes(sizes));
  const when = there === here ? 'when it runs again' : `at ${there} than at ${here}`;
  const usual = there === here ? 'A graph keeps nothing between runs' : BRANCHES;
  for (let i = 0; i < Math.max(example.steps.length, other.steps.length); i++) {
    const step: Step | undefined = example.steps[i];
    const found = difference(step, other.steps[i]);
    if (found === undefined) continue;
    const remedy = (step?.op === other.steps[i]?.op && REMEDIES[step.op]) || usual;
    throw new Refusal(`the model does something else ${when}: ${found}`, step?.site, remedy);
  }
  const [own, others] = [example, other].map(({ outputs }) => outputs.map(({ slot, key }) => [slot, key]));
  if (!isAlike(own, others)) throw new Refusal(`the model returns other tensors ${when}`, undefined, usual);
}
