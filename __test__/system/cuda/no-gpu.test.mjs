// The CUDA addon where it can use no GPU: either there is no driver, or the driver is told to show none.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runNode, runWithWeft } from '../../helpers/processes.mjs';

const HIDDEN = { CUDA_VISIBLE_DEVICES: '' };
const CAUSE = /the NVIDIA driver (\(libcuda\) is missing\. Install|shows no GPU\. Check)/;

test('by default it runs on the CPU, and says why once', () => {
  const code = 'console.log(weft.availableDevices().join(), weft.ones([3]).sum().item(), weft.ones([1]).item())';
  const { status, stdout, stderr } = runWithWeft(code, HIDDEN);
  assert.deepEqual([status, stdout], [0, 'cpu 3 1\n']);
  assert.equal(stderr.match(/Running on the CPU, because/g).length, 1);
  assert.match(stderr, CAUSE);
});

test('choosing the CPU is silent', () => {
  assert.equal(runWithWeft('weft.ones([1])', { ...HIDDEN, WEFT_DEVICE: 'cpu' }).stderr, '');
});

test('asking for CUDA at import is an error that gives the cause', () => {
  const { status, stderr } = runWithWeft('', { ...HIDDEN, WEFT_DEVICE: 'cuda' });
  assert.equal(status, 1);
  assert.match(stderr, /Error: WEFT_DEVICE: .*got 'cuda'/);
  assert.match(stderr, CAUSE);
});

test('asking for CUDA later is an error that can be caught', () => {
  const code = "try { weft.ones([1]).to('cuda') } catch (error) { console.log(error instanceof Error, error.message) }";
  const { status, stdout } = runWithWeft(code, HIDDEN);
  assert.equal(status, 0);
  assert.match(stdout, /^true to: /);
  assert.match(stdout, CAUSE);
});

test('doctor lists each library, with a version or a remedy', () => {
  const { status, stdout } = runNode(['bin/weft.js', 'doctor'], HIDDEN);
  assert.equal(status, 0);
  assert.match(stdout, /^ok +Addon +.*weft-cuda/m);
  assert.match(stdout, CAUSE);
  assert.match(stdout, /^ok +NVRTC +1[23]\.\d+$/m);
  for (const name of ['cuBLASLt', 'cuDNN']) {
    assert.match(stdout, new RegExp(`^(ok +${name} +\\d+\\.\\d+$|missing +${name} .*pip install)`, 'm'));
  }
});
