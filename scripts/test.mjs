// Runs the JS tests with each kernel's contract checked. It needs no shell, so it works alike on Windows.
//
//   node scripts/test.mjs [--device DEVICE] [FOLDER or FILE...]
//
// A folder is one of __test__. With none, or with `.`, it runs all but system/, whose tests need other programs.

import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';

const { values, positionals } = parseArgs({ allowPositionals: true, options: { device: { type: 'string' } } });

function filesOf(name) {
  if (name.endsWith('.mjs')) return [name];
  if (name === '.') return readdirSync('__test__').flatMap(testsIn);
  const files = existsSync(join('__test__', name)) ? testsIn(name) : [];
  if (files.length === 0) throw new Error(`test: needs a folder of __test__ that holds tests, got '${name}'`);
  return files;
}

function testsIn(folder) {
  const path = join('__test__', folder);
  return readdirSync(path).flatMap((file) => (file.endsWith('.test.mjs') ? join(path, file) : []));
}

const names = positionals.length > 0 ? positionals : ['.'];
// A system test starts programs that take several cores each.
const flags = names.some((name) => name.includes('system')) ? ['--test-concurrency=1'] : [];
const env = { WEFT_CHECK_KERNELS: '1', ...process.env, ...(values.device && { WEFT_DEVICE: values.device }) };
// Where scripts/onnx-runtime.sh installs.
env.NODE_PATH = resolve(process.env.VENV ?? '.venv', 'onnx/node_modules');
const args = ['--test', '--test-reporter=spec', ...flags, ...names.flatMap(filesOf)];
process.exitCode = spawnSync(process.execPath, args, { env, stdio: 'inherit' }).status ?? 1;
