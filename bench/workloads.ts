// What the benchmark times. peer.py builds the same models, batches and optimizer in PyTorch.

import * as ml from '@weft-ml/framework';
import { GPT2, ResNet } from '@weft-ml/framework/models';
import { mobileNet, type Network, RecurrentModel, resnet, tableModel, UNet } from './architectures.js';
import { distilbert, llamaLora } from './fine-tuning.js';
import type { Step } from './timing.js';

export type Mode = 'eager' | 'compiled';

/** A model to train, and the random batches that it gets. */
interface Problem {
  model: Network;
  makeInput: () => ml.Tensor;
  classes: number;
  labelShape: number[];
  isMixed?: boolean;
}

function training({ model, makeInput, classes, labelShape, isMixed }: Problem, mode: Mode): Step {
  const optimizer = new ml.AdamW(model.parameters(), 3e-4);
  const batches = Array.from({ length: 4 }, () => [makeInput(), ml.randint(0, classes, labelShape)] as const);
  const eager = (input: ml.Tensor, labels: ml.Tensor): ml.Tensor => {
    optimizer.zeroGrad();
    const lossOf = (): ml.Tensor => ml.crossEntropyLoss(model.forward(input), labels);
    const loss = isMixed ? ml.autocast('bfloat16', lossOf) : lossOf();
    loss.backward();
    optimizer.step();
    return loss;
  };
  const step = mode === 'compiled' ? ml.compile(eager) : eager;
  let taken = 0;
  model.train();
  return () => step(...batches[taken++ % batches.length]);
}

function classifier(model: Network, shape: number[], classes: number): Problem {
  return { model, makeInput: () => ml.randn(shape), classes, labelShape: [shape[0]] };
}

function languageModel(model: Network, shape: number[], vocabulary: number): Problem {
  return { model, makeInput: () => ml.randint(0, vocabulary, shape), classes: vocabulary, labelShape: shape };
}

function mlp(batch: number, ...widths: number[]): Problem {
  const layers = widths.slice(1).flatMap((width, i) => [new ml.ReLU(), new ml.Linear(widths[i], width)]);
  return classifier(new ml.Sequential(...layers.slice(1)), [batch, widths[0]], widths.at(-1)!);
}

function cnn(batch: number, side: number, first: number, second: number): Problem {
  const stage = (from: number, to: number) => [new ml.Conv2d(from, to, 3, 1, 1), new ml.ReLU(), new ml.MaxPool2d(2)];
  const head = [new ml.Flatten(), new ml.Linear(second * Math.floor(side / 4) ** 2, 10)];
  return classifier(
    new ml.Sequential(...stage(1, first), ...stage(first, second), ...head),
    [batch, 1, side, side],
    10,
  );
}

function gpt(batch: number, length: number, width: number, heads: number, vocabulary: number, layers = 4): Problem {
  const blocks = Array.from({ length: layers }, () => new ml.TransformerBlock(width, heads, { causal: true }));
  const head = [new ml.LayerNorm(width), new ml.Linear(width, vocabulary, { bias: false })];
  const model = new ml.Sequential(new ml.Embedding(vocabulary, width), ...blocks, ...head);
  return languageModel(model, [batch, length], vocabulary);
}

const inBfloat16 = (problem: Problem): Problem => ({ ...problem, isMixed: true });

function matmul(size: number): Step {
  const [a, b] = [ml.randn([size, size]), ml.randn([size, size])];
  return () => a.matmul(b);
}

const FAMILIES: Record<string, () => Problem> = {
  resnet: () => classifier(resnet([48, 96, 192], 100), [24, 3, 40, 40], 100),
  mobile: () => classifier(mobileNet([24, 40, 80, 112], 100), [12, 3, 112, 112], 100),
  unet: () => ({ ...classifier(new UNet(24, 2, 5), [6, 3, 64, 64], 5), labelShape: [6, 64, 64] }),
  lstm: () => languageModel(new RecurrentModel('LSTM', 120, 160, 2), [24, 80], 120),
  gru: () => languageModel(new RecurrentModel('GRU', 70, 96, 1), [12, 150], 70),
  table: () => ({ ...languageModel(tableModel(150_000, 48, 16), [384, 16], 150_000), classes: 2, labelShape: [384] }),
  'gpt-bf16': () => inBfloat16(gpt(8, 160, 320, 5, 2000, 3)),
};

const FINE_TUNING = { distilbert, 'llama-lora': llamaLora };

/** These are timed compiled as well as eager. */
export const PROBLEMS: Record<string, () => Problem | Promise<Problem>> = {
  'mlp-tiny': () => mlp(32, 16, 32, 32, 4),
  mlp: () => mlp(128, 784, 256, 128, 10),
  'mlp-odd': () => mlp(101, 633, 301, 77, 13),
  cnn: () => cnn(64, 28, 32, 64),
  'cnn-odd': () => cnn(37, 33, 21, 53),
  'gpt-tiny': () => gpt(16, 128, 128, 4, 256),
  'gpt-odd': () => gpt(11, 101, 150, 5, 333),
  ...FAMILIES,
  distilgpt2: async () => languageModel(await GPT2.fromPretrained('distilbert/distilgpt2'), [4, 128], 50257),
  resnet18: async () => classifier(await ResNet.fromPretrained('timm/resnet18.a1_in1k'), [16, 3, 224, 224], 1000),
  'gpt-small': () => inBfloat16(gpt(16, 256, 384, 6, 4096, 6)),
  gpt2: () => inBfloat16(gpt(16, 1024, 768, 12, 50304, 12)),
  'resnet18-256': () => inBfloat16(classifier(new ResNet(), [256, 3, 224, 224], 1000)),
};

export const WORKLOADS: Record<string, (mode: Mode) => Step | Promise<Step>> = {
  'add-tiny'() {
    const term = ml.randn([4]);
    return () => {
      let total = term;
      for (let n = 0; n < 1000; n++) total = total.add(term);
      return total;
    };
  },
  matmul: () => matmul(1024),
  'matmul-4096': () => matmul(4096),
  ...Object.fromEntries(
    Object.entries(PROBLEMS).map(([name, make]) => [name, async (mode: Mode) => training(await make(), mode)]),
  ),
  /** One rank's share of a job, on one thread. */
  'gpt-tiny-rank'(mode) {
    const [group, problem] = [ml.initProcessGroup(), gpt(16, 128, 128, 4, 256)];
    ml.setNumThreads(1);
    return training({ ...problem, model: new ml.DistributedDataParallel(problem.model, group) }, mode);
  },
  ...FINE_TUNING,
  async generation() {
    const [model, prompt] = [await GPT2.fromPretrained('distilbert/distilgpt2'), ml.arange(1000, 1008).unsqueeze(0)];
    return () => model.generate(prompt, { maxNewTokens: 64, eosTokenId: null });
  },
};

/** Names that stand for several workloads. */
export const GROUPS: Record<string, string[]> = {
  families: Object.keys(FAMILIES),
  'fine-tuning': Object.keys(FINE_TUNING),
};

/** What each device times when no workload is named. */
export const USUAL: Record<string, string[]> = {
  cpu: Object.keys(WORKLOADS).filter(
    (name) => !['gpt-small', 'gpt2', 'resnet18-256', 'matmul-4096', 'gpt-tiny-rank'].includes(name),
  ),
  cuda: ['mlp', 'cnn', 'gpt-small', 'gpt2', 'resnet18-256'],
  webgpu: ['matmul-4096', 'mlp', 'cnn', 'gpt-tiny'],
};
