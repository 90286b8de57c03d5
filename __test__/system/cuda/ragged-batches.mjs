// Runs one compiled function on batches of the lengths given as arguments, and prints how many bytes it then holds.
import assert from 'node:assert/strict';
import * as weft from '@weft-ml/framework';

const weight = weft.randn([64, 2]);
// The product borrows scratch, to copy an operand that cuBLASLt cannot read where it lies.
const work = (x) => x.exp().reshape([-1, 64, 2]).select(2, 0).matmul(weight).sum(0);
const [step, batches] = [weft.compile(work), process.argv.slice(2).map((length) => weft.randn([Number(length), 128]))];

const before = weft.memoryStats().liveBytes;
for (let round = 0; round < 9; round++) {
  for (const x of batches) weft.scope(() => assert.deepEqual(step(x).toArray(), work(x).toArray()));
}
console.log(String(weft.memoryStats().liveBytes - before));
// Or it could be collected before the count.
step(batches[0]);
