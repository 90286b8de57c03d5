// One rank of a job with a sharded optimizer. Like rank.mjs, it writes its findings to a folder.
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as ml from '@weft-ml/framework';

const [scenario, folder] = process.argv.slice(2);
const group = ml.initProcessGroup({ timeoutSeconds: 60 });
const STEPS = 14;

/** A user's rule, whose state is nested and holds more than tensors. */
class Lion extends ml.Optimizer {
  constructor(params) {
    super(params, { lr: 0.01 });
  }

  update(settings, state) {
    for (const param of state.params) {
      const own = state.get(param);
      own.moments ??= { kind: 'mean', values: [ml.zerosLike(param)] };
      const [mean] = own.moments.values;
      param.sub_(
        mean
          .lerp_(param.grad, 0.1)
          .sign()
          .mul(this.scalar(() => settings.lr, param)),
      );
    }
  }
}

const OPTIMIZERS = {
  AdamW: (params) =>
    new ml.AdamW([{ params: params.slice(0, 3), lr: 0.02 }, { params: params.slice(3) }], { lr: 0.01 }),
  SGD: (params) => new ml.SGD(params, { lr: 0.05, momentum: 0.9 }),
  Adafactor: (params) => new ml.Adafactor(params),
  Muon: (params) => new ml.Muon(params.filter((param) => param.dims === 2)),
  Lion: (params) => new Lion(params),
};

function setUp(name, { shards, compiles, scales = false }) {
  ml.manualSeed(0);
  const layers = [0, 1, 2, 3, 4, 5].flatMap(() => [new ml.Linear(16, 16), new ml.Tanh()]);
  const model = new ml.DistributedDataParallel(new ml.Sequential(...layers, new ml.Linear(16, 16).freeze()), group);
  const optimizer = OPTIMIZERS[name](model.parameters());
  if (shards) ml.shardOptimizer(optimizer, group);
  const [scheduler, scaler] = [new ml.ExponentialLR(optimizer, { gamma: 0.9 }), new ml.GradScaler({ enabled: scales })];
  const learn = (x) => {
    model.zeroGrad();
    scaler.scale(model.forward(x).sub(x).square().mean()).backward();
    scaler.step(optimizer);
    scaler.update();
  };
  const [step, batches] = [compiles ? ml.compile(learn) : learn, ml.randn([STEPS, 12, 16])];
  // A step that the scaler must skip.
  if (scales) batches.select(0, 9).fill_(NaN);
  const train = (from, to) => {
    for (let n = from; n < to; n++) {
      step(batches.select(0, n).chunk(group.size)[group.rank].clone());
      scheduler.step();
    }
  };
  return { parts: { model, optimizer, scheduler }, train };
}

const weightsOf = ({ model }) => [...ml.cat(model.parameters().map((param) => param.flatten())).toFloat32()];
const stateSize = ({ optimizer }) => [...optimizer.state.keys()].reduce((sum, param) => sum + param.size, 0);

function save(name, parts) {
  const path = join(folder, `${name}.safetensors`);
  parts.optimizer.consolidateStateDict();
  if (group.rank === 0) ml.saveCheckpoint(path, parts);
  group.barrier();
  return createHash('sha256').update(readFileSync(path)).digest('hex');
}

function messageOf(attempt) {
  try {
    attempt();
  } catch (error) {
    return error.message;
  }
}

function outcomeOf(name, options) {
  const { parts, train } = setUp(name, options);
  train(0, STEPS / 2);
  const checkpoint = save(options.shards && !options.compiles ? name : 'other', parts);
  train(STEPS / 2, STEPS / 2 + 1);
  const refusal = messageOf(() => parts.optimizer.stateDict());
  train(STEPS / 2 + 1, STEPS);
  return { weights: weightsOf(parts), checkpoint, stateSize: stateSize(parts), refusal };
}

const eachOptimizer = (find) => Object.fromEntries(Object.keys(OPTIMIZERS).map((name) => [name, find(name)]));

const scenarios = {
  train: () => ({
    eager: eachOptimizer((name) => [false, true].map((shards) => outcomeOf(name, { shards }))),
    compiled: eachOptimizer((name) => [false, true].map((shards) => outcomeOf(name, { shards, compiles: true }))),
    scaled: { AdamW: [false, true].map((shards) => outcomeOf('AdamW', { shards, compiles: true, scales: true })) },
    ownStep: messageOf(() => ml.shardOptimizer(new ml.LBFGS([ml.ones([1], { requiresGrad: true })]))),
  }),
  resume: () =>
    eachOptimizer((name) => {
      const { parts, train } = setUp(name, { shards: true });
      ml.loadCheckpoint(join(folder, `${name}.safetensors`), parts);
      train(STEPS / 2, STEPS);
      return { weights: weightsOf(parts), stateSize: stateSize(parts) };
    }),
};

writeFileSync(join(folder, `${scenario}-${group.rank}.json`), JSON.stringify(scenarios[scenario]()));
