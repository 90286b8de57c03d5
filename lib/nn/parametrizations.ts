// `torch.nn.utils.parametrizations`: weight norm and spectral norm, saved under `parametrizations.weight`.
import type { Module } from './module.js';
import { applySpectralNorm, applyWeightNorm } from './reparametrize.js';
import type { NormArguments, SpectralNormOptions, WeightNormOptions } from './reparametrize.js';

/** `weightNorm`, with the length as `original0` and the direction as `original1`. */
export function weightNorm<M extends Module>(module: M, ...rest: NormArguments<WeightNormOptions>): M {
  return applyWeightNorm('parametrizations', module, rest);
}

/** `spectralNorm`, with the weight as `original`. Its estimate is close from the start. */
export function spectralNorm<M extends Module>(module: M, ...rest: NormArguments<SpectralNormOptions>): M {
  return applySpectralNorm('parametrizations', module, rest);
}
