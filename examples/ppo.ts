// Learns to balance a pole by proximal policy optimisation (Schulman et al., 2017) with generalised advantage
// estimation. It leaves a reward curve and an animated episode in out/ppo.
//
//   npx tsx examples/ppo.ts [--seed 2]

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as ml from '@weft-ml/framework';
import { advance, animate, hasFallen, LONGEST_EPISODE, type State } from './shared/cart-pole.js';
import { readFlags, run } from './shared/command-line.js';

const [CARTS, TICKS, PASSES, BATCH] = [16, 128, 10, 256];
const [DISCOUNT, SMOOTHING, CLIP] = [0.99, 0.95, 0.2];

/** A cart's state and age, and the steps that it has taken since it last learned. */
interface Cart {
  state: State;
  age: number;
  steps: { state: State; action: number; next: State; ends: boolean }[];
}

const network = (outputs: number) =>
  new ml.Sequential(
    new ml.Linear(4, 64),
    new ml.Tanh(),
    new ml.Linear(64, 64),
    new ml.Tanh(),
    new ml.Linear(64, outputs),
  );
const choices = (policy: ml.Sequential, states: ml.Tensor) => new ml.Categorical({ logits: policy.forward(states) });
const start = (): State => ml.uniform([4], -0.05, 0.05).toArray() as State;
const newCart = (): Cart => ({ state: start(), age: 0, steps: [] });
const mean = (values: number[]): number => values.reduce((a, b) => a + b) / values.length;

/** Moves every cart on by one step, and gives the lengths of the episodes that ended. */
function play(policy: ml.Sequential, carts: Cart[]): number[] {
  const states = ml.tensor(carts.map((cart) => cart.state));
  const actions = ml.noGrad(() => choices(policy, states).sample()).toFloat32();
  return carts.flatMap((cart, i) => {
    const [next, age] = [advance(cart.state, actions[i]), cart.age + 1];
    const ends = hasFallen(next) || age === LONGEST_EPISODE;
    cart.steps.push({ state: cart.state, action: actions[i], next, ends });
    [cart.state, cart.age] = ends ? [start(), 0] : [next, age];
    return ends ? [age] : [];
  });
}

/** How much better each step turned out than the critic expected, as a fading sum of the surprises that followed it. */
function advantagesOf(steps: Cart['steps'], values: Float32Array, nextValues: Float32Array): Float32Array {
  const advantages = new Float32Array(steps.length);
  for (let t = steps.length - 1; t >= 0; t--) {
    // Each step earns 1 - DISCOUNT, so that values lie below 1. Running out of time is no fall: the future still counts.
    const surprise = 1 - DISCOUNT + (hasFallen(steps[t].next) ? 0 : DISCOUNT * nextValues[t]) - values[t];
    const goesOn = !steps[t].ends && (t + 1) % TICKS !== 0;
    advantages[t] = surprise + (goesOn ? DISCOUNT * SMOOTHING * advantages[t + 1] : 0);
  }
  return advantages;
}

run(async () => {
  const { out, seed, rounds } = readFlags({ seed: 1, rounds: 60, out: 'out/ppo' });
  ml.manualSeed(seed);
  const [policy, critic] = [network(2), network(1)];
  const optimizer = new ml.Adam([...policy.parameters(), ...critic.parameters()], 1e-3);
  const schedule = new ml.LambdaLR(optimizer, (round) => 1 - round / rounds);
  const logOdds = (states: ml.Tensor, actions: ml.Tensor) => choices(policy, states).logProb(actions);
  const valuesOf = (states: ml.Tensor) => critic.forward(states).squeeze(1);

  const learn = ml.compile(([states, actions, oldLogOdds, advantages, returns]: ml.Tensor[]) => {
    // The clip takes away the gain from moving far from the policy that gathered these steps.
    const ratios = logOdds(states, actions).sub(oldLogOdds).exp();
    const gain = ratios
      .mul(advantages)
      .minimum(ratios.clamp(1 - CLIP, 1 + CLIP).mul(advantages))
      .mean();
    optimizer.zeroGrad();
    ml.mseLoss(valuesOf(states), returns).sub(gain).backward();
    optimizer.step();
  });

  const [carts, lengths] = [Array.from({ length: CARTS }, newCart), [] as number[]];
  const bar = ml.progress(Array(rounds).keys(), { label: 'Rounds', total: rounds });
  for (const round of bar) {
    for (let tick = 0; tick < TICKS; tick++) lengths.push(...play(policy, carts));
    const steps = carts.flatMap((cart) => cart.steps.splice(0));
    const lessons = ml.noGrad(() => {
      const [states, nextStates] = [
        ml.tensor(steps.map((step) => step.state)),
        ml.tensor(steps.map((step) => step.next)),
      ];
      const [actions, values] = [
        ml.tensor(
          steps.map((step) => step.action),
          { dtype: 'int64' },
        ),
        valuesOf(states),
      ];
      const advantages = ml.tensor(advantagesOf(steps, values.toFloat32(), valuesOf(nextStates).toFloat32()));
      const standardised = advantages.sub(advantages.mean()).div(advantages.std().add(1e-8));
      return new ml.TensorDataset(states, actions, logOdds(states, actions), standardised, values.add(advantages));
    });
    const loader = new ml.DataLoader(lessons, { batchSize: BATCH, shuffle: true });
    for (let pass = 0; pass < PASSES; pass++) for (const batch of loader) learn(batch);
    schedule.step();
    bar.show({ steps: (round + 1) * CARTS * TICKS, reward: mean(lengths.slice(-20)) });
  }

  const trials = Array.from({ length: 100 }, newCart);
  for (let tick = 0; tick < LONGEST_EPISODE; tick++) play(policy, trials);
  const episodes = trials.map(({ steps }) => steps.slice(0, steps.findIndex((step) => step.ends) + 1));
  const average = lengths.map((_, i) => mean(lengths.slice(Math.max(0, i - 19), i + 1)));
  const curves = { 'mean of 20': average, episode: { y: lengths, style: 'dots' as const } };
  await ml.plot(curves, {
    path: join(out, 'rewards.png'),
    title: 'PPO on CartPole',
    xLabel: 'episode',
    yLabel: 'steps balanced',
  });
  writeFileSync(join(out, 'rollout.svg'), animate(episodes[0].map((step) => step.state)));
  console.log(
    `Mean reward over 100 episodes: ${mean(episodes.map((steps) => steps.length)).toFixed(1)}. The pictures are in ${out}`,
  );
});
