// Gamma samples and their gradients. Nothing here branches on a value, so it runs on any device and inside `compile`.
import { customOp, noGrad, tensor, where } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { floatLimits } from '../core/float-limits.js';
import { expanded, normalNoise, polynomial, uniformNoise, workingType, type Shape } from './values.js';

/**
 * Samples of `Gamma(concentration, 1)`, as `scale × exp(exponent)` with the constant `scale = concentration + 1`.
 * That form loses neither the tiny samples of a small concentration nor the narrow spread of a large one.
 */
export function drawGamma(concentration: Tensor, shape: Shape): { scale: Tensor; exponent: Tensor } {
  const alpha = concentration.to(workingType(concentration));
  const scale = alpha.detach().add(1);
  const drawn = noGrad(() => {
    // A sample for α is one for α + 1, times a uniform number to the power 1 / α.
    const shrinking = uniformNoise(shape, alpha).neg().log1p().div(alpha);
    return marsagliaTsang(scale, shape).add(shrinking.clamp(-1 / floatLimits(alpha.dtype).tiny));
  });
  const withGradient = customOp<[Tensor, Tensor]>({
    forward: (_, values) => values.clone(),
    backward: (upstream, [a], exponent) => [upstream.mul(scaledSensitivity(a, exponent)).div(a), null],
  });
  return { scale, exponent: withGradient(expanded(alpha, shape), drawn) };
}

/** Each proposal is accepted at least 19 times in 20, so all of them fail less than twice in 10⁸ draws. */
const PROPOSALS = 6;

/** `log(x / a)` for `x ~ Gamma(a, 1)` and `a ≥ 1`, by Marsaglia and Tsang's method: `x = d · (1 + e)³` for a normal `e`. */
function marsagliaTsang(a: Tensor, shape: Shape): Tensor {
  const d = a.sub(1 / 3);
  const e = normalNoise([PROPOSALS, ...shape], a).div(d.sqrt().mul(3));
  const logarithm = e.log1p();
  // In their test, the first three terms of this logarithm's series cancel. Float32 needs the rest by itself.
  const series = polynomial(e, [-1 / 4, 1 / 5, -1 / 6, 1 / 7]).mul(e.square().square());
  const rest = where(e.abs().lt(0.05), series, logarithm.sub(polynomial(e, [1, -1 / 2, 1 / 3]).mul(e)));
  const isAccepted = uniformNoise(e.shape, a).log().lt(rest.mul(d).mul(3)).logicalAnd(e.gt(-1));
  const chosen = where(isAccepted, logarithm, 0).gather(0, isAccepted.to('uint8').argmax(0, true));
  return chosen.squeeze(0).mul(3).add(a.mul(-3).reciprocal().log1p());
}

/** From here on, an expansion in 1 / α is closer than float32 can integrate. */
const LARGE = 1e4;

/**
 * `α · d log(x) / dα` for a sample that keeps its quantile as α moves: implicit reparameterisation (Figurnov et al.,
 * 2018). The cdf for α is that for α + 1 plus one term, and integrating for α + 1 is easier: its density has no pole.
 */
function scaledSensitivity(alpha: Tensor, exponent: Tensor): Tensor {
  const a = alpha.add(1);
  const z = exponent.sub(a.div(a.detach()).log());
  // The derivative of the log-density by α: log(x) - digamma(a).
  const gap = where(a.gt(30), polynomial(a.reciprocal(), [0, 1 / 2, 1 / 12, 0, -1 / 120]), a.log().sub(a.digamma()));
  const score = z.add(gap);
  const expansion = polynomial(z, [1, 1 / 2, 1 / 12]).add(a.mul(6).reciprocal());
  return where(a.gt(LARGE), expansion, tailIntegral(a, z, score).mul(z.exp()).mul(a)).sub(score);
}

/** The trapezoid rule after the substitution `s = exp(u - exp(-u))`, which converges very fast on a decaying tail. */
const [NODES, FIRST_NODE, SPACING] = [32, -3, 0.2];

/** `d log(x) / da`: the integral of the score over the tail beyond `log(x)`, relative to the density there. */
function tailIntegral(a: Tensor, z: Tensor, score: Tensor): Tensor {
  const grid = Array.from({ length: NODES }, (_, i) => FIRST_NODE + SPACING * i);
  const nodes = grid.map((u) => Math.exp(u - Math.exp(-u)));
  const weights = grid.map((u, i) => SPACING * nodes[i] * (1 + Math.exp(-u)));
  const [s, ds] = [nodes, weights].map((values) => tensor(values, { dtype: a.dtype, device: a.device }));

  // The tail is the one that leads away from the mode, and `reach` is about as far as its density lasts.
  const excess = z.expm1();
  const width = excess
    .abs()
    .mul(a)
    .add(a.sqrt().mul(z.div(2).exp()))
    .reciprocal();
  const reach = where(z.gt(0), width, width.neg()).detach();
  const t = reach.unsqueeze(-1).mul(s);
  const growth = t.expm1();
  const density = growth.mul(excess.unsqueeze(-1)).add(growth.sub(t)).mul(a.neg().unsqueeze(-1)).exp();
  return density
    .mul(t.add(score.unsqueeze(-1)))
    .mul(ds)
    .sum(-1)
    .mul(reach);
}
