// The values that a parameter or an outcome may take.
import { noGrad } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { floatLimits } from '../core/float-limits.js';
import { sameShape } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { tracing } from '../core/tracing.js';

/** Like a `Rule`, for each value in a tensor. */
export interface Constraint {
  needs: string;
  holds(x: Tensor): Tensor;
}

export const real: Constraint = { needs: 'a number', holds: (x) => x.eq(x) };
export const aboveZero: Constraint = { needs: 'above 0', holds: (x) => x.gt(0) };
export const zeroOrMore: Constraint = { needs: '0 or more', holds: (x) => x.ge(0) };
export const zeroToOne: Constraint = { needs: 'from 0 to 1', holds: (x) => x.ge(0).logicalAnd(x.le(1)) };

export function wholeBelow(end: number): Constraint {
  return {
    needs: `a whole number ${end === Infinity ? 'of 0 or more' : `from 0 to ${end - 1}`}`,
    holds: (x) => x.ge(0).logicalAnd(x.lt(end)).logicalAnd(x.eq(x.floor())),
  };
}

export const simplex: Constraint = {
  needs: 'shares that add up to 1',
  holds: (x) =>
    x
      .ge(0)
      .all(-1)
      .logicalAnd(
        x
          .sum(-1)
          .sub(1)
          .abs()
          .lt(1e-6 + 4 * floatLimits(x.dtype).eps),
      ),
};

/** Throws unless all of `x` meets `constraint`. A compiled step checks again in each replay. */
export function demand(owner: string, name: string, x: Tensor, { needs, holds }: Constraint): void {
  // An ONNX graph has no way to throw.
  if (tracing.exporter) return;
  const isMet = noGrad(() => holds(x));
  const requirement = `${owner}: ${name} must be ${needs}`;
  try {
    ops.require(isMet, requirement);
  } catch (error) {
    if (!(error instanceof Error && error.message.includes(requirement))) throw error;
    const canShow = !tracing.current && sameShape(isMet.shape, x.shape);
    const got = canShow ? x.detach().maskedSelect(isMet.logicalNot()).get(0) : 'one that is not';
    throw new Error(`${requirement}, got ${got}`);
  }
}
