import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DataLoader, progress, tensor } from '@weft-ml/framework';
import { setEnvironment } from '../helpers/files.mjs';

/** A stream that keeps what is written, and a clock that moves only when told. */
function screen(t, terminal = {}) {
  const stream = { ...terminal, now: 0, writes: [], write: (text) => stream.writes.push(text) };
  t.mock.method(performance, 'now', () => stream.now);
  setEnvironment(t, { TERM: 'xterm' });
  return stream;
}

test('a log gets a plain line now and then, with rate, time left and metrics', (t) => {
  const stream = screen(t);
  const bar = progress([1, 2, 3, 4], { label: 'Epoch', stream });
  for (const step of bar) {
    stream.now += 5000;
    bar.show({ loss: tensor(1 / step), note: 'a\nb' });
  }
  assert.deepEqual(stream.writes, [
    'Epoch  2/4  5.0 s each  0:10 left  loss 0.5000  note a b\n',
    'Epoch  4/4  5.0 s each  0:20  loss 0.2500  note a b\n',
  ]);
});

test('a terminal gets one line that fits, ended even by a break', (t) => {
  const stream = screen(t, { isTTY: true, columns: 33 });
  for (const item of progress('abcd', { stream })) {
    if (item === 'c') break;
    stream.now += 500;
  }
  assert.deepEqual(stream.writes.slice(2), [
    '\r████░░░░░  2/4  2.0/s  0:01 left\x1b[K',
    '\r███████░░░░░░░  2/4  2.0/s  0:01\x1b[K\n',
  ]);
});

test('async iterables, bytes and resumed loops are counted', async (t) => {
  const stream = screen(t);
  async function* chunks() {
    stream.now += 1000;
    yield new Uint8Array(2500);
  }
  for await (const chunk of progress(chunks(), { unit: 'bytes', stream })) assert.equal(chunk.length, 2500);
  const loader = new DataLoader([5, 6], { sampler: new Set([1]), collate: String });
  assert.deepEqual([...progress(loader, { initial: 7, stream })], ['6']);
  assert.deepEqual(stream.writes, ['2.5 kB  2.5 kB/s  0:01\n', '8  0:00\n']);
  assert.throws(() => [...progress(chunks(), { stream })], /for await/);
});

test('bad arguments are refused', () => {
  assert.throws(() => progress(5), /something to loop over, got 5/);
  assert.throws(() => progress([], { totl: 1 }), /total/);
  assert.throws(() => progress([]).show({ loss: tensor([1, 2]) }), /loss must be .* one element/);
});
