// Choosing an addon and a device, in any build and on any machine.
import assert from 'node:assert/strict';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { ROOT, runNode, runWithWeft } from '../helpers/processes.mjs';

/** A copy of the package that has only the addons whose names start with `prefix`. */
function packageWith(t, prefix) {
  const folder = mkdtempSync(join(tmpdir(), 'weft-'));
  t.after(() => rmSync(folder, { recursive: true }));
  for (const name of ['dist', 'bin', 'package.json']) cpSync(join(ROOT, name), join(folder, name), { recursive: true });
  mkdirSync(join(folder, 'native'));
  for (const name of readdirSync(join(ROOT, 'native')).filter((name) => name.startsWith(prefix))) {
    symlinkSync(join(ROOT, 'native', name), join(folder, 'native', name));
  }
  return folder;
}

test('a GPU that is not there is an error that gives the cause', () => {
  const cause = /got 'cuda:999': .*(has no CUDA|is missing|driver shows)/;
  assert.throws(() => weft.ones([2]).to('cuda:999'), cause);
  assert.throws(() => weft.tensor([1], { device: new weft.Device('cuda', 999) }), cause);
  assert.throws(() => weft.setDefaultDevice('cuda:999'), cause);
  assert.equal(weft.ones([2]).sum().item(), 2);
});

test('with only the CPU addon, the default is the CPU and CUDA says how to build it', (t) => {
  const folder = packageWith(t, 'weft-cpu');
  const plain = runWithWeft('console.log(String(weft.defaultDevice()))', {}, folder);
  assert.deepEqual([plain.stdout, plain.stderr], ['cpu\n', '']);
  const asked = runWithWeft('', { WEFT_DEVICE: 'cuda:1' }, folder);
  assert.match(asked.stderr, /WEFT_DEVICE: 'cuda:1' needs the CUDA addon.*npm run build:native:cuda/);
});

test('doctor reports the addon, the processor and the default device', () => {
  const { status, stdout } = runNode(['bin/weft.js', 'doctor'], { WEFT_DEVICE: 'cpu' });
  assert.equal(status, 0);
  assert.match(stdout, /^ok +Addon +.*weft-cpu.*\.node$/m);
  assert.match(stdout, /^ok +CPU +\d+ threads, using \w+ \(of portable/m);
  assert.match(stdout, /^ok +Default device +cpu, set by WEFT_DEVICE$/m);
});

test('doctor works, and fails, where the package cannot be imported', (t) => {
  const bare = runNode(['bin/weft.js', 'doctor'], {}, packageWith(t, 'none'));
  assert.equal(bare.status, 1);
  assert.match(bare.stdout, /^missing +Addon +.*npm run build:native$/m);
  const unknown = runNode(['bin/weft.js', 'doctor'], { WEFT_DEVICE: 'tpu' });
  assert.equal(unknown.status, 1);
  assert.match(unknown.stdout, /^missing +Default device +tpu.*no such device$/m);
});

const ON_GLIBC = process.report.getReport().header.glibcVersionRuntime !== undefined;

test('an addon that cannot load says why, and what to do', { skip: !ON_GLIBC }, (t) => {
  const failureWith = (name, make) => {
    const folder = packageWith(t, 'none');
    make(join(folder, 'native', `weft-cpu.${name}.node`));
    return runWithWeft('', {}, folder).stderr;
  };
  const [here, junk] = [`linux-${process.arch}`, (path) => writeFileSync(path, 'junk')];
  assert.match(failureWith(`${here}-gnu`, junk), /could not load .*It is damaged.*Install Weft again/);
  assert.match(failureWith(`${here}-musl`, junk), /built for musl, and this system has glibc\. Install \S+-gnu,/);
  assert.match(failureWith('darwin-arm64', junk), /one for darwin-arm64, so Weft was installed for another system/);

  const [own] = readdirSync(join(ROOT, 'native')).filter((name) => name.startsWith('weft-cpu'));
  const bytes = readFileSync(join(ROOT, 'native', own));
  bytes.write('GLIBC_9.99', bytes.indexOf('GLIBC_2.28'));
  assert.match(
    failureWith(`${here}-gnu`, (path) => writeFileSync(path, bytes)),
    /It needs glibc 9\.99 or later, and this system has 2\.\d+\. A release's addon, \S+, needs 2\.28/,
  );
});

test("of the addons for two C libraries, this system's is taken", { skip: !ON_GLIBC }, (t) => {
  const folder = packageWith(t, 'none');
  const [own] = readdirSync(join(ROOT, 'native')).filter((name) => name.startsWith('weft-cpu'));
  writeFileSync(join(folder, 'native', own.replace('-gnu', '-musl')), 'junk');
  const installed = join(folder, 'node_modules', '@weft-ml', `framework-linux-${process.arch}-gnu`);
  mkdirSync(installed, { recursive: true });
  cpSync(join(ROOT, 'native', own), join(installed, own));
  const { version } = JSON.parse(readFileSync(join(ROOT, 'package.json')));
  writeFileSync(join(installed, 'package.json'), JSON.stringify({ version, main: own }));
  assert.equal(runWithWeft('console.log(weft.ones([2]).sum().item())', {}, folder).stdout, '2\n');
});

test('without a GPU, doctor --test says that there is none', () => {
  const { status, stdout } = runNode(['bin/weft.js', 'doctor', '--test'], { WEFT_DEVICE: 'cpu' });
  assert.equal(status, 1);
  assert.match(stdout, /^ok +Addon[^]*There is no GPU to test/m);
});

test('an unknown command is refused with the usage', () => {
  const { status, stderr } = runNode(['bin/weft.js', 'nurse']);
  assert.equal(status, 2);
  assert.match(stderr, /no command 'nurse'\nUsage: weft doctor/);
});

test('GPU settings change one at a time, and refuse what they do not know', () => {
  assert.deepEqual(weft.getGpuSettings(), { allowTf32: false, deterministic: false });
  weft.setGpuSettings({ allowTf32: true });
  weft.setGpuSettings({ deterministic: true, allowTf32: undefined });
  assert.throws(() => weft.setGpuSettings({ deterministic: false, allowTf32: 1 }), /allowTf32 must be true or false/);
  assert.throws(() => weft.setGpuSettings({ allowTF32: false }), /allowTf32/);
  assert.throws(() => weft.setGpuSettings(), /setGpuSettings/);
  assert.deepEqual(weft.getGpuSettings(), { allowTf32: true, deterministic: true });
});
