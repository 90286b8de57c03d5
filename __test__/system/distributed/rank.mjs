// One rank of a job. It runs the scenario that its first argument names, and writes its findings to a folder.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as ml from '@weft-ml/framework';

const [scenario, folder] = process.argv.slice(2);
const group = ml.initProcessGroup({ timeoutSeconds: scenario === 'stuck' ? 3 : 60 });
const { rank, size } = group;
const checkpoint = join(folder, 'checkpoint.safetensors');

/** It has a tied weight, one that nobody uses, a frozen one, one that only some ranks use, and two buckets. */
class Net extends ml.Module {
  input = new ml.Linear(5, 600);
  hidden = new ml.Linear(600, 600);
  head = new ml.Linear(600, 5);
  unused = new ml.Linear(2, 2);
  rare = new ml.Parameter(ml.randn([5]));
  tied = this.input.weight;
  frozen = new ml.Linear(5, 5).freeze();
  offset = ml.buffer(ml.randn([5]));

  forward(x, rareShare) {
    const features = this.hidden.forward(this.input.forward(x).tanh()).tanh();
    const y = this.head.forward(features).add(features.matmul(this.tied)).add(this.frozen.forward(x)).add(this.offset);
    const loss = y.square().mean();
    return rareShare > 0 ? loss.add(this.rare.square().sum().mul(rareShare)) : loss;
  }
}

const flat = (model) => ml.cat(Object.values(model.stateDict()).map((x) => x.flatten()));
const sample = (model) =>
  [...flat(model).toFloat32()].filter((_, i, all) => i % 101 === 0 || i < 5 || i > all.length - 100);

function setUp() {
  ml.manualSeed(0);
  const data = new ml.TensorDataset(ml.randn([96, 5]));
  ml.manualSeed(1 + rank);
  const model = new ml.DistributedDataParallel(new Net(), group);
  const optimizer = new ml.SGD(model.parameters(), { lr: 0.002, momentum: 0.9, weightDecay: 0.5 });
  const loader = new ml.DataLoader(data, { batchSize: 12 / size, sampler: new ml.DistributedSampler(data, group) });
  const learn = (x) => model.forward(x, rank === size - 1 ? size : 0).backward();
  return { parts: { model, optimizer, loader }, learn };
}

function trainWith(makeStep, { resumes = false, stopAfter = Infinity } = {}) {
  const { parts, learn } = setUp();
  const { model, optimizer, loader } = parts;
  const step = makeStep(parts, learn, () => [
    ml.clipGradNorm(model.parameters(), 5),
    optimizer.step(),
    optimizer.zeroGrad(),
  ]);
  if (resumes) ml.loadCheckpoint(checkpoint, parts);
  while (loader.epoch < 2) {
    for (const [x] of loader) {
      step(x);
      if (--stopAfter === 0) return rank === 0 ? ml.saveCheckpoint(checkpoint, parts) : undefined;
    }
  }
  const isSame = group.allGather(flat(model)).every((weights) => weights.eq(flat(model)).all().item());
  return { isSame, weights: sample(model) };
}

const plain = (_, learn, update) => (x) => void [learn(x), update()];

function accumulating({ model }, learn, update) {
  return (x) => {
    const [first, second] = x.chunk(2);
    model.noSync(() => learn(first));
    learn(second);
    update();
  };
}

const messageOf = (attempt) => {
  try {
    attempt();
  } catch (error) {
    return error.message;
  }
};

function failMidway(fail) {
  const { parts, learn } = setUp();
  for (let step = 0; ; step++) {
    learn(ml.randn([4, 5]));
    parts.optimizer.step();
    if (rank === 0) ml.saveCheckpoint(checkpoint, { ...parts, step });
    if (rank === 1 && step === 3) fail();
  }
}

const scenarios = {
  train: () => ({
    plain: trainWith(plain),
    compiled: trainWith((...parts) => ml.compile(plain(...parts))),
    accumulated: trainWith(accumulating),
    accumulatedInside: trainWith((...parts) => ml.compile(accumulating(...parts))),
    accumulatedOutside: trainWith((parts, learn, update) => accumulating(parts, ml.compile(learn), update)),
    libraries: [...new Set(readFileSync('/proc/self/maps', 'utf8').match(/\blibmpi(ch)?\.so\.\d+/g))],
    stopped: trainWith(plain, { stopAfter: 3 }),
    collectives: scenarios.collectives(),
  }),
  resume: () => trainWith(plain, { resumes: true }),
  collectives: () => ({
    place: [rank, size, group.localRank],
    reduced: ['sum', 'mean', 'product', 'max', 'min'].map((op) => group.allReduce(ml.tensor([rank + 1]), op).item()),
    signed: ['min', 'max'].map((op) => group.allReduce(ml.tensor([rank - 1], { dtype: 'int64' }), op).item()),
    dtypes: ['int32', 'int64', 'uint8', 'bfloat16'].map((dtype) => group.allReduce(ml.ones([3], { dtype })).get(2)),
    view: (() => {
      const table = ml.zeros([2, 2]).add(rank);
      group.broadcast(table.select(1, 1), size - 1);
      return table.toArray();
    })(),
    gathered: group.allGather(ml.tensor([rank === 0, true, false])).map((x) => x.toArray()),
    barrier: group.barrier() ?? 'passed',
    otherModel: messageOf(
      () => new ml.DistributedDataParallel(new ml.Sequential(new ml.Linear(2, rank === 1 ? 4 : 3)), group),
    ),
    otherShape: size > 1 ? messageOf(() => group.allReduce(ml.ones([1 + rank], { device: 'cpu' }))) : undefined,
  }),
  killed: () => failMidway(() => process.kill(process.pid, 'SIGKILL')),
  throws: () => failMidway(() => ml.ones([2]).add(ml.ones([3]))),
  leaves: () => failMidway(() => process.exit(0)),
  stuck: () => failMidway(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)),
  meet: () => ({
    place: [rank, size, group.localRank],
    barrier: group.barrier() ?? 'passed',
    tensor: messageOf(() => group.allReduce(ml.ones([1]))),
  }),
  abandoned: () => (rank === 1 ? process.exit(0) : messageOf(() => group.barrier())),
};

writeFileSync(join(folder, `${scenario}-${rank}.json`), JSON.stringify(scenarios[scenario]()));
