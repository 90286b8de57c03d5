// Which copy of a library is loaded, when there are several.
import { EMULATED } from './emulator/watch.mjs';
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { delimiter, join } from 'node:path';
import { test } from 'node:test';
import { scratchFolder } from '../../helpers/files.mjs';
import { runNode } from '../../helpers/processes.mjs';

/** A folder with an NVRTC that can only give its version, under each of `names`. */
function folderWithNvrtc([major, minor], ...names) {
  const folder = scratchFolder();
  const input = `int nvrtcVersion(int* major, int* minor) { *major = ${major}; *minor = ${minor}; return 0; }`;
  for (const name of names)
    execFileSync('cc', ['-shared', '-fPIC', '-x', 'c', '-', '-o', join(folder, name)], { input });
  return folder;
}

const nvrtcFound = (settings) => runNode(['bin/weft.js', 'doctor'], settings).stdout.match(/^\w+ +NVRTC +(.*)/m)[1];

test("WEFT_CUDA_PATH comes before the system's loader, whatever names that has", EMULATED, () => {
  const stale = folderWithNvrtc([13, 1], 'libnvrtc.so', 'libnvrtc.so.13');
  const LD_LIBRARY_PATH = [stale, process.env.LD_LIBRARY_PATH].join(delimiter);
  assert.equal(nvrtcFound({ LD_LIBRARY_PATH, WEFT_CUDA_PATH: folderWithNvrtc([12, 9], 'libnvrtc.so.12') }), '12.9');
  assert.equal(nvrtcFound({ LD_LIBRARY_PATH, WEFT_CUDA_PATH: scratchFolder() }), '13.1');
});

test('a driver for CUDA 12 gets a library for CUDA 12', EMULATED, () => {
  const folders = [folderWithNvrtc([13, 1], 'libnvrtc.so.13'), folderWithNvrtc([12, 4], 'libnvrtc.so.12')];
  assert.equal(nvrtcFound({ EMULATED_DRIVER: 12040, WEFT_CUDA_PATH: folders.join(delimiter) }), '12.4');
});
