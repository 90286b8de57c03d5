//! Products that are made of `matmul` or `mul`.

use super::elementwise::{add, mul};
use super::join::{stack, unbind};
use super::matmul::{linear, matmul};
use super::prelude::*;
use super::reduce::{ReducedDims, sum};
use super::view::{expanded, permuted, regrouped, unsqueeze};

/// `matmul` without its broadcasting.
fn strict(a: &Tensor, b: &Tensor, dims: [usize; 2], needs: &str) -> Result<Tensor> {
    let fits = [a.dims(), b.dims()] == dims && (a.dims() < 3 || a.shape()[0] == b.shape()[0]);
    ensure!(fits, "needs {needs}, got shapes {:?} and {:?}", a.shape(), b.shape());
    matmul(a, b)
}

fn bmm(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    strict(a, b, [3, 3], "two batches of as many matrices")
}

fn mm(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    strict(a, b, [2, 2], "two matrices")
}

fn mv(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    strict(a, b, [2, 1], "a matrix and a vector")
}

fn dot(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    strict(a, b, [1, 1], "two vectors")
}

fn kron(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dims = a.dims().max(b.dims());
    let [outer, inner] = [a, b].map(|x| regrouped(x.shape(), 0..0, &vec![1; dims - x.dims()]));
    let mut a = reshaped(a, &outer.iter().flat_map(|&size| [size, 1]).collect::<Shape>())?;
    let mut b = reshaped(b, &inner.iter().flat_map(|&size| [1, size]).collect::<Shape>())?;
    if let ([.., (2..), m], [.., (2..), n]) = (&outer[..], &inner[..]) {
        // Written out along the last two dims, both have long rows, which multiply quicker than many short ones.
        let spread =
            |x: &Tensor| contiguous_copy(&expanded(x, &regrouped(x.shape(), 2 * dims - 2..2 * dims, &[*m, *n]))?);
        (a, b) = (spread(&a)?, spread(&b)?);
    }
    reshaped(&mul(&a, &b)?, &outer.iter().zip(inner).map(|(a, b)| a.saturating_mul(b)).collect::<Shape>())
}

fn cross(a: &Tensor, b: &Tensor, dim: i64) -> Result<Tensor> {
    let along = existing_axis(dim, a)?;
    ensure!(
        a.dims() == b.dims() && [a, b].iter().all(|x| x.shape()[along] == 3),
        "needs as many dims in both, and size 3 in dim {along}, got {:?} and {:?}",
        a.shape(),
        b.shape()
    );
    same_dtype(a, b)?;
    let (a, b) = (unbind(a, dim)?, unbind(b, dim)?);
    let component =
        |i: usize, j: usize| compute!(Typing::Numeric, [&a[i], &b[j], &a[j], &b[i]], |a, b, c, d| a * b - c * d);
    stack(&[&component(1, 2)?, &component(2, 0)?, &component(0, 1)?], dim)
}

fn tensordot(a: &Tensor, b: &Tensor, of_a: &[i64], of_b: &[i64]) -> Result<Tensor> {
    ensure!(of_a.len() == of_b.len(), "needs as many dims of each, got {of_a:?} and {of_b:?}");
    same_dtype(a, b)?;
    [a, b].into_iter().try_for_each(|x| at_least_dims(x, of_a.len()))?;
    let (mut tensors, axes) =
        ([a.clone(), b.clone()], [distinct_axes(of_a, a.dims())?, distinct_axes(of_b, b.dims())?]);
    for (&i, &j) in axes[0].iter().zip(&axes[1]) {
        // A dim of size 1 broadcasts, so the other is just summed.
        let (side, dim) = match (a.shape()[i], b.shape()[j]) {
            (m, n) if m == n => continue,
            (_, 1) => (0, i),
            (1, _) => (1, j),
            _ => bail!("dim {i} of {:?} and dim {j} of {:?} must have one size", a.shape(), b.shape()),
        };
        tensors[side] = cast(&sum(&tensors[side], Some(vec![dim as i64]), true)?, a.dtype())?;
    }
    let mut shape = Shape::new();
    let [left, right] = [0, 1].map(|side| {
        let (x, summed) = (&tensors[side], &axes[side]);
        let order: Shape = (0..x.dims()).filter(|dim| !summed.contains(dim)).chain(summed.iter().copied()).collect();
        let ordered = permuted(x, &order);
        let (kept, inner) = ordered.shape().split_at(x.dims() - summed.len());
        shape.extend_from_slice(kept);
        reshaped(&ordered, &[kept.iter().product(), inner.iter().product()])
    });
    reshaped(&matmul(&left?, &transposed(&right?, 0, 1))?, &shape)
}

/// `aᵀ W b + bias`, for each output's matrix `W`.
fn bilinear(a: &Tensor, b: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let &[outputs, m, n] = weight.shape() else { bail!("weight must be [out, in1, in2], got {:?}", weight.shape()) };
    at_least_dims(a, 1)?;
    let last = a.dims() - 1;
    has_shape("input1", a, &resized(a.shape(), last, m))?;
    has_shape("input2", b, &resized(a.shape(), last, n))?;
    bias.map_or(Ok(()), |bias| has_shape("bias", bias, &[outputs]))?;
    bias.into_iter().chain([b]).try_for_each(|other| same_dtype(a, other))?;
    let half_done = linear(b, &reshaped(weight, &[outputs * m, n])?, None)?;
    let rows = &reshaped(&half_done, &regrouped(a.shape(), last..last, &[outputs]))?;
    let over = ReducedDims::new(rows, Some(vec![-1]), false)?;
    let y = cast(&total!(over, Typing::Numeric, [rows, &unsqueeze(a, -2)?], |row, a| row * a)?, a.dtype())?;
    bias.map_or(Ok(y.clone()), |bias| add(&y, bias))
}

pub const OPS: &[Op] = ops![
    #[autocast(Lower)]
    bmm(input, mat2),
    #[autocast(Lower)]
    mm(input, mat2),
    #[autocast(Lower)]
    mv(input, vec),
    #[autocast(Lower)]
    dot(input, tensor),
    kron(input, other),
    cross(input, other, dim),
    #[autocast(Lower)]
    tensordot(a, b, &dims_a, &dims_b),
    #[autocast(Lower)]
    bilinear(input1, input2, weight, bias),
];
