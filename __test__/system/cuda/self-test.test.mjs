import { EMULATED } from './emulator/watch.mjs';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runNode } from '../../helpers/processes.mjs';

test('doctor --test names the families whose kernels are wrong, and only those', EMULATED, () => {
  const settings = { WEFT_DEVICE: 'cuda', EMULATED_BROKEN_KERNEL: 'multiply_vectors' };
  const { status, stdout } = runNode(['bin/weft.js', 'doctor', '--test'], settings);
  assert.equal(status, 1);
  assert.deepEqual(stdout.match(/(?<=^FAILED +)\w+/gm), ['Products'], stdout);
  assert.match(stdout, /matrix-vector product .* is turned off/);
  assert.equal(stdout.match(/^ok .* (\d+) of \1 agree/gm).length, 10, stdout);
});
