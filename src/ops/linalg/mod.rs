//! Linear algebra on batches of matrices. A factorisation is a host kernel, and its gradient is made of ops.

pub mod functions;
pub mod lu;
pub mod orthogonal;
pub mod triangular;

use super::create::eye;
use super::elementwise::r#where;
use super::matmul::{matmul, matrix_transpose};
use super::prelude::*;
use super::rearrange::above_diagonal;
use super::view::{expanded, in_order};
use crate::backend::Routine;
use crate::tensor::layout::broadcast_shapes;

fn batch_of(x: &Array) -> &[usize] {
    &x.shape()[..x.dims() - 2]
}

/// Each matrix's rows and columns.
fn size_of(x: &Array) -> [usize; 2] {
    [x.shape()[x.dims() - 2], x.shape()[x.dims() - 1]]
}

fn batched(batch: &[usize], size: &[usize]) -> Shape {
    batch.iter().chain(size).copied().collect()
}

/// Checks an argument, and gives it in the dtype to work in.
fn matrices(name: &str, x: &Tensor) -> Result<Tensor> {
    ensure!(x.dims() >= 2, "{name} must be a matrix or a batch of them, got shape {:?}", x.shape());
    needs_float(x)?;
    cast(x, x.dtype().compute())
}

fn square_matrices(name: &str, x: &Tensor) -> Result<Tensor> {
    let wide = matrices(name, x)?;
    ensure!(size_of(x)[0] == size_of(x)[1], "{name} must be square in its last two dims, got shape {:?}", x.shape());
    Ok(wide)
}

fn cast_all(results: &[Tensor], dtype: DType) -> Result<Vec<Tensor>> {
    results.iter().map(|result| cast(result, dtype)).collect()
}

/// An identity matrix for each of `like`.
fn identities(like: &Array, [rows, columns]: [usize; 2]) -> Result<Tensor> {
    expanded(&eye(rows, columns, like.dtype(), like.device().clone())?, &batched(batch_of(like), &[rows, columns]))
}

/// Runs a routine, off the tape, on matrices with equal batch dims. Its outputs have the given rows and columns.
fn on_host(routine: Routine, inputs: &[&Tensor], sizes: &[[usize; 2]]) -> Result<Vec<Tensor>> {
    let first = inputs[0];
    if first.size() == 0 {
        // Where the factor of an empty matrix has elements, it is an identity.
        return sizes.iter().map(|&size| contiguous_copy(&identities(first, size)?)).collect();
    }
    // The routines store a matrix by columns, which is its transpose by rows.
    let inputs = inputs.iter().map(|x| contiguous(&matrix_transpose(&x.detach()))).collect::<Result<Vec<_>>>()?;
    let output = |&[rows, columns]: &[usize; 2]| {
        Array::empty(&batched(batch_of(first), &[columns, rows]), first.dtype(), first.device())
    };
    let outputs = sizes.iter().map(output).collect::<Result<Vec<_>>>()?;
    let operands: Vec<_> = inputs.iter().map(|x| Input::Array(x)).collect();
    dispatch(&Kernel::Host(routine), &operands, &outputs.iter().map(Some).collect::<Vec<_>>())?;
    Ok(outputs.into_iter().map(|output| matrix_transpose(&output.into())).collect())
}

/// Calls `solve` with right-hand sides that have the batch dims of `a`. Where `a` would be broadcast, those that
/// share a matrix become more columns instead, so it is neither copied nor factored again.
fn broadcasting(a: &Tensor, b: &Tensor, solve: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let batch = broadcast_shapes(batch_of(a), batch_of(b))
        .map_err(|_| invalid!("batch dims must match or broadcast, got {:?} and {:?}", a.shape(), b.shape()))?;
    if batch_of(a) == batch_of(b) {
        return solve(b);
    }
    let (added, [rows, columns]) = (batch.len() + 2 - a.dims(), size_of(b));
    let is_shared = |dim: &usize| *dim < added || a.shape()[dim - added] == 1;
    let mut order: Shape = (0..batch.len()).collect();
    order.sort_by_key(is_shared);
    order.extend([batch.len() + 1, batch.len()]);
    in_order(&expanded(b, &batched(&batch, &[rows, columns]))?, &order, |b| {
        let count = (0..batch.len()).filter(is_shared).map(|dim| batch[dim]).product::<usize>() * columns;
        let joined = reshaped(b, &batched(batch_of(a), &[count, rows]))?;
        reshaped(&matrix_transpose(&solve(&matrix_transpose(&joined))?), b.shape())
    })
}

/// Checks the right-hand sides of `A X = B`, or else of `X A = B`, and gives them in the dtype to work in.
fn right_sides(a: &Tensor, b: &Tensor, left: bool) -> Result<Tensor> {
    same_dtype(a, b)?;
    let (wide, dim) = (matrices("B", b)?, usize::from(!left));
    ensure!(
        size_of(a)[dim] == size_of(b)[dim],
        "B must have as many {} as A, got {:?} for B and {:?} for A",
        if left { "rows" } else { "columns" },
        b.shape(),
        a.shape()
    );
    Ok(wide)
}

/// Whether `b` is one vector, or one for each matrix of `a`.
fn is_vectors(a: &Array, b: &Array) -> bool {
    b.dims() == 1 || b.shape() == &a.shape()[..a.dims() - 1]
}

/// `aᵀ b`.
fn inner(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    matmul(&matrix_transpose(a), b)
}

/// `a bᵀ`.
fn outer(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    matmul(a, &matrix_transpose(b))
}

fn transposed_if(transposes: bool, x: &Tensor) -> Tensor {
    if transposes { matrix_transpose(x) } else { x.clone() }
}

/// The symmetric matrices that have the lower triangles of `x`.
fn mirrored(x: &Tensor) -> Result<Tensor> {
    let size = size_of(x)[0];
    // A copy transposes far quicker than a formula reads across its operand.
    let (x, turned) = (&contiguous(x)?, &contiguous(&matrix_transpose(x))?);
    r#where(turned.into(), &above_diagonal(size, size, 0, x.device())?, x.into())
}
