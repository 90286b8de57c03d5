// One of two ranks that share a compiled step. Rank 1's batch changes size, so it records while rank 0 replays a graph.
import * as weft from '@weft-ml/framework';

const group = weft.initProcessGroup();

function train(wrap) {
  weft.manualSeed(group.rank);
  const model = new weft.DistributedDataParallel(new weft.Linear(4, 4), group);
  const optimizer = new weft.SGD(model.parameters(), { lr: 0.1 });
  const step = wrap((x) => {
    optimizer.zeroGrad();
    model.forward(x).square().mean().backward();
    optimizer.step();
  });
  for (let i = 0; i < 12; i++) step(weft.randn([group.rank === 1 && i >= 6 ? 5 : 3, 4]));
  return [...model.parameters()[0].toFloat32()];
}

console.log(JSON.stringify({ eager: train((step) => step), compiled: train(weft.compile) }));
