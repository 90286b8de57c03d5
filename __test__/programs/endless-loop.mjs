// Runs a loop that never yields and frees nothing, and prints its resident memory.
import * as ml from '@weft-ml/framework';

const loops = {
  training() {
    const model = new ml.Sequential(new ml.Linear(16, 32), new ml.ReLU(), new ml.Linear(32, 4));
    const optimizer = new ml.Adam(model.parameters(), 1e-3);
    const [x, y] = [ml.randn([32, 16]), ml.randint(0, 4, [32])];
    const step = () => {
      optimizer.zeroGrad();
      const loss = ml.crossEntropyLoss(model.forward(x), y);
      loss.backward();
      optimizer.step();
      return loss;
    };
    return [100_000, step];
  },
  large: () => [
    200,
    () =>
      ml
        .ones([4 << 20])
        .add(1)
        .sum(),
  ],
  // Each lives long enough to reach V8's old generation.
  'long-lived'() {
    const recent = [];
    return [3000, (n) => (recent[n % 40] = ml.ones([1 << 18])).sum()];
  },
  // A small tensor holds a large graph.
  'unused-graphs'() {
    const [w, recent] = [ml.ones([1 << 18], { requiresGrad: true }), []];
    return [1500, (n) => (recent[n % 20] = w.exp().exp().sum())];
  },
  callbacks() {
    const w = ml.ones([1 << 18], { requiresGrad: true });
    const double = ml.customOp({ forward: (x) => x.mul(2), backward: (g) => g.mul(2) });
    const step = () => {
      const loss = ml.checkpoint((x) => double(x).exp(), w.add(1)).sum();
      loss.backward();
      return loss;
    };
    return [1000, step];
  },
  // A cycle through the tape: the result holds its node, the node holds the rule, and the rule holds the result.
  'self-referring'() {
    const w = ml.ones([1 << 18], { requiresGrad: true });
    const step = () => {
      const result = ml.customOp({ forward: (x) => x.exp(), backward: (g) => g.mul(result) })(w);
      return result.sum();
    };
    return [1000, step];
  },
};

ml.manualSeed(0);
const [steps, step] = loops[process.argv[2]]();
let early, last;
for (let n = 0; n < steps; n++) {
  last = step(n);
  if (n === steps / 5) early = process.memoryUsage.rss();
}
const peak = process.resourceUsage().maxRSS * 1024;
console.log(JSON.stringify({ early, late: process.memoryUsage.rss(), peak, loss: last.item() }));
