// Weft inside other programs: workers that come and go, test runners, reloading servers and large heaps.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runNode } from '../helpers/processes.mjs';

for (const name of [
  'workers in turn',
  'copies keep their own tensors and settings',
  'copies call their own callbacks and back ends',
  'dropped copies give their memory back',
  'a copy in another realm throws errors of that realm',
  'an idle program is paused only for much memory',
]) {
  test(name, () => {
    const { status, stderr } = runNode(['__test__/programs/hosts.cjs', name], { WEFT_DEVICE: 'cpu' });
    assert.equal(status, 0, stderr);
  });
}
