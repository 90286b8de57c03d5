// Elementwise work that compile() makes the last step of a product. Eager mode is the oracle, to the bit.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { quantize } from '@weft-ml/framework/models';
import { ON_GPU } from '../helpers/compare.mjs';
import { assertLikeEager, repeat, stateOf, trainingStep } from '../helpers/compiled.mjs';

/** `[rows, depth, columns]`: written whole rows, long parts of rows, transposed, in pieces, and too little to share. */
const SIZES = [
  [70, 90, 100],
  [8, 130, 2100],
  [1500, 130, 3],
  [64, 1100, 65],
  [70, 3, 70],
];

const ENDINGS = {
  'an activation': (y) => y.gelu(),
  'an activation, with the product kept': (y) => [y.relu(), y],
  'a residual and an activation': (y, rest) => rest.mul(2).add(y).tanh(),
  'a gate and a broadcast row': (y, rest) => y.silu().mul(rest).add(rest.select(0, 0)),
  dropout: (y) => ml.dropout(y.relu(), 0.3),
  'a comparison': (y) => y.gt(0),
  'a write to the product': (y) => y.relu_(),
  'a write to an argument': (y, rest) => rest.add_(y.square()),
  'denormal results': (y) => y.to('float32').mul(1e-41),
};

describe('epilogues', { skip: ON_GPU && 'only the CPU has them' }, () => {
  for (const [name, ending] of Object.entries(ENDINGS)) {
    test(`a product ends in ${name}`, () => {
      for (const [nth, [rows, depth, columns]] of SIZES.entries()) {
        const dtype = nth === 1 ? 'bfloat16' : 'float32';
        const random = (...shape) => ml.randn(shape).to(dtype);
        const scenario = (wrap) => {
          const [weight, bias] = [random(columns, depth), random(columns)];
          const layer = wrap((x, rest) => ending(ml.linear(x, weight, bias), rest));
          return repeat(4, () => layer(random(rows, depth), random(rows, columns))).at(-1);
        };
        assertLikeEager(scenario, 0);
      }
    });
  }

  test('a result may replace an operand of its own product', () => {
    assertLikeEager((wrap) => {
      const [state, weight] = [ml.randn([100, 100]), ml.randn([100, 100])];
      const advance = wrap(() => void state.copy_(state.matmul(weight).tanh()));
      repeat(5, () => advance());
      return state;
    }, 0);
  });

  test('a quantised product has one too, whether or not its rows go in bands', () => {
    const layer = quantize(new ml.Sequential(new ml.Linear(96, 70)), 'int8');
    for (const rows of [64, 3000]) {
      const fn = (x, rest) => ml.noGrad(() => layer.forward(x).add(rest).gelu());
      const [step, x, rest] = [ml.compile(fn), ml.randn([rows, 96]), ml.randn([rows, 70])];
      for (const result of repeat(5, () => step(x, rest))) assert.ok(result.equal(fn(x, rest)));
      assert.match(ml.explain(step), /MatmulMap/);
    }
  });

  test('a training step has its activations and their gradients inside its products', () => {
    const steps = [];
    assertLikeEager((wrap) => {
      const layers = [new ml.Linear(90, 130), new ml.GELU(), new ml.Linear(130, 120), new ml.ReLU()];
      const model = new ml.Sequential(...layers, new ml.Linear(120, 70));
      const fn = trainingStep(model, new ml.AdamW(model.parameters()));
      steps.push(ml.compile(fn));
      const step = wrap(fn);
      return [repeat(6, () => step(ml.randn([80, 90]), ml.randint(0, 70, [80]))), stateOf(model)];
    }, 0);
    repeat(5, () => steps[0](ml.randn([80, 90]), ml.randint(0, 70, [80])));
    const lines = ml.explain(steps[0]).split('\n');
    const kernels = lines.filter((line) => /[gr]elu/.test(line)).map((line) => line.trim().split(/\s+/)[1]);
    assert.deepEqual(kernels, Array(4).fill('MatmulMap'));
  });
});
