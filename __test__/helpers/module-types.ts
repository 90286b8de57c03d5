// Compiled, never run: what a user of strict TypeScript must be able to write, and must not.
import * as ml from '@weft-ml/framework';
import type { Layer, Tensor } from '@weft-ml/framework';

class Pair extends ml.Module {
  blocks = new ml.ModuleList([new ml.TransformerBlock(8, 2)]);
  #head = this.register('head', new ml.Linear(8, 2));

  forward(x: Tensor, scale: number, cache?: ml.KvCache): { logits: Tensor } {
    for (const block of this.blocks) x = block.forward(x, { cache });
    return { logits: this.#head.forward(x).mul(scale) };
  }
}

const model = new Pair();
model.registerForwardHook((_, [, scale], { logits }) => ({ logits: logits.div(scale) }));
model.registerForwardPreHook((_, [x, scale]) => [x, scale + 1]);
for (const module of model.modules()) module.registerForwardHook((_, inputs, output) => console.log(inputs[0], output));

export const stack: Layer = new ml.Sequential(
  new ml.Embedding(4, 8),
  new ml.Conv2d(1, 2, 3, 1, 'same'),
  new ml.Conv2d(1, 2, [3, 1], { groups: 1 }),
  new ml.MaxPool2d(2, 2),
  new ml.Identity(),
  new ml.MultiHeadAttention(8, 2),
  new ml.Sequential([new ml.GELU({ approximate: 'tanh' }), new ml.Linear(8, 8)]),
);
// @ts-expect-error An LSTM does not return a tensor.
new ml.Sequential(new ml.LSTM(2, 2));

const optimizer = new ml.AdamW([{ params: model.parameters(), weightDecay: 0 }], { lr: 1e-3 });
export const optimizers: ml.Optimizer[] = [optimizer, new ml.SGD(model.parameters(), 0.1), new ml.Muon([])];
optimizer.paramGroups[0].beta1 = 0.8;
// @ts-expect-error Adam has no such setting.
new ml.Adam(model.parameters(), { momentum: 0.9 });

const schedulers = [new ml.LinearLR(optimizer), new ml.LambdaLR(optimizer, (step) => 1 / (step + 1))];
const scheduler = new ml.SequentialLR(optimizer, { schedulers, milestones: [5] });
export const step: number = ml.loadCheckpoint('run', { model, optimizer, scheduler, step: 0 }).step;

const matrix = ml.ones([2, 2]);
export const byKeyword: Tensor[] = [
  matrix.sum({ dim: 1, keepdim: true, dtype: 'float64' }),
  matrix.max(0, { keepdim: true }),
  matrix.clamp({ min: 0 }),
  ml.softmax(matrix, { dim: 0 }),
  ...[matrix].map(ml.relu),
];
// @ts-expect-error The key is keepdim.
matrix.sum({ keepDims: true });

const steps = ml.randn([3, 2, 8]);
const lstm = new ml.LSTM(8, 8).clone();
export const padded: Tensor = lstm.forward(steps, { lengths: [3, 1] }).output;
export const packed: ml.PackedSequence = lstm.forward(ml.packPaddedSequence(steps, [3, 1])).output;
export const weights: Tensor = new ml.MultiHeadAttention(8, 2).forward(steps, steps, { needWeights: true }).weights;
export const encoder: Layer = new ml.TransformerEncoder(new ml.TransformerEncoderLayer(8, 2, 16), 2);
export const translated: Tensor = new ml.Transformer(8, 2, { dropout: 0 }).forward(steps, steps, { tgtIsCausal: true });
export const averaged: Tensor = new ml.AveragedModel(ml.weightNorm(new ml.Linear(8, 1))).forward(steps);
export const first: Tensor = new ml.LBFGS(lstm.parameters()).step(() => steps.sum());
export const named: Tensor = new ml.ModuleDict({ head: new ml.Linear(8, 1) }).get('head').weight;

class Counts extends ml.IterableDataset<{ n: number }> {
  override length = 1;
  override *[Symbol.iterator]() {
    yield { n: 1 };
  }
}
for (const { n } of new ml.DataLoader(new Counts())) n.sum();
for (const { n } of new ml.DataLoader(() => new Counts())) n.sum();

// An override need not take on the forms that it has no use for.
export class Critic extends ml.Module {
  head = new ml.Linear(8, 1);
  forward(x: Tensor): Tensor {
    return this.head.forward(x);
  }
  override clone(): Critic {
    const copy = new Critic();
    copy.loadStateDict(this.stateDict());
    return copy;
  }
}
export const critics = new ml.Sequential(new Critic().clone(), new ml.Linear(1, 1).clone());

export class ScaledLSTM extends ml.LSTM {
  directions = 1;
  override forward(x: Tensor, state?: readonly [Tensor, Tensor]): { output: Tensor; state: [Tensor, Tensor] } {
    return super.forward(x.mul(2), state);
  }
}
export class ScaledGRU extends ml.GRU {
  override forward(x: Tensor, state?: Tensor): { output: Tensor; state: Tensor } {
    return super.forward(x.mul(2), state);
  }
}
export class ScaledAttention extends ml.MultiHeadAttention {
  override forward(x: Tensor): Tensor {
    return super.forward(x).mul(2);
  }
}
export class Doubled extends ml.Linear {
  override clone(): this {
    const copy = super.clone();
    copy.weight.detach().mul_(2);
    return copy;
  }
}
