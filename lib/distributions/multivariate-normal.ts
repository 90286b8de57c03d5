// The normal distribution of a vector. Everything is computed from the Cholesky factor of its covariance.
import { eye, linalg } from '../core/index.js';
import type { Tensor } from '../core/index.js';
import { onBehalfOf } from '../core/options.js';
import { formatShape, nameArguments, readOptions, sameShape, unchecked } from '../core/rules.js';
import { real, type Constraint } from './constraints.js';
import { LOG_TWO_PI } from './continuous.js';
import { Distribution, type DistributionOptions } from './distribution.js';
import { asFloats, broadcastShapes, expanded, normalNoise, type Shape, type Values } from './values.js';

/** Exactly one of the three matrices. */
export interface MultivariateNormalOptions extends DistributionOptions {
  covarianceMatrix?: Values;
  /** The inverse of the covariance. */
  precisionMatrix?: Values;
  /** The lower triangular `L` whose `L · Lᵀ` is the covariance. It saves a factorisation. */
  scaleTril?: Values;
}

const NAME = 'MultivariateNormal';

const transposed = (x: Tensor): Tensor => x.transpose(-2, -1);
const diagonalOf = (x: Tensor): Tensor => x.diagonal(0, -2, -1);
const identityFor = ({ shape, dtype, device }: Tensor): Tensor => eye(shape.at(-1)!, { dtype, device });

const symmetric: Constraint = { needs: 'symmetric', holds: (x) => x.isClose(transposed(x), 1e-6).all(-1) };
const triangular: Constraint = {
  needs: 'lower triangular with a diagonal above 0',
  holds: (x) => x.eq(x.tril()).all(-1).logicalAnd(diagonalOf(x).gt(0)),
};

/** With rows and columns reversed, the precision's factor is the inverse of the covariance's, transposed. */
function factorOfInverse(precision: Tensor): Tensor {
  const inverse = transposed(linalg.cholesky(precision.flip(-2, -1)).flip(-2, -1));
  return linalg.solveTriangular(inverse, identityFor(precision), { upper: false });
}

/** `loc` is `[..., n]`, and its matrix `[..., n, n]`. */
export class MultivariateNormal extends Distribution {
  readonly loc: Tensor;
  /** @internal `scaleTril` before broadcasting, so that a shared matrix is solved with once. */
  readonly factor: Tensor;
  private readonly given: Partial<Record<string, Tensor>>;

  constructor(
    loc: Values,
    ...rest: [options: MultivariateNormalOptions] | [covarianceMatrix: Values, options?: DistributionOptions]
  ) {
    const named = nameArguments<MultivariateNormalOptions>(NAME, rest, ['covarianceMatrix']);
    const { validateArgs, ...matrices } = readOptions<MultivariateNormalOptions>(NAME, named, {
      covarianceMatrix: [unchecked],
      precisionMatrix: [unchecked],
      scaleTril: [unchecked],
      validateArgs: [unchecked],
    });
    const given = Object.entries(matrices).filter(([, matrix]) => matrix !== undefined);
    if (given.length !== 1) {
      throw new Error(`${NAME}: needs one of covarianceMatrix, precisionMatrix and scaleTril, got ${given.length}`);
    }
    const [[kind, values]] = given;
    const [mean, matrix] = asFloats(NAME, { loc, [kind]: values });
    const eventShape = mean.shape.slice(-1);
    if (mean.dims === 0 || !sameShape(matrix.shape.slice(-2), [...eventShape, ...eventShape])) {
      const got = `${formatShape(mean.shape)} and ${formatShape(matrix.shape)}`;
      throw new Error(`${NAME}: needs loc of [..., n] and ${kind} of [..., n, n], got ${got}`);
    }
    super(broadcastShapes(NAME, mean.shape.slice(0, -1), matrix.shape.slice(0, -2)), eventShape, { validateArgs });
    this.loc = expanded(this.validate('loc', mean, real), this.extendedShape([]));
    this.validate(kind, matrix, kind === 'scaleTril' ? triangular : symmetric);
    this.given = { [kind]: matrix };
    const factorise = kind === 'precisionMatrix' ? factorOfInverse : linalg.cholesky;
    this.factor = kind === 'scaleTril' ? matrix : onBehalfOf(NAME, () => factorise(matrix));
  }

  get scaleTril(): Tensor {
    return this.widened(this.factor, this.batchShape, 2);
  }

  get covarianceMatrix(): Tensor {
    const matrix = this.given.covarianceMatrix ?? this.factor.matmul(transposed(this.factor));
    return this.widened(matrix, this.batchShape, 2);
  }

  get precisionMatrix(): Tensor {
    const matrix = this.given.precisionMatrix ?? linalg.choleskySolve(identityFor(this.factor), this.factor);
    return this.widened(matrix, this.batchShape, 2);
  }

  override get mean(): Tensor {
    return this.loc;
  }

  override get mode(): Tensor {
    return this.loc;
  }

  override get variance(): Tensor {
    return this.widened(this.factor.square().sum(-1), this.batchShape, 1);
  }

  override rsample(sampleShape: Shape = []): Tensor {
    const noise = normalNoise(this.extendedShape(sampleShape), this.loc).to(this.factor.dtype);
    return this.loc.add(noise.unsqueeze(-2).matmul(transposed(this.factor)).squeeze(-2));
  }

  logProb(value: Values): Tensor {
    const distance = this.squaredDistance(this.outcomes(value, this.loc, real));
    return distance
      .add(this.eventShape[0] * LOG_TWO_PI)
      .mul(-0.5)
      .sub(this.logVolume());
  }

  override entropy(): Tensor {
    return expanded(this.logVolume().add((this.eventShape[0] * (1 + LOG_TWO_PI)) / 2), this.batchShape);
  }

  override expand(batchShape: Shape): MultivariateNormal {
    return new MultivariateNormal(this.widened(this.loc, batchShape, 1), { scaleTril: this.factor, ...this.inherited });
  }

  /** @internal Half the log-determinant of the covariance. */
  logVolume(): Tensor {
    return diagonalOf(this.factor).log().sum(-1);
  }

  /** @internal The square of Mahalanobis's distance from the mean. */
  squaredDistance(x: Tensor): Tensor {
    const offset = x.sub(this.loc);
    const [isShared, { shape }] = [this.factor.dims === 2 && offset.dims > 1, offset];
    const columns = isShared ? transposed(offset.flatten(0, -2)) : offset.unsqueeze(-1);
    const whitened = linalg.solveTriangular(this.factor, columns.to(this.factor.dtype), { upper: false });
    return whitened.square().sum(-2).reshape(shape.slice(0, -1));
  }
}
