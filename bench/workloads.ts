// What the benchmark times. peer.py builds the same models, batches and optimizer in PyTorch.

import * as ml from '@weft-ml/framework';
import { GPT2, ResNet } from '@weft-ml/framework/models';

/** One unit of work. The benchmark reads the tensor that it returns. */
export type Step = () => ml.Tensor;
type Classifier = ml.Module & { forward(input: ml.Tensor): ml.Tensor };

function training(model: Classifier, makeInput: () => ml.Tensor, classes: number, labelShape: number[]): Step {
  const optimizer = new ml.AdamW(model.parameters(), 3e-4);
  const batches = Array.from({ length: 4 }, () => [makeInput(), ml.randint(0, classes, labelShape)] as const);
  const eager = (input: ml.Tensor, labels: ml.Tensor): ml.Tensor => {
    optimizer.zeroGrad();
    const loss = ml.crossEntropyLoss(model.forward(input), labels);
    loss.backward();
    optimizer.step();
    return loss;
  };
  const step = process.env.BENCH_COMPILED ? ml.compile(eager) : eager;
  let taken = 0;
  model.train();
  return () => step(...batches[taken++ % batches.length]);
}

function mlp(batch: number, ...widths: number[]): Step {
  const layers = widths.slice(1).flatMap((width, i) => [new ml.ReLU(), new ml.Linear(widths[i], width)]);
  return training(new ml.Sequential(...layers.slice(1)), () => ml.randn([batch, widths[0]]), widths.at(-1)!, [batch]);
}

function languageModel(model: Classifier, vocabulary: number, shape: number[]): Step {
  return training(model, () => ml.randint(0, vocabulary, shape), vocabulary, shape);
}

export const WORKLOADS: Record<string, () => Step | Promise<Step>> = {
  'add-tiny'() {
    const term = ml.randn([4]);
    return () => {
      let total = term;
      for (let n = 0; n < 1000; n++) total = total.add(term);
      return total;
    };
  },
  matmul() {
    const [a, b] = [ml.randn([1024, 1024]), ml.randn([1024, 1024])];
    return () => a.matmul(b);
  },
  'mlp-tiny': () => mlp(32, 16, 32, 32, 4),
  mlp: () => mlp(128, 784, 256, 128, 10),
  cnn() {
    const stage = (from: number, to: number) => [new ml.Conv2d(from, to, 3, 1, 1), new ml.ReLU(), new ml.MaxPool2d(2)];
    const model = new ml.Sequential(...stage(1, 32), ...stage(32, 64), new ml.Flatten(), new ml.Linear(64 * 7 * 7, 10));
    return training(model, () => ml.randn([64, 1, 28, 28]), 10, [64]);
  },
  'gpt-tiny'() {
    const blocks = Array.from({ length: 4 }, () => new ml.TransformerBlock(128, 4, { causal: true }));
    const model = new ml.Sequential(
      new ml.Embedding(256, 128),
      ...blocks,
      new ml.LayerNorm(128),
      new ml.Linear(128, 256),
    );
    return languageModel(model, 256, [16, 128]);
  },
  distilgpt2: async () => languageModel(await GPT2.fromPretrained('distilbert/distilgpt2'), 50257, [4, 128]),
  async generation() {
    const [model, prompt] = [await GPT2.fromPretrained('distilbert/distilgpt2'), ml.arange(1000, 1008).unsqueeze(0)];
    return () => model.generate(prompt, { maxNewTokens: 64, eosTokenId: null });
  },
  async resnet18() {
    const model = await ResNet.fromPretrained('timm/resnet18.a1_in1k');
    return training(model, () => ml.randn([16, 3, 224, 224]), 1000, [16]);
  },
};
