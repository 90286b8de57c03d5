// The kernel properties again, with each slower instruction set that this processor has.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

function runWith(level, args) {
  const env = { ...process.env, WEFT_SIMD: level, WEFT_TEST_EFFORT: '0.2', NODE_TEST_CONTEXT: undefined };
  return spawnSync(process.execPath, args, {
    env,
    cwd: fileURLToPath(new URL('.', import.meta.url)),
    encoding: 'utf8',
  });
}

const refusal = runWith('abacus', ['-e', "require('@weft-ml/framework').ones([1])"]).stderr;
const levels = /this processor has \((.+)\), got 'abacus'/.exec(refusal)?.[1].split(', ') ?? [];

test('an unknown instruction set is refused, naming the known ones', () => {
  assert.ok(levels.includes('portable'), refusal);
});

// The last is the default, which the other test files use.
for (const level of levels.slice(0, -1)) {
  for (const file of ['kernels.test.mjs', 'fused.test.mjs']) {
    test(`${file} passes with WEFT_SIMD=${level}`, () => {
      const { status, stdout, stderr } = runWith(level, [file]);
      assert.equal(status, 0, stdout + stderr);
    });
  }
}
