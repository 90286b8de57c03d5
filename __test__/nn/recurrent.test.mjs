// The recurrent kernel against the same layer written out a step at a time from plain ops. layers.test.mjs has PyTorch's values.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { GRU, LSTM, grad, manualSeed, randn, randnLike, setNumThreads } from '@weft-ml/framework';
import { assertClose, valuesOf } from '../helpers/compare.mjs';
import { between, property } from '../helpers/samples.mjs';

class PlainLSTM extends LSTM {
  cell(fromInput, fromHidden, [, memory]) {
    const [write, keep, candidate, reveal] = fromInput.add(fromHidden).chunk(4, -1);
    const updated = keep.sigmoid().mul(memory).add(write.sigmoid().mul(candidate.tanh()));
    return [reveal.sigmoid().mul(updated.tanh()), updated];
  }
}

class PlainGRU extends GRU {
  cell(fromInput, fromHidden, [previous]) {
    const [own, recalled] = [fromInput, fromHidden].map((gates) => gates.chunk(3, -1));
    const [reset, keep] = [0, 1].map((i) => own[i].add(recalled[i]).sigmoid());
    const candidate = own[2].add(reset.mul(recalled[2])).tanh();
    return [keep.mul(previous).add(keep.neg().add(1).mul(candidate))];
  }
}

/** Every output and gradient of a seeded layer. With `twice`, those of the gradients' squares too. */
function results(Layer, { hidden, time, batch, twice, seed = 0, ...options }) {
  manualSeed(seed);
  const layer = new Layer(5, hidden, options);
  const x = randn(options.batchFirst ? [batch, time, 5] : [time, batch, 5], { requiresGrad: true });
  const depth = layer.numLayers * (layer.bidirectional ? 2 : 1);
  const parts = (layer instanceof LSTM ? [0, 1] : [0]).map(() => randn([depth, batch, hidden], { requiresGrad: true }));
  const { output, state } = layer.forward(x, layer instanceof LSTM ? parts : parts[0]);
  const [outputs, inputs] = [[output, state].flat(), [x, ...parts, ...layer.parameters()]];
  const first = grad(outputs, inputs, { gradOutput: outputs.map((y) => randnLike(y)), createGraph: twice });
  const second = twice ? grad(first[0].square().sum(), inputs) : [];
  return [...outputs, ...first, ...second];
}

for (const [Layer, Plain] of [
  [LSTM, PlainLSTM],
  [GRU, PlainGRU],
]) {
  test(`${Layer.name} equals its cell applied step by step`, () => {
    const drawn = {
      hidden: fc.constantFrom(1, 7, 16, 64, 70, 200),
      time: between(1, 7),
      batch: fc.constantFrom(1, 2, 7, 13),
      numLayers: between(1, 2),
      ...Object.fromEntries(['bias', 'batchFirst', 'bidirectional', 'twice'].map((name) => [name, fc.boolean()])),
    };
    property(12, drawn, (settings) => {
      const expected = results(Plain, settings);
      results(Layer, settings).forEach((got, i) => assertClose(got, valuesOf(expected[i]), `result ${i}`, 1e-4));
    });
  });

  test(`${Layer.name} gives the same bits whether threads share rows or units`, () => {
    const [alone, ...shared] = [1, 16, 2].map((threads) => {
      setNumThreads(threads);
      return results(Layer, { hidden: 130, time: 5, batch: 9 }).map(valuesOf);
    });
    for (const values of shared) assert.deepEqual(values, alone);
  });
}

test('the output can be written to in place', () => {
  const layer = new GRU(3, 4);
  const { output } = layer.forward(randn([6, 2, 3]));
  const expected = grad(output.relu().sum(), layer.parameters(), { retainGraph: true });
  grad(output.relu_().sum(), layer.parameters()).forEach((got, i) => assertClose(got, valuesOf(expected[i])));
});
