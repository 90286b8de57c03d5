// Runs each model example briefly, as a user would: unbroken, and then stopped by Ctrl-C and resumed.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { newFolder } from '../../helpers/models.mjs';

const root = new URL('../../..', import.meta.url);

/** With `interrupt`, it sends Ctrl-C's signal as soon as training starts. */
async function runExample(command, out, { interrupt = false } = {}) {
  const [name, ...flags] = command;
  const child = spawn(process.execPath, ['--import', 'tsx', `examples/${name}.ts`, ...flags, '--out', out], {
    cwd: root,
  });
  let [stdout, stderr] = ['', ''];
  child.stderr.on('data', (text) => (stderr += text));
  child.stdout.on('data', (text) => {
    stdout += text;
    if (interrupt && stdout.includes('Ctrl-C') && !child.killed) child.kill('SIGINT');
  });
  const [code] = await once(child, 'close');
  return { code, stdout, stderr };
}

for (const [command, ending] of [
  ['char-gpt --steps 40 --characters 80', /A sample:\n\nT[^]{80}\n$/],
  ['finetune-gpt2 --steps 4 --batch 2 --context 16 --tokens 8', /A sample:\n\nIn winter, the weaver./],
  ['finetune-gpt2 --steps 4 --batch 2 --context 16 --tokens 8 --lora', /A sample:\n\nIn winter, the weaver./],
  ['transfer-resnet --epochs 3 --size 64', /Right on (8|9|1\d) of 12/],
  ['transfer-resnet --epochs 2 --size 64 --full', /Right on \d+ of 12/],
]) {
  test(`${command} ends with the same weights when it is stopped and resumed`, async () => {
    const [words, unbroken, broken] = [command.split(' '), newFolder(), newFolder()];
    const whole = await runExample(words, unbroken);
    assert.equal(whole.code, 0, whole.stderr);
    assert.match(whole.stdout, ending);

    const stopped = await runExample(words, broken, { interrupt: true });
    assert.equal(stopped.code, 130, stopped.stderr);
    const resumed = await runExample(words, broken);
    assert.equal(resumed.code, 0, resumed.stderr);
    assert.match(resumed.stdout, /Resuming after step [1-9]/);
    const [expected, found] = [unbroken, broken].map((folder) => readFileSync(join(folder, 'model.safetensors')));
    assert.ok(found.equals(expected));
    assert.ok(!existsSync(join(broken, 'checkpoint.safetensors')));
  });
}

test('a checkpoint from other settings is refused and kept', async () => {
  const out = newFolder();
  await runExample(['char-gpt'], out, { interrupt: true });
  const { code, stderr } = await runExample(['char-gpt', '--width', '32'], out);
  assert.equal(code, 1);
  assert.match(stderr, /unfinished run in which width was 96/);
  assert.ok(existsSync(join(out, 'checkpoint.safetensors')));
});

test('a text saved on Windows reads like a clean one, and bad input is named', async () => {
  const out = newFolder();
  const trainOn = (bytes, ...flags) => {
    writeFileSync(join(out, 'text.txt'), bytes);
    return runExample(['char-gpt', '--text', join(out, 'text.txt'), '--steps', '1', '--context', '4', ...flags], out);
  };
  assert.match((await trainOn(Buffer.from('\uFEFFab\r\nab\r\n', 'utf16le'))).stdout, /6 characters, of 3 kinds/);
  assert.match((await trainOn(Buffer.from('café au lait', 'latin1'))).stderr, /Cannot read .*text.txt as UTF-8/);
  assert.match((await trainOn('ab')).stderr, /must be longer than --context/);
  assert.match((await trainOn('abcdef', '--batch', '1.5')).stderr, /--batch must be a whole number above 0/);
});
