// Fourier transforms at lengths and layouts beyond the small cases that ops.test.mjs holds against PyTorch.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as weft from '@weft-ml/framework';
import { assertClose, assertRefuses, valuesOf } from '../helpers/compare.mjs';
import { assertLikeEager, repeat } from '../helpers/compiled.mjs';

const { fft, randn } = weft;

test.beforeEach(() => weft.manualSeed(0));

/** `[length, bins * 2]`: the transform by its definition. */
function waves(length) {
  const bins = Math.floor(length / 2) + 1;
  const values = repeat(length * bins, (i) => {
    const angle = (-2 * Math.PI * Math.floor(i / bins) * (i % bins)) / length;
    return [Math.cos(angle), Math.sin(angle)];
  });
  return weft.tensor(values.flat(), { shape: [length, bins * 2] });
}

test('rfft is the sum that defines it, along any dim, and irfft undoes it', () => {
  // A power of two, mixed factors and a prime, with enough lanes for several tasks on either side of the dim.
  for (const shape of [
    [300, 64, 1],
    [2, 90, 400],
    [5, 211, 30],
    [1, 1, 3],
  ]) {
    const [x, n] = [randn(shape), shape[1]];
    const spectrum = fft.rfft(x, { dim: 1 });
    const expected = x.transpose(1, 2).matmul(waves(n)).unflatten(2, [-1, 2]).transpose(1, 2);
    assertClose(spectrum, valuesOf(expected), `rfft of ${shape}`);
    assertClose(fft.irfft(spectrum, { dim: 1, n }), valuesOf(x), `irfft of ${shape}`);
    const whole = fft.fft(weft.stack([x, weft.zerosLike(x)], -1), { dim: 1 });
    assertClose(whole.narrow(1, 0, spectrum.shape[1]), valuesOf(expected), `fft of ${shape}`);
  }
});

test('many lengths in turn each get their own plan', () => {
  for (let n = 1; n < 40; n++)
    assertClose(
      fft
        .rfft(weft.ones([n]))
        .abs()
        .sum(),
      [n],
    );
});

test('NaN stays in its own signal', () => {
  const x = weft.tensor([
    [1, NaN, 3, 4],
    [1, 1, 1, 1],
  ]);
  assertClose(fft.irfft(fft.rfft(x)), [NaN, NaN, NaN, NaN, 1, 1, 1, 1]);
});

test('a real tensor is not taken for a complex one', () => {
  assertRefuses('fft', () => fft.fft(randn([4, 8])), /stack\(\[x, zerosLike\(x\)\], -1\)/);
});

test('istft undoes stft', () => {
  const [signal, options] = [randn([2, 4001]), { hopLength: 160, window: weft.hannWindow(400) }];
  const restored = weft.istft(weft.stft(signal, 400, options), 400, { ...options, length: 4001 });
  assertClose(restored, valuesOf(signal));
});

test('a tone lands in the mel band around its pitch', () => {
  const tone = weft
    .arange(4000)
    .mul((2 * Math.PI * 1000) / 16_000)
    .sin();
  const power = weft
    .stft(tone, 512, { window: weft.hannWindow(512) })
    .square()
    .sum([1, 2]);
  // 1 kHz is mel 1000, and 70 bands up to mel 2840 have their centres 40 apart.
  assert.equal(
    power
      .matmul(weft.melFilters(257, 70, 16_000))
      .argmax()
      .item(),
    24,
  );
});

test('a compiled step replays transforms and their gradients', () => {
  assertLikeEager((wrap) => {
    const options = { hopLength: 3, window: weft.hannWindow(8) };
    const step = wrap((x) => {
      const filtered = weft.istft(weft.stft(x.tanh(), 8, options).relu(), 8, options);
      return weft.grad(fft.irfft2(fft.rfft2(filtered).sin()).square().sum(), [x])[0];
    });
    return repeat(5, () => step(randn([3, 30], { requiresGrad: true })));
  }, 1e-4);
});
