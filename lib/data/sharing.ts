// The interface between DataLoader and DistributedSampler. A saved position counts the samples that all ranks
// together have taken, so a run can resume with another number of ranks.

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
