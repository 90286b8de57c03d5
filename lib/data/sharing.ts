// How a DataLoader works with a sampler that shares one order between ranks. Its saved position counts what all of
// them have taken, so any number of ranks can go on from it.

export const SHARE = Symbol('share');

/** One rank's part of what is left of an epoch. */
export interface Share {
  epoch: number;
  /** How many samples all ranks together had taken before it. */
  done: number;
  rank: number;
  ranks: number;
  indices: Int32Array;
}

export interface SharingSampler {
  [SHARE](loadersEpoch: number, resumed?: { epoch: number; done: number }): Share;
}

export function isSharing(sampler: object | undefined): sampler is SharingSampler {
  return sampler !== undefined && SHARE in sampler;
}
