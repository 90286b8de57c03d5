// The emulator itself: the mistakes that a GPU would punish must show here too.
import { EMULATED } from './emulator/watch.mjs';
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { test } from 'node:test';
import { scratchFile } from '../../helpers/files.mjs';
import { ROOT } from '../../helpers/processes.mjs';

test('faulty kernels fail, or give NaN', EMULATED, () => {
  const program = scratchFile('launch');
  const libraries = ['libcuda.so', 'libnvrtc.so.13'].map((name) => join(process.env.CUDA_EMULATOR, name));
  execFileSync('g++', [join(ROOT, '__test__/programs/launch-kernel.cpp'), ...libraries, '-o', program]);
  const passOn = (barrier) => `__shared__ float s[64]; s[i] = i; ${barrier} x[i] = s[63 - i];`;
  const cases = [
    [passOn('__syncthreads();'), /^0 63$/],
    [passOn(''), /^0 nan$/],
    ['x[i] += 1;', /^0 nan$/],
    ['x[i] = __shfl_xor_sync(~0u, i, 5);', /^0 5$/],
    ['x[i] = x[i + 1];', /^700 .*went outside its memory.*thread 63/s],
    ['__shared__ float s[63]; s[i] = 0;', /^719 .*index past an array's end/s],
    ['struct alignas(16) Four { float at[4]; }; *(Four*)(x + 1) = {};', /^719 .*misaligned/s],
    ['if (i % 2) __syncthreads(); else __shfl_sync(~0u, i, 0);', /^719 .*wait in different places/s],
  ];
  for (const [body, expected] of cases) {
    const source = `#define KERNEL void\nKERNEL test(float* x) { const int i = threadIdx.x; ${body} }`;
    const { stdout, stderr } = spawnSync(program, [source], { encoding: 'utf8' });
    assert.match(stdout + stderr, expected, body);
  }
});
