import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { IN_FLOAT64 } from '../helpers/compare.mjs';
import { assertNear, pytorchCases, revive, snapshot, valuesOf } from '../helpers/modules.mjs';

const { Adam, AdamW, GradScaler, Parameter, SGD, tensor } = ml;

function withGrad(values, grad, options) {
  const p = new Parameter(values, options);
  p.grad = tensor(grad, options);
  return p;
}

describe('optimizers follow PyTorch, through a new optimizer loaded half way', () => {
  for (const recorded of [...pytorchCases().optimizers, ...pytorchCases('layers').optimizers]) {
    test(`${recorded.name} ${JSON.stringify(recorded.options)}`, () => {
      const { name, options, initial, grads, final } = revive(recorded);
      const params = initial.map((values) => new Parameter(values));
      const make = (settings) => new ml[name]([{ params: params[0], lr: 0.03 }, { params: params.slice(1) }], settings);
      let optimizer = make(options);
      grads.forEach((step, n) => {
        if (n === 1 || n === 4) {
          const state = optimizer.stateDict();
          optimizer = make({ lr: 9 });
          optimizer.loadStateDict(state);
        }
        params.forEach((p, i) => (p.grad = step[i]));
        optimizer.step();
      });
      // One bfloat16 rounding that falls the other way moves Muon's update by about a hundredth of the rate.
      params.forEach((p, i) => assertNear(p, final[i], name === 'Muon' ? 1e-3 : 2e-6, `parameter ${i}`));
    });
  }
});

test('settings come in order or by name, and groups inherit them', () => {
  const [a, b] = [new Parameter([1]), new Parameter([1])];
  const named = { lr: 0.1, beta1: 0.8, beta2: 0.7, eps: 1e-3, weightDecay: 0.2 };
  assert.equal(snapshot(new AdamW([a], ...Object.values(named))), snapshot(new AdamW(new Set([a]), named)));
  const optimizer = new SGD([a], 0.1, { momentum: 0.5 });
  optimizer.addParamGroup({ params: [b], lr: 0.2, name: 'head' });
  assert.deepEqual(
    optimizer.paramGroups.map(({ lr, momentum }) => [lr, momentum]),
    [
      [0.1, 0.5],
      [0.2, 0.5],
    ],
  );
  optimizer.lr = 0.25;
  b.grad = tensor([2]);
  optimizer.step();
  assert.deepEqual([a.item(), b.item(), optimizer.lr], [1, 0.5, 0.25]);
});

test('a frozen parameter has no state until it is unfrozen', () => {
  const [a, b] = [new Parameter([1]), new Parameter([1], { requiresGrad: false })];
  const optimizer = new Adam([a, b], 0.25);
  const step = () => {
    optimizer.zeroGrad();
    a.add(b).sum().backward();
    optimizer.step();
    return Object.values(optimizer.stateDict().state).map((state) => state.step.item());
  };
  assert.deepEqual(step(), [1]);
  b.setRequiresGrad(true);
  assert.deepEqual(step(), [2, 1]);
  assertNear([a.item(), b.item()], [0.5, 0.75]);
});

test('gradients accumulate until zeroGrad', () => {
  const p = new Parameter([1]);
  const optimizer = new SGD([p], 0.125);
  for (const factor of [1, 3]) p.mul(factor).sum().backward();
  optimizer.step();
  optimizer.zeroGrad();
  optimizer.step();
  assert.deepEqual([p.item(), p.grad], [0.5, null]);
});

test('16-bit parameters get float32 state, and state follows a parameter that is converted', IN_FLOAT64, () => {
  const model = new ml.Linear(2, 1, { dtype: 'bfloat16' });
  const optimizer = new Adam(model.parameters(), 0.1);
  const stepIn = (dtype) => {
    optimizer.zeroGrad();
    model
      .to(dtype)
      .forward(ml.ones([1, 2], { dtype }))
      .sum()
      .backward();
    optimizer.step();
    return optimizer.stateDict().state[0].expAvg;
  };
  assert.equal(stepIn('bfloat16').dtype, 'float32');
  const average = stepIn('float64');
  assert.equal(average.dtype, 'float64');
  assertNear(average, [0.19, 0.19]);
});

test('loading an earlier state forgets what came after it, and shares nothing', () => {
  const p = withGrad([1], [1]);
  const [optimizer, other] = [new Adam([p]), new Adam([p])];
  const fresh = optimizer.stateDict();
  optimizer.step();
  other.loadStateDict(optimizer.stateDict());
  other.step();
  assert.equal(optimizer.stateDict().state[0].step.item(), 1);
  optimizer.loadStateDict(fresh);
  assert.deepEqual(optimizer.stateDict().state, {});
});

test('a state that does not fit changes nothing', () => {
  const stepped = (Type, ...sizes) => {
    const optimizer = new Type(
      sizes.map((n) => withGrad(Array(n).fill(1), Array(n).fill(n))),
      sizes.at(-1) / 10,
    );
    optimizer.step();
    return optimizer;
  };
  const optimizer = stepped(Adam, 1, 2);
  const before = snapshot(optimizer);
  const partial = stepped(Adam, 1, 2).stateDict();
  delete partial.state[1].expAvgSq;
  const cases = [
    [stepped(Adam, 1, 3).stateDict(), /expAvg of parameter 1 needs \[2\], got \[3\]/],
    [stepped(Adam, 1).stateDict(), /needs groups of \[2\] parameters, got \[1\]/],
    [stepped(AdamW, 1, 2).stateDict(), /type must be 'Adam'.*AdamW/],
    [partial, /expAvgSq of parameter 1 must be a tensor/],
    [null, /plain object/],
  ];
  for (const [state, message] of cases) assert.throws(() => optimizer.loadStateDict(state), message);
  assert.equal(snapshot(optimizer), before);
});

