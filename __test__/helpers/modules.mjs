// What the module, optimizer and checkpoint tests share.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { Embedding, Linear, Module, Tensor, tensor } from '@weft-ml/framework';

/** The cases recorded by the script of this name in scripts/fixtures. */
export function pytorchCases(name = 'modules') {
  return JSON.parse(gunzipSync(readFileSync(new URL(`../fixtures/${name}.json.gz`, import.meta.url))));
}

/** Replaces each recorded tensor in `value` with a real one. */
export function revive(value) {
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(revive);
  if (value.dtype) return tensor(value.data.map(Number), { shape: value.shape, dtype: value.dtype });
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, revive(item)]));
}

export const valuesOf = (x) => Array.from(x.toTypedArray(), Number);

/** Each side is a tensor or a flat array. */
export function assertNear(actual, expected, tolerance = 1e-5, what = 'values') {
  if (actual instanceof Tensor && expected instanceof Tensor) assert.deepEqual(actual.shape, expected.shape, what);
  const [found, wanted] = [actual, expected].map((x) => (x instanceof Tensor ? valuesOf(x) : x));
  assert.equal(found.length, wanted.length, what);
  wanted.forEach((want, i) => {
    const near = Number.isFinite(want) && Math.abs(found[i] - want) <= tolerance * (1 + Math.abs(want));
    if (!near && !Object.is(found[i], want)) assert.fail(`${what}[${i}] is ${found[i]}, expected ${want}`);
  });
}

/** A part's state as text, for exact comparison. */
export function snapshot(part) {
  // `value` has been through `toJSON` already.
  return JSON.stringify(part.stateDict(), function (key, value) {
    return this[key] instanceof Tensor ? valuesOf(this[key]) : value;
  });
}

/** A language model whose head is its embedding table. */
export class Tied extends Module {
  emb = new Embedding(3, 2);
  head = new Linear(2, 3, { bias: false });

  constructor() {
    super();
    this.head.weight = this.emb.weight;
  }
}
