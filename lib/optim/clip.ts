// Gradient clipping, done between `backward()` and `step()`.
import { noGrad } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { check, flag, nameArguments, readOptions } from '../core/rules.js';
import type { Rule, Schema } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { listTensors } from './param-group.js';

export interface ClipOptions {
  /** The order of the norm. Default 2; `Infinity` is the largest magnitude. */
  normType?: number;
  /** Throws, and leaves the gradients alone, if the norm is NaN or infinite. */
  errorIfNonfinite?: boolean;
}

// These allow Infinity: as a limit, it measures without clipping.
const limit: Rule = { needs: 'a number of 0 or more', accepts: (value) => typeof value === 'number' && value >= 0 };
const order: Rule = { needs: 'a number above 0', accepts: (value) => typeof value === 'number' && value > 0 };
const SCHEMA: Schema<Required<ClipOptions>> = { normType: [order, 2], errorIfNonfinite: [flag, false] };

/** Scales all gradients alike so that their joint norm is at most `maxNorm`. Returns the norm from before. */
export function clipGradNorm(
  params: Iterable<Tensor> | Tensor,
  maxNorm: number,
  options?: number | ClipOptions,
): Tensor {
  const op = 'clipGradNorm';
  const tensors = listTensors(op, params);
  check(op, 'maxNorm', maxNorm, limit);
  if (options === undefined) return ops.clipGradNorm(tensors, maxNorm, 2);
  const { normType, errorIfNonfinite } = readOptions<Required<ClipOptions>>(
    op,
    nameArguments<ClipOptions>(op, [options], ['normType']),
    SCHEMA,
  );
  if (errorIfNonfinite) {
    const norm = ops.gradNorm(tensors, normType).item();
    if (!Number.isFinite(norm)) throw new Error(`${op}: needs finite gradients, got a norm of ${norm}`);
  }
  return ops.clipGradNorm(tensors, maxNorm, normType);
}

/** Clamps every gradient value to `[-clipValue, clipValue]`. */
export function clipGradValue(params: Iterable<Tensor> | Tensor, clipValue: number): void {
  const tensors = listTensors('clipGradValue', params);
  check('clipGradValue', 'clipValue', clipValue, limit);
  noGrad(() => tensors.forEach((param) => param.grad?.clamp_(-clipValue, clipValue)));
}
