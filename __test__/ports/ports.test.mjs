// The programs of scripts/fixtures/ports.py, line for line. Each gives PyTorch's loss and gradients from its weights.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import * as ml from '@weft-ml/framework';
import { assertNear, pytorchCases, revive } from '../helpers/modules.mjs';

const { cat, crossEntropyLoss, exp, Flatten, Linear, ModuleDict, Sequential, transforms, zeros } = ml;
const recorded = pytorchCases('ports');

function port(name, model, computeLoss) {
  test(name, () => {
    const { state, inputs, loss, grads } = revive(recorded[name]);
    model.loadStateDict(state);
    ml.manualSeed(0);
    const found = computeLoss(model, inputs);
    model.zeroGrad();
    found.backward();
    assertNear(found, loss, 2e-5, 'the loss');
    const parameters = Object.fromEntries(model.namedParameters());
    assert.deepEqual(Object.keys(parameters), Object.keys(grads));
    for (const [key, expected] of Object.entries(grads)) assertNear(parameters[key].grad, expected, 5e-5, key);
  });
}

port(
  'vae',
  new ModuleDict({
    encoder: new Sequential(new ml.Conv2d(1, 2, 3, 2, 1), new ml.SELU(), new Flatten(), new Linear(8, 6)),
    decoder: new Sequential(new Linear(3, 8), new ml.Unflatten(1, [2, 2, 2]), new ml.ConvTranspose2d(2, 1, 2, 2)),
  }),
  (model, { images }) => {
    const [mean, logVariance] = model.get('encoder').forward(images).chunk(2, 1);
    const posterior = new ml.Normal(mean, exp(logVariance.div(2)));
    const logits = model.get('decoder').forward(posterior.rsample());
    const likelihood = new ml.Independent(new ml.Bernoulli({ logits }), 3).logProb(images);
    return ml.klDivergence(posterior, new ml.Normal(0, 1)).sum(1).sub(likelihood).mean();
  },
);

class Denoiser extends ml.Module {
  down = new Sequential(
    new ml.PixelUnshuffle(2),
    new ml.Conv2d(4, 4, 3, { padding: 1 }),
    new ml.GroupNorm(2, 4),
    new ml.Mish(),
  );
  time = new Linear(4, 4);
  attention = new ml.MultiHeadAttention(4, 2, { kdim: 3, vdim: 3 });
  up = new Sequential(new ml.Conv2d(4, 4, 1), new ml.PixelShuffle(2));

  forward(x, t, prompt) {
    const angles = ml.outer(t.float(), exp(ml.arange(2).neg()));
    const when = this.time.forward(cat([angles.sin(), angles.cos()], 1));
    const h = this.down.forward(x).add(when.view(-1, 4, 1, 1));
    return this.up.forward(h.add(this.attention.forward(h.flatten(2).mT, prompt).mT.reshapeAs(h)));
  }
}

port('diffusion', new Denoiser(), (model, { images, prompt, t }) => {
  const kept = ml
    .cumprod(ml.linspace(1e-3, 0.05, 50).neg().add(1), 0)
    .index(t)
    .view(-1, 1, 1, 1);
  const noise = ml.randnLike(images);
  const noisy = kept.sqrt().mul(images).addcmul(kept.neg().add(1).sqrt(), noise);
  return ml.mseLoss(model.forward(noisy, t, prompt), noise);
});

port(
  'recogniser',
  new ModuleDict({ lstm: new ml.LSTM(3, 4, { bidirectional: true }), head: new Linear(8, 5) }),
  (model, { clips, texts }) => {
    const lengthsOf = (sequences) => sequences.map((sequence) => sequence.shape[0]);
    const packed = ml.packPaddedSequence(ml.padSequence(clips), lengthsOf(clips), { enforceSorted: false });
    const { output, lengths } = ml.padPackedSequence(model.get('lstm').forward(packed).output);
    const logProbs = model.get('head').forward(output).logSoftmax(2);
    return new ml.CTCLoss().forward(logProbs, cat(texts), lengths, lengthsOf(texts));
  },
);

class GraphAttention extends ml.Module {
  project = new Linear(3, 4);
  score = new Linear(8, 1, { bias: false });
  head = new Linear(4, 2);

  forward(x, edges) {
    const [[source, target], h] = [edges.unbind(), this.project.forward(x)];
    const scores = this.score
      .forward(cat([h.index(source), h.index(target)], 1))
      .leakyRelu(0.2)
      .squeeze(1);
    const highest = zeros([5]).scatterReduce(0, target, scores, 'amax', { includeSelf: false });
    const odds = exp(scores.sub(highest.index(target)));
    const weights = odds.div(zeros([5]).indexAdd_(0, target, odds).index(target));
    const gathered = ml.zerosLike(h).indexAdd_(0, target, h.index(source).mul(weights.unsqueeze(1)));
    return this.head.forward(gathered.div(source.bincount().sqrt().unsqueeze(1)).elu());
  }
}

port('graph', new GraphAttention(), (model, { x, edges, labels, isTraining }) =>
  crossEntropyLoss(model.forward(x, edges).index(isTraining), labels.index(isTraining)),
);

