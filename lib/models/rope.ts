// Rotary positions (Su et al., 2021). Each pair of a query's or key's features is turned by an angle that grows with
// its position, so that the product of a query and a key depends only on how far apart they are.

import { tensor, type Tensor } from '../core/index.js';
import { ops } from '../core/tensor.js';
import type { RopeScaling } from './rope-config.js';

/** Turns `[batch, heads, time, headDim]` queries or keys. */
export interface Rotation {
  (x: Tensor): Tensor;
  /** Its cosines and sines, for a kernel that turns them itself. */
  table: Tensor[];
}

type Scaling<Type> = Extract<RopeScaling, { ropeType: Type }>;

export class Rope {
  /** The angle that each pair turns by from one position to the next. Feature `i` pairs with `i + headDim / 2`. */
  readonly #rates: number[];
  /** What the turned features are multiplied by. It sharpens attention, which a longer text would blur. */
  readonly gain: number;

  constructor(
    readonly headDim: number,
    readonly theta: number,
    readonly scaling: RopeScaling | null,
    readonly maxPositions: number,
  ) {
    this.#rates = Array.from({ length: headDim / 2 }, (_, pair) =>
      this.#slowed(theta ** ((-2 * pair) / headDim), pair),
    );
    this.gain = gainOf(scaling, maxPositions);
  }

  /** The longest text. Some scalings stretch it without the config's `maxPositionEmbeddings` saying so. */
  get reach(): number {
    const { scaling, maxPositions } = this;
    const base = scaling?.ropeType === 'yarn' ? scaling.originalMaxPositionEmbeddings : maxPositions;
    const stretches = scaling?.ropeType === 'yarn' || scaling?.ropeType === 'dynamic';
    return stretches ? Math.max(Math.floor(base * scaling.factor), maxPositions) : maxPositions;
  }

  /** What the scaling divides each pair's rate by, however long the text is. */
  get slowdowns(): number[] {
    return this.#rates.map((rate, pair) => this.theta ** ((-2 * pair) / this.headDim) / rate);
  }

  /** Two scalings slow the rates for a text that is longer than this. */
  get steadyLength(): number {
    if (this.scaling?.ropeType === 'longrope') return this.scaling.originalMaxPositionEmbeddings;
    return this.scaling?.ropeType === 'dynamic' ? this.maxPositions : Infinity;
  }

  /**
   * The rotation for `[batch, time]` positions. Its sines and cosines serve every layer.
   * `lengths`, `[batch]`, are those of the whole texts. By default they all end at the last position.
   */
  at(positions: Tensor, lengths?: Tensor): Rotation {
    // The angles are float32 in any model: 16 bits cannot tell late positions apart.
    const angles = positions.unsqueeze(1).unsqueeze(3).mul(this.#ratesFor(positions, lengths));
    const [cos, sin] = ops
      .rotaryTable(angles, false)
      .map((values) => (this.gain === 1 ? values : values.mul(this.gain)));
    return Object.assign((x: Tensor) => ops.rotate(x, cos, sin, false), { table: [cos, sin] });
  }

  #slowed(rate: number, pair: number): number {
    const { scaling } = this;
    if (scaling?.ropeType === 'linear') return rate / scaling.factor;
    if (scaling?.ropeType !== 'llama3' && scaling?.ropeType !== 'yarn') return rate;
    // These two keep the pairs that turn often within the original context, slow the rest, and blend between.
    const blend = scaling.ropeType === 'yarn' ? this.#yarnBlend(pair, scaling) : llama3Blend(rate, scaling);
    const kept = Math.min(Math.max(blend, 0), 1);
    return kept * rate + ((1 - kept) * rate) / scaling.factor;
  }

  /** YaRN (Peng et al., 2023) blends by a pair's number. */
  #yarnBlend(pair: number, scaling: Scaling<'yarn'>): number {
    const { betaFast = 32, betaSlow = 1, truncate = true, originalMaxPositionEmbeddings: length } = scaling;
    const pairWithTurns = (turns: number): number =>
      (this.headDim * Math.log(length / (2 * Math.PI * turns))) / (2 * Math.log(this.theta));
    const [fast, slow] = [pairWithTurns(betaFast), pairWithTurns(betaSlow)];
    const first = Math.max(truncate ? Math.floor(fast) : fast, 0);
    const last = Math.min(truncate ? Math.ceil(slow) : slow, this.headDim - 1);
    return 1 - (pair - first) / (last - first || 0.001);
  }

  #ratesFor(positions: Tensor, lengths?: Tensor): Tensor {
    const { scaling, headDim, steadyLength } = this;
    const length = (): Tensor => lengths?.reshape(-1, 1, 1, 1) ?? positions.max().add(1);
    const perPair = (values: readonly number[]): Tensor => tensor([...values], { device: positions.device });
    const rates = perPair(this.#rates);
    if (scaling?.ropeType === 'longrope') {
      const isLong = length().gt(steadyLength);
      return rates.div(perPair(scaling.longFactor).where(isLong, perPair(scaling.shortFactor)));
    }
    if (scaling?.ropeType !== 'dynamic') return rates;
    const excess = length().div(steadyLength).sub(1).clamp(0);
    const stretch = excess.mul(scaling.factor).add(1);
    return rates.div(stretch.pow(perPair(this.#rates.map((_, pair) => (2 * pair) / (headDim - 2)))));
  }
}

/** Llama 3 blends by how often a pair turns. */
function llama3Blend(rate: number, scaling: Scaling<'llama3'>): number {
  const turns = (rate * scaling.originalMaxPositionEmbeddings) / (2 * Math.PI);
  return (turns - scaling.lowFreqFactor) / (scaling.highFreqFactor - scaling.lowFreqFactor);
}

function gainOf(scaling: RopeScaling | null, maxPositions: number): number {
  if (scaling?.ropeType !== 'yarn' && scaling?.ropeType !== 'longrope') return 1;
  const { attentionFactor, originalMaxPositionEmbeddings: length, factor = maxPositions / length } = scaling;
  if (attentionFactor !== undefined) return attentionFactor;
  const growth = Math.log(Math.max(factor, 1));
  if (scaling.ropeType === 'longrope') return Math.sqrt(1 + growth / Math.log(length));
  const { mscale, mscaleAllDim } = scaling;
  return mscale && mscaleAllDim ? (1 + 0.1 * mscale * growth) / (1 + 0.1 * mscaleAllDim * growth) : 1 + 0.1 * growth;
}
