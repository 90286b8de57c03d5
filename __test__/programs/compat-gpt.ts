// A GPT trainer and sampler in the style of @mni-ml/framework 0.3, with only the import changed.
import {
  Adam,
  biasGelu,
  crossEntropyLoss,
  dropout,
  Embedding,
  flashAttention,
  GradScaler,
  KvCache,
  layerNorm,
  Linear,
  Module,
  native,
  Parameter,
  residualLayerNorm,
  softmax,
  Tensor,
} from '@weft-ml/framework/compat';

const TEXT = 'the quick brown fox jumps over the lazy dog. '.repeat(4);
const LETTERS = [...new Set(TEXT)];
const [WIDTH, HEADS, CONTEXT, BATCH, STEPS] = [32, 2, 24, 8, 150];
const HEAD = WIDTH / HEADS;
const encode = (text: string): number[] => [...text].map((letter) => LETTERS.indexOf(letter));

class Norm extends Module {
  gamma = new Parameter(Tensor.ones([WIDTH]));
  beta = new Parameter(Tensor.zeros([WIDTH]));
}

class Block extends Module {
  before = new Norm();
  after = new Norm();
  query = new Linear(WIDTH, WIDTH);
  key = new Linear(WIDTH, WIDTH);
  value = new Linear(WIDTH, WIDTH);
  mix = new Linear(WIDTH, WIDTH);
  up = new Linear(WIDTH, 2 * WIDTH);
  down = new Linear(2 * WIDTH, WIDTH);

  forward(x: Tensor, cache?: KvCache): Tensor {
    const [batch, time] = x.shape;
    const normed = layerNorm(x, this.before.gamma.value, this.before.beta.value, 1e-5);
    const [q, k, v] = [this.query, this.key, this.value].map((layer) =>
      layer.forward(normed).view(batch, time, HEADS, HEAD).permute(0, 2, 1, 3).contiguous(),
    );
    const heads = cache ? cache.decodeStep(q, k, v, HEAD ** -0.5) : flashAttention(q, k, v, HEAD ** -0.5);
    const attended = this.mix.forward(heads.permute(0, 2, 1, 3).contiguous().view(batch, time, WIDTH));
    const inner = residualLayerNorm(x, attended, this.after.gamma.value, this.after.beta.value, 1e-5);
    const hidden = biasGelu(inner.matmul(this.up.weight.value), this.up.bias.value);
    return x.add(attended).add(dropout(this.down.forward(hidden), 0.05, !this.training));
  }
}

class Gpt extends Module {
  tokens = new Embedding(LETTERS.length, WIDTH);
  places = new Embedding(CONTEXT, WIDTH);
  blocks = [new Block(), new Block()];
  last = new Norm();

  forward(ids: number[][], caches?: KvCache[]): Tensor {
    const start = caches?.[0].length() ?? 0;
    let x = this.tokens.forward(ids).add(this.places.forward([ids[0].map((_, place) => start + place)]));
    for (const [index, block] of this.blocks.entries()) x = block.forward(x, caches?.[index]);
    return layerNorm(x, this.last.gamma.value, this.last.beta.value).matmul(this.tokens.weight.value.permute(1, 0));
  }
}

function train(model: Gpt): number[] {
  const [data, optimizer] = [encode(TEXT), new Adam(model.parameters(), { lr: 1e-2, weightDecay: 0.1 })];
  const scaler = new GradScaler({ initScale: 1024 });
  return Array.from({ length: STEPS }, (_, step) => {
    const starts = Array.from({ length: BATCH }, (_, row) => ((step * BATCH + row) * 7) % 45);
    const [inputs, targets] = [0, 1].map((shift) => starts.map((at) => data.slice(at + shift, at + shift + CONTEXT)));
    optimizer.lr = 1e-2 * (1 - step / STEPS);
    optimizer.zeroGrad();
    const loss = crossEntropyLoss(model.forward(inputs), targets);
    scaler.scaleLoss(loss).backward();
    scaler.unscaleAndStep(optimizer, 1);
    const ids = model.parameters().map((parameter) => parameter.value._id);
    native.gcTensors([...ids, ...ids.flatMap((id) => native.getGrad(id) ?? [])]);
    return loss.item();
  });
}

function sample(model: Gpt, prompt: string, caches?: KvCache[]): string {
  const ids = encode(prompt);
  native.noGradStart();
  for (let seen = 1; seen < CONTEXT; seen++) {
    const logits = model.forward([ids.slice(caches ? seen - 1 : 0, seen)], caches);
    const chances = softmax(logits, 2).data.storage.slice(-LETTERS.length);
    ids[seen] ??= chances.indexOf(Math.max(...chances));
  }
  native.noGradEnd();
  return ids.map((id) => LETTERS[id]).join('');
}

const trained = new Gpt();
const losses = train(trained);
const saved = trained
  .namedParameters()
  .map(([name, { value }]) => ({ name, shape: value.shape, data: [...value.data.storage] }));

const restored = new Gpt();
for (const [name, parameter] of restored.namedParameters()) {
  const { data, shape } = saved.find((entry) => entry.name === name)!;
  parameter.update(Tensor.fromFloat32(new Float32Array(data), shape));
}
restored.eval();
const hasCache = typeof native.kvCacheCreate === 'function' && typeof native.flashAttention === 'function';
const caches = hasCache ? restored.blocks.map(() => new KvCache(1, HEADS, HEAD, CONTEXT)) : undefined;
console.log(
  JSON.stringify({ losses, plain: sample(restored, 'the q'), cached: caches && sample(restored, 'the q', caches) }),
);
