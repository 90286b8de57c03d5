// The order in which einsum contracts its operands: it must change the work, and not the result.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { einsum, profile, randn, tensor } from '@weft-ml/framework';
import { assertClose } from '../helpers/compare.mjs';
import { property } from '../helpers/samples.mjs';

const SIZES = { a: 2, b: 3, c: 4, d: 1, e: 5 };
const LETTERS = Object.keys(SIZES);

/** By the definition: one term for each value of every letter. */
function reference(subscripts, output, operands) {
  const offset = (letters, at) => letters.reduce((sum, letter) => sum * SIZES[letter] + at[letter], 0);
  const sums = Array(output.reduce((size, letter) => size * SIZES[letter], 1)).fill(0);
  const positions = [...new Set(subscripts.flat())].reduce(
    (all, letter) => all.flatMap((at) => Array.from({ length: SIZES[letter] }, (_, i) => ({ ...at, [letter]: i }))),
    [{}],
  );
  for (const at of positions) {
    sums[offset(output, at)] += operands.reduce((term, { data }, i) => term * data[offset(subscripts[i], at)], 1);
  }
  return sums;
}

test('any number of operands matches the definition', () => {
  const subscripts = fc.array(fc.array(fc.constantFrom(...LETTERS), { maxLength: 3 }), { minLength: 1, maxLength: 10 });
  property(100, { subscripts, kept: fc.shuffledSubarray(LETTERS) }, ({ subscripts, kept }, draw) => {
    const output = kept.filter((letter) => subscripts.flat().includes(letter));
    const shapeOf = (letters) => letters.map((letter) => SIZES[letter]);
    const operands = subscripts.map((letters) => draw.integers(shapeOf(letters), 3, { dtype: 'float32' }));
    const equation = `${subscripts.map((letters) => letters.join(''))}->${output.join('')}`;
    const result = einsum(equation, ...operands.map((operand) => operand.tensor));
    assert.deepEqual(result.shape, shapeOf(output));
    assertClose(result, reference(subscripts, output, operands), equation, 0);
  });
});

test('a chain of matrices that ends in a vector is contracted from the vector', () => {
  const [matrix, vector] = [randn([100, 100]), tensor(Array(100).fill(0.5))];
  const { rows } = profile(() => einsum('ij,jk,kl,l->i', matrix, matrix, matrix, vector));
  const flops = rows.filter((row) => row.kernel === 'Matmul').reduce((sum, row) => sum + row.flops, 0);
  assert.equal(flops, 3 * 2 * 100 * 100);
});
