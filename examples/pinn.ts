// Solves a differential equation with no data at all. The network is a function u(t), and its loss is how far it is
// from obeying a damped spring's law, u″ + 2 d u′ + w² u = 0. That loss holds second derivatives, so training takes
// third ones. It leaves the solution, beside the exact one, in out/pinn.
//
//   npx tsx examples/pinn.ts

import { join } from 'node:path';
import * as ml from '@weft-ml/framework';
import { readFlags, run } from './shared/command-line.js';

const [DAMPING, STIFFNESS, DURATION] = [0.3, 2, 8];
const FREQUENCY = Math.sqrt(STIFFNESS ** 2 - DAMPING ** 2);

/** The spring is let go, at rest, from u = 1. */
const exact = (t: number): number =>
  Math.exp(-DAMPING * t) * (Math.cos(FREQUENCY * t) + (DAMPING / FREQUENCY) * Math.sin(FREQUENCY * t));

/** Each u depends on its own t alone, so the gradient of their sum holds every du/dt. */
const derivative = (u: ml.Tensor, t: ml.Tensor): ml.Tensor => ml.grad(u.sum(), t, { createGraph: true })[0];

run(async () => {
  const { out, steps } = readFlags({ steps: 12_000, out: 'out/pinn' });
  ml.manualSeed(0);
  const net = new ml.Sequential(
    new ml.Linear(1, 48),
    new ml.Tanh(),
    new ml.Linear(48, 48),
    new ml.Tanh(),
    new ml.Linear(48, 1),
  );
  // tanh²(t) and its slope are 0 at the start, so u(0) = 1 and u′(0) = 0 whatever the network does.
  const solution = (t: ml.Tensor): ml.Tensor =>
    net
      .forward(t.sub(DURATION / 2))
      .mul(t.tanh().square())
      .add(1);
  const optimizer = new ml.Adam(net.parameters(), 1e-2);
  const schedule = new ml.CosineAnnealingLR(optimizer, { tMax: steps });

  const step = ml.compile(() => {
    const t = ml.uniform([128, 1], 0, DURATION).setRequiresGrad(true);
    const u = solution(t);
    const speed = derivative(u, t);
    const loss = derivative(speed, t)
      .add(speed.mul(2 * DAMPING))
      .add(u.mul(STIFFNESS ** 2))
      .square()
      .mean();
    optimizer.zeroGrad();
    loss.backward();
    optimizer.step();
    schedule.step();
    return loss;
  });
  const [losses, bar] = [[] as number[], ml.progress(Array(steps).keys(), { label: 'Training', total: steps })];
  for (const i of bar) bar.show({ loss: (losses[i] = step().item()) });

  const times = ml.linspace(0, DURATION, 401);
  const [found, truth] = [solution(times.unsqueeze(1)).squeeze(1), ml.tensor(times.toFloat32().map(exact))];
  const curves = { network: found, exact: { y: truth, style: 'dashed' as const } };
  await ml.plot(curves, {
    path: join(out, 'solution.png'),
    x: times,
    title: 'A damped spring, from its equation alone',
    xLabel: 't',
    yLabel: 'u',
  });
  await ml.plot(losses, { path: join(out, 'loss.png'), logY: true, title: 'Mean squared residual', xLabel: 'step' });
  console.log(`Largest error: ${found.sub(truth).abs().max().item().toExponential(1)}. The pictures are in ${out}`);
});
