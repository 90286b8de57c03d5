// The `linalg` namespace. A matrix is a tensor's last two dims, and any before them are a batch.

import { ops, type Tensor } from '../tensor.js';

/** The lower triangular `L` with `input = L Lᵀ`, or with `upper` its transpose. It reads that triangle alone. */
export function cholesky(input: Tensor, options?: { upper?: boolean }): Tensor {
  return ops.cholesky(input, options?.upper ?? false);
}

/** Solves `A X = input`, where `input2` is the Cholesky factor of `A`. */
export function choleskySolve(input: Tensor, input2: Tensor, options?: { upper?: boolean }): Tensor {
  return ops.choleskySolve(input, input2, options?.upper ?? false);
}

/** Solves `A X = B`, or without `left` `X A = B`. `B` may hold vectors. */
export function solve(A: Tensor, B: Tensor, options?: { left?: boolean }): Tensor {
  return ops.solve(A, B, options?.left ?? true);
}

export interface SolveTriangularOptions {
  /** Which triangle of `A` is read. */
  upper: boolean;
  /** If false, it solves `X A = B`. */
  left?: boolean;
  /** Takes the diagonal to hold ones. */
  unitriangular?: boolean;
}

/** Solves `A X = B` for a triangular `A`. */
export function solveTriangular(A: Tensor, B: Tensor, options: SolveTriangularOptions): Tensor {
  const { upper, left = true, unitriangular = false } = options ?? {};
  return ops.solveTriangular(A, B, upper, left, unitriangular);
}

export interface LeastSquares {
  solution: Tensor;
  /** The sum of the squared errors in each column. It is empty unless `A` has more rows than columns. */
  residuals: Tensor;
  rank: Tensor;
  singularValues: Tensor;
}

/** The smallest `X` that brings `A X` nearest to `B`. Singular values up to `rcond` times the largest count as 0. */
export function lstsq(A: Tensor, B: Tensor, rcond?: number | null): LeastSquares {
  const [solution, residuals, rank, singularValues] = ops.lstsq(A, B, rcond);
  return { solution, residuals, rank, singularValues };
}

export function inv(A: Tensor): Tensor {
  return ops.inv(A);
}

/** The pseudo-inverse. Singular values up to `atol`, or `rtol` times the largest, count as 0. */
export function pinv(A: Tensor, options?: { atol?: number | null; rtol?: number | null; hermitian?: boolean }): Tensor {
  return ops.pinv(A, options?.atol ?? 0, options?.rtol, options?.hermitian ?? false);
}

export function det(A: Tensor): Tensor {
  return ops.det(A);
}

/** NaN where the determinant is negative. */
export function logdet(input: Tensor): Tensor {
  return ops.logdet(input);
}

/** The determinant is `sign * exp(logabsdet)`. */
export function slogdet(A: Tensor): { sign: Tensor; logabsdet: Tensor } {
  const [sign, logabsdet] = ops.slogdet(A);
  return { sign, logabsdet };
}

/** `A = Q R`, with orthonormal columns in `Q` and an upper triangular `R`. Mode `'r'` leaves `Q` empty. */
export function qr(A: Tensor, mode: 'reduced' | 'complete' | 'r' = 'reduced'): { Q: Tensor; R: Tensor } {
  const [Q, R] = ops.qr(A, mode);
  return { Q, R };
}

/** The rising eigenvalues of a symmetric matrix, and an eigenvector in each column. `UPLO` names the triangle read. */
export function eigh(A: Tensor, UPLO: 'L' | 'U' = 'L'): { eigenvalues: Tensor; eigenvectors: Tensor } {
  const [eigenvalues, eigenvectors] = ops.eigh(A, UPLO);
  return { eigenvalues, eigenvectors };
}

export function eigvalsh(A: Tensor, UPLO: 'L' | 'U' = 'L'): Tensor {
  return ops.eigvalsh(A, UPLO);
}

/** `A = U diag(S) Vh`, with `S` falling. `fullMatrices` makes `U` and `Vh` square. */
export function svd(A: Tensor, fullMatrices = true): { U: Tensor; S: Tensor; Vh: Tensor } {
  const [U, S, Vh] = ops.svd(A, fullMatrices);
  return { U, S, Vh };
}

export function svdvals(A: Tensor): Tensor {
  return ops.svdvals(A);
}

/** `ord` is `'fro'`, `'nuc'`, or 1, 2 or Infinity with either sign. */
export function matrixNorm(
  A: Tensor,
  ord: 'fro' | 'nuc' | number = 'fro',
  dim: readonly number[] = [-2, -1],
  keepdim = false,
): Tensor {
  return ops.matrixNorm(A, ord, dim, keepdim);
}

export function matrixExp(A: Tensor): Tensor {
  return ops.matrixExp(A);
}
