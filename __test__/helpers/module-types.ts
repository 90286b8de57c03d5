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
