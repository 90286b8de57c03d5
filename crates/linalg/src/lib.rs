//! Matrix factorisations by `faer`, and Fourier transforms by `rustfft`, over batches in the host's memory.
//!
//! Generic code is compiled in the crate that names its types, and these two libraries have much of it. So they are
//! named here, behind two plain functions, and an edit of Weft itself does not compile them again.

mod batch;
mod exponential;
mod fourier;
mod orthogonal;
mod real;
mod triangular;

pub use ndarray::{ArrayView3, ArrayViewMut3};

use batch::{for_each, matrix, matrix_mut};
use real::Real;

/// What to compute. A batch of matrices is `[count, columns, rows]`: each is stored by columns, and a vector is one
/// column. The outputs are listed in order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routine {
    /// The lower triangular `L` with `A = L Lᵀ`, from the lower triangle of `A`.
    Cholesky,
    /// `L` below the diagonal and `U` from it up; the order of the rows of `A` that gives `L U`; that order's sign.
    /// A singular matrix leaves a 0 on the diagonal.
    Lu,
    /// `X` with `A X = B`, or with `Aᵀ X = B` if `transposed`. It reads one triangle of `A`, without the diagonal
    /// if that is `unit`.
    TriangularSolve {
        upper: bool,
        unit: bool,
        transposed: bool,
    },
    /// `R`, and optionally `Q`, with as many rows and columns as their shapes say.
    Qr,
    /// The eigenvalues of a symmetric matrix, rising, and optionally its eigenvectors. It reads the lower triangle.
    Eigh,
    /// The singular values, falling, and optionally `U` and `V`, thin or full as their shapes say.
    Svd,
    MatrixExp,
    /// Along the middle dim, times `scale`. A complex operand has real and imaginary parts in turn in its last dim.
    Fourier {
        transform: Transform,
        scale: f64,
    },
}

/// A real signal's spectrum is stored up to its middle, so each bin but the first and the middle one stands for two.
/// Those bins are multiplied by `paired`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    Real { paired: f64 },
    RealInverse { paired: f64 },
    Complex { inverse: bool },
}

/// The first matrix of the batch that has no result, and why.
#[derive(Debug)]
pub struct Failure {
    pub matrix: usize,
    pub cause: Cause,
}

#[derive(Debug)]
pub enum Cause {
    /// Its leading block of this size is not positive definite.
    Indefinite(usize),
    Singular,
    NotFinite,
    NoConvergence,
    OutOfMemory,
}

/// Calls a task once with each number below a count, on any threads.
pub type Threads = fn(usize, &(dyn Fn(usize) + Sync));

/// Contiguous batches of one count. The first input is not empty, and an operand that is absent is `[count, 0, 0]`.
pub struct Operands<'a, T> {
    pub inputs: [ArrayView3<'a, T>; 2],
    pub outputs: [ArrayViewMut3<'a, T>; 3],
}

pub fn run_f32(routine: Routine, operands: Operands<f32>, threads: Threads) -> Result<(), Failure> {
    run(routine, operands, threads)
}

pub fn run_f64(routine: Routine, operands: Operands<f64>, threads: Threads) -> Result<(), Failure> {
    run(routine, operands, threads)
}

type OfOneMatrix<T> = fn(faer::MatRef<T>, [faer::MatMut<T>; 3]) -> Result<(), Cause>;

fn run<T: Real>(routine: Routine, operands: Operands<T>, threads: Threads) -> Result<(), Failure> {
    let Operands { inputs: [a, b], outputs: [mut x, mut y, mut z] } = operands;
    let of_one: OfOneMatrix<T> = match routine {
        Routine::Fourier { transform, scale } => return fourier::run(transform, scale, a, x, threads),
        Routine::TriangularSolve { upper, unit, transposed } => {
            return triangular::solve(triangular::Form { upper, unit, transposed }, [a, b], x, threads);
        }
        Routine::Cholesky => triangular::cholesky,
        Routine::Lu => triangular::lu,
        Routine::Qr => orthogonal::qr,
        Routine::Eigh => orthogonal::eigh,
        Routine::Svd => orthogonal::svd,
        Routine::MatrixExp => exponential::exp,
    };
    let (count, columns, rows) = a.dim();
    let matrices = a.outer_iter().zip(x.outer_iter_mut()).zip(y.outer_iter_mut()).zip(z.outer_iter_mut());
    for_each(threads, [count, rows * columns * rows.min(columns)], matrices.enumerate(), |(((a, x), y), z)| {
        of_one(matrix(a), [matrix_mut(x), matrix_mut(y), matrix_mut(z)])
    })
}
