import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { loadWav } from '@weft-ml/framework';
import { LFS_POINTER, naming, scratchFile } from '../helpers/files.mjs';

function wav(frames, { tag = 1, bits = 16, rate = 8000, extensible = false, bigEndian = false } = {}) {
  const ordered = (bytes) => (bigEndian ? bytes.reverse() : bytes);
  const raw = (Type, value) => Buffer.from(Type.of(value).buffer);
  const int = (width, value) => ordered(raw(Int32Array, value).subarray(0, width));
  const chunk = (name, ...parts) => {
    const body = Buffer.concat(parts);
    return Buffer.concat([Buffer.from(name), int(4, body.length), body, Buffer.alloc(body.length % 2)]);
  };
  const encode = (value) => {
    if (tag === 3) return ordered(raw(bits === 32 ? Float32Array : Float64Array, value));
    return int(bits / 8, tag === 1 ? value * 2 ** (bits - 1) + (bits === 8 ? 128 : 0) : value);
  };
  const channels = frames[0]?.length ?? 1;
  const frameBytes = (channels * bits) / 8;
  const format = [int(2, extensible ? 0xfffe : tag), int(2, channels), int(4, rate), int(4, rate * frameBytes)];
  format.push(int(2, frameBytes), int(2, bits));
  if (extensible) format.push(int(2, 22), int(2, bits), int(4, 0), int(4, tag), Buffer.alloc(12));
  const data = chunk('data', Buffer.concat(frames.flat().map(encode)));
  const note = chunk('LIST', Buffer.from('odd'));
  return chunk(bigEndian ? 'RIFX' : 'RIFF', Buffer.from('WAVE'), note, chunk('fmt ', ...format), data, note);
}

const samplesOf = (bytes, options) => loadWav(bytes, options).waveform.toArray();

test('every sample format gives the stored values, by channel or averaged', () => {
  const sample = fc.integer({ min: -128, max: 127 }).map((n) => n / 128);
  const frames = fc
    .integer({ min: 1, max: 8 })
    .chain((count) => fc.array(fc.array(sample, { minLength: count, maxLength: count }), { minLength: 1 }));
  const type = fc.constantFrom([1, 8], [1, 16], [1, 24], [1, 32], [3, 32], [3, 64]);
  const property = fc.property(frames, type, fc.boolean(), fc.boolean(), (rows, [tag, bits], extensible, bigEndian) => {
    const bytes = wav(rows, { tag, bits, extensible, bigEndian, rate: 11025 });
    const { waveform, sampleRate } = loadWav(scratchFile('sound.wav', bytes));
    const means = rows.map((row) => Math.fround(row.reduce((a, b) => a + b) / row.length));
    assert.deepEqual([waveform.dtype, sampleRate, waveform.toArray()], ['float32', 11025, means]);
    assert.deepEqual(loadWav(bytes, { mono: false }).waveform.transpose().toArray(), rows);
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
  const fine = [-0x123456 / 2 ** 23, 0x654321 / 2 ** 23];
  for (const bigEndian of [false, true])
    assert.deepEqual(samplesOf(wav([[fine[0]], [fine[1]]], { bits: 24, bigEndian })), fine);
  assert.deepEqual(loadWav(wav([]), { sampleRate: 16000 }).waveform.shape, [0]);
});

test('telephone codes expand as in G.711', () => {
  const expanded = (tag) => samplesOf(wav([[0], [0x55], [0xaa], [0xff]], { tag, bits: 8 })).map((x) => x * 32768);
  assert.deepEqual(expanded(6), [-5504, -8, 32256, 848]);
  assert.deepEqual(expanded(7), [-32124, -716, 5372, 0]);
});

test('a file that was written to a pipe is read to its end', () => {
  for (const size of [0, 0x7ffff000, 0xffffffff]) {
    const bytes = wav([[0.5], [-0.25]]).subarray(0, -12);
    for (const offset of [4, bytes.indexOf('data') + 4]) bytes.writeUInt32LE(size, offset);
    assert.deepEqual(samplesOf(bytes), [0.5, -0.25]);
  }
});

test('resampling keeps the tones that both rates hold, and removes the rest', () => {
  const tone = (hertz, rate, index) => 0.5 * Math.sin((2 * Math.PI * hertz * index) / rate + 1);
  for (const [from, to] of [
    [44100, 16000],
    [48000, 16000],
    [8000, 16000],
    [22051, 16000],
    [16000, 44100],
  ]) {
    const nyquist = Math.min(from, to) / 2;
    for (const hertz of [0, 440, 0.89 * nyquist, 1.01 * nyquist, 1.3 * nyquist].filter((hertz) => hertz < from / 2)) {
      const frames = Array.from({ length: 2001 }, (_, index) => [tone(hertz, from, index)]);
      const { waveform, sampleRate } = loadWav(wav(frames, { tag: 3, bits: 32, rate: from }), { sampleRate: to });
      assert.deepEqual([waveform.shape, sampleRate], [[Math.ceil((2001 * to) / from)], to]);
      const errors = waveform.toArray().map((x, index) => Math.abs(x - (hertz < nyquist ? tone(hertz, to, index) : 0)));
      const worst = Math.max(...errors.slice(200, -200));
      assert.ok(worst < 2e-5, `${hertz} Hz from ${from} to ${to} is off by ${worst}`);
    }
  }
});

test('what cannot be read is refused by name and cause', () => {
  const whole = wav([[0.5], [0.25]]);
  for (const [content, cause, options] of [
    [whole.subarray(0, -14), /truncated: its 'data' chunk claims 4 bytes, and 2 follow/],
    [wav([[0]], { tag: 0x11 }), /got format 0x11/],
    [wav([[0]], { rate: 0 }), /header is damaged/],
    [whole, /samples at most/, { sampleRate: 2 ** 50 }],
    ['ID3\x04 and so on', /not a WAV file.*ffmpeg/],
    [LFS_POINTER, /Git LFS/],
  ]) {
    const path = scratchFile('bad.wav', content);
    assert.throws(() => loadWav(path, options), naming(`loadWav: ${path}`, cause));
  }
  assert.throws(() => loadWav(whole, { sampleRate: 0.5 }), /loadWav: sampleRate must be a whole number/);
  const damaged = fc.property(fc.nat(whole.length - 1), fc.nat(255), fc.nat(2 * whole.length), (at, byte, length) => {
    try {
      return loadWav(whole.with(at, byte).subarray(0, length)).waveform.dims === 1;
    } catch (error) {
      return error.cause.constructor === Error;
    }
  });
  fc.assert(damaged, { seed: 2, numRuns: 500 });
});