test('bad settings are refused where they are written', () => {
  const p = new Parameter([1]);
  const cases = [
    [() => new SGD([p], -1), /SGD: lr must be a number of 0 or more, got -1/],
    [() => new SGD([p], { nesterov: true }), /nesterov needs momentum/],
    [() => new Adam([p], 0.1, 1), /beta1 must be/],
    [() => new Adam([p], { weight_decay: 1 }), /weightDecay/],
    [() => new Adam([]), /got no parameters/],
    [() => new Adam(new ml.Sequential(new ml.ReLU())), /model.parameters\(\)/],
    [() => new Adam([p, undefined]), /each parameter must be a tensor/],
    [() => new Adam([ml.arange(2)]), /floating-point, got int64/],
    [() => new Adam([{ params: [p] }, { params: [p] }]), /in two groups/],
    [() => new ml.Muon([p]), /matrices only/],
    [() => (new Adam([p]).lr = NaN), /lr must be/],
    [() => (new Adam([p]).paramGroups[0].beta2 = 2), /beta2 must be/],
    [() => (new Adam([p]).paramGroups[0].learningRate = 2), /learningRate/],
    [() => ml.clipGradNorm([p], -1), /maxNorm must be/],
    [() => new GradScaler({ growthFactor: 1 }), /growthFactor must be/],
  ];
  for (const [action, message] of cases) assert.throws(action, message);
});

test('clipping scales by the joint norm, counting each parameter once', () => {
  const [a, b, unused] = [withGrad([0], [3]), withGrad([0, 0], [0, -4]), new Parameter([0])];
  assert.equal(ml.clipGradNorm([a, b, unused], Infinity).item(), 5);
  assert.equal(ml.clipGradNorm([a, b], 10, 1).item(), 7);
  assert.equal(ml.clipGradNorm([a, b], 10, { normType: Infinity }).item(), 4);
  assert.equal(ml.clipGradNorm([a, b, a], 1).item(), 5);
  assertNear(ml.cat([a.grad, b.grad]), [0.6, 0, -0.8]);
  ml.clipGradValue([a, b, unused], 0.7);
  assertNear(ml.cat([a.grad, b.grad]), [0.6, 0, -0.7]);
  assert.equal(ml.clipGradNorm(unused, 1).item(), 0);
  assert.throws(() => ml.clipGradNorm([a, withGrad([0], [NaN])], 1, { errorIfNonfinite: true }), /finite/);
  assertNear(a.grad, [0.6]);
});

test('GradScaler skips a step that overflowed, backs off, and grows again', () => {
  const p = new Parameter([0, 0]);
  const optimizer = new SGD([p], 1);
  let scaler = new GradScaler({ initScale: 8, growthInterval: 2 });
  const history = [1, 3e38, NaN, 1, 1, 1].map((slope) => {
    optimizer.zeroGrad();
    scaler.scale(p.mul(tensor([slope, 1])).sum()).backward();
    const stepped = scaler.step(optimizer);
    scaler.update();
    const state = scaler.stateDict();
    (scaler = new GradScaler()).loadStateDict(state);
    return `${stepped} ${scaler.getScale()}`;
  });
  assert.deepEqual(history, ['true 8', 'false 4', 'false 2', 'true 2', 'true 4', 'true 4']);
  assert.deepEqual(valuesOf(p), [-4, -4]);
});

test('GradScaler keeps a float16 gradient that would round to zero', () => {
  const slopeWith = (scaler) => {
    const model = new ml.Linear(1, 1, { bias: false });
    const output = ml.autocast('float16', () => model.forward(ml.ones([1, 1])));
    scaler
      .scale(
        output
          .to('float32')
          .mul(2 ** -28)
          .sum(),
      )
      .backward();
    scaler.unscale_(new SGD(model.parameters()));
    return model.weight.grad.item();
  };
  assert.deepEqual([new GradScaler({ enabled: false }), new GradScaler()].map(slopeWith), [0, 2 ** -28]);
});

test('GradScaler unscales once an iteration, and does nothing when disabled', () => {
  const p = withGrad([0], [8]);
  const [optimizer, scaler] = [new SGD([p], 1), new GradScaler({ initScale: 4 })];
  assert.throws(() => scaler.update(), /no optimizer has stepped/);
  scaler.unscale_(optimizer);
  assert.throws(() => scaler.unscale_(optimizer), /already unscaled/);
  scaler.step(optimizer);
  assert.throws(() => scaler.step(optimizer), /already stepped/);
  assert.equal(p.item(), -2);
  const disabled = new GradScaler({ enabled: false });
  assert.equal(disabled.scale(p), p);
  disabled.step(optimizer);
  disabled.update();
  assert.equal(p.item(), -4);
});