port('pinn', new Sequential(new Linear(2, 6), new ml.Tanh(), new Linear(6, 1)), (model) => {
  const grid = ml.meshgrid([ml.linspace(0, 1, 4), ml.linspace(0, 1, 3)], { indexing: 'ij' });
  const points = ml.stack(grid, -1).reshape(-1, 2).setRequiresGrad();
  const residual = () => {
    const u = model.forward(points).index(null, 0);
    const [du] = ml.grad(u.sum(), points, { createGraph: true });
    const [ddu] = ml.grad(du.index(null, 0).sum(), points, { createGraph: true });
    const start = points.index(null, 1).eq(0);
    const heat = du.index(null, 1).sub(ddu.index(null, 0).mul(0.1));
    return heat
      .square()
      .mean()
      .add(ml.mseLoss(u.index(start), ml.sin(points.index(start, 0).mul(3))));
  };
  new ml.LBFGS(model.parameters(), { maxIter: 4, lineSearchFn: 'strong_wolfe' }).step(() => {
    model.zeroGrad();
    const loss = residual();
    loss.backward();
    return loss;
  });
  return residual();
});

port(
  'gaussian_process',
  new ml.ParameterDict({ lengths: zeros([2]), noise: zeros([]), signal: zeros([]) }),
  (model, { x, y, unseen }) => {
    const [lengths, noise, signal] = model.values();
    const kernel = (a, b) => exp(signal.sub(ml.cdist(a.div(lengths.exp()), b.div(lengths.exp())).square().div(2)));
    const covariance = kernel(x, x).add(ml.eye(7).mul(noise.softplus()));
    const predicted = kernel(unseen, x).matmul(ml.linalg.choleskySolve(y.unsqueeze(1), ml.linalg.cholesky(covariance)));
    return predicted
      .square()
      .mean()
      .sub(new ml.MultivariateNormal(zeros([7]), covariance).logProb(y));
  },
);

port(
  'audio',
  new Sequential(
    new ml.InstanceNorm1d(4),
    ml.parametrizations.weightNorm(new ml.Conv1d(4, 3, 3)),
    new ml.PReLU(),
    new ml.AdaptiveAvgPool1d(1),
    new Flatten(),
    new Linear(3, 3),
  ),
  (model, { waves, labels }) => {
    const power = ml
      .stft(waves, 32, { hopLength: 8, window: ml.hannWindow(32) })
      .square()
      .sum(-1);
    return crossEntropyLoss(model.forward(ml.log(ml.melFilters(17, 4, 8000).T.matmul(power).add(1e-6))), labels);
  },
);

class Translator extends ml.Module {
  words = new ml.Embedding(7, 4, { paddingIdx: 0 });
  places = new ml.Embedding(5, 4);
  core = new ml.Transformer(4, 2, 1, 2, 6, { dropout: 0, batchFirst: true });
  head = new Linear(4, 7);

  forward(source, target) {
    const embed = (ids) => this.words.forward(ids).add(this.places.forward(ml.arange(ids.shape[1])));
    const masks = { srcKeyPaddingMask: source.eq(0), memoryKeyPaddingMask: source.eq(0) };
    const tgtMask = ml.Transformer.generateSquareSubsequentMask(target.shape[1]);
    return this.head.forward(this.core.forward(embed(source), embed(target), { tgtMask, ...masks }));
  }
}

port('seq2seq', new Translator(), (model, { sources, targets }) => {
  const [source, target] = [sources, targets].map((batch) => ml.padSequence(batch, { batchFirst: true }));
  const logits = model.forward(source, target.index(null, [0, -1]));
  return crossEntropyLoss(logits, target.index(null, [1, null]), { ignoreIndex: 0, labelSmoothing: 0.1 });
});

class AdaBelief extends ml.Optimizer {
  constructor(params, lr) {
    super(params, { lr, beta: 0.8 });
  }

  update(group, states) {
    for (const p of states.params) {
      const state = states.get(p);
      const [mean, spread] = ['mean', 'spread'].map((key) => (state[key] ??= ml.zerosLike(p)));
      const surprise = p.grad.sub(mean.lerp_(p.grad, 1 - group.beta));
      spread.mul_(0.99).addcmul_(surprise, surprise, { value: 0.01 });
      p.addcdiv_(mean, spread.sqrt().add_(1e-3), { value: -group.lr });
    }
  }
}

port('custom_optimizer', new Sequential(new Linear(3, 4), new ml.Hardswish(), new Linear(4, 1)), (model, { x, y }) => {
  const optimizer = new AdaBelief(model.parameters(), 0.01);
  const schedule = new ml.ExponentialLR(optimizer, { gamma: 0.8 });
  for (let step = 0; step < 4; step++) {
    optimizer.zeroGrad();
    ml.huberLoss(model.forward(x), y).backward();
    optimizer.step();
    schedule.step();
  }
  return ml.huberLoss(model.forward(x), y);
});

port(
  'augmented',
  new Sequential(
    new ml.Conv2d(3, 2, 3, { bias: false }),
    new ml.BatchNorm2d(2),
    new ml.ReLU6(),
    new ml.AdaptiveMaxPool2d(2),
    new Flatten(),
    new Linear(8, 3),
  ),
  (model, { images, labels }) => {
    const augment = transforms.compose(
      transforms.colorJitter({ hue: [0.1, 0.1] }),
      transforms.randomRotation([15, 15], { interpolation: 'bilinear' }),
      transforms.gaussianBlur(3, 0.8),
      transforms.normalize(0.5, 0.25),
    );
    const dataset = { length: 3, get: (i, random) => [augment(images.index(i), random), labels.index(i)] };
    const [batch] = new ml.DataLoader(dataset, { batchSize: 3 });
    const [mixed, targets] = transforms.mixUp({ alpha: 2, numClasses: 3 })(...batch);
    return crossEntropyLoss(model.forward(mixed), targets);
  },
);
