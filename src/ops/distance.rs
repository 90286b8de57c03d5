//! Distances between rows, and the losses that pull some together and push others apart.

use super::argument::choice;
use super::create::{full, zeros_like};
use super::elementwise::{minimum, mul, pow, sqrt};
use super::formula::promote;
use super::join::cat;
use super::loss::Reduction;
use super::matmul::{matmul, matrix_transpose};
use super::prelude::*;
use super::reduce::ReducedDims;
use super::statistics::norm;
use super::view::{regrouped, unsqueeze};
use crate::tensor::layout::broadcast_shapes;

choice!(ComputeMode {
    Automatic = "use_mm_for_euclid_dist_if_necessary",
    Product = "use_mm_for_euclid_dist",
    Direct = "donot_use_mm_for_euclid_dist",
});

/// PyTorch's choice: beyond this many rows, Euclidean distances come from a product, which is quicker and less exact.
const FEW_ROWS: usize = 25;

fn last_dim(x: &Tensor, keepdim: bool) -> Result<ReducedDims> {
    ReducedDims::new(x, Some(vec![-1]), keepdim)
}

/// |a - b|² = -2 a·b + |a|² + |b|², which is one product of rows that are two elements longer.
fn distances_by_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let extras = |x: &Tensor| -> Result<[Tensor; 2]> {
        let squares = total!(last_dim(x, true)?, Typing::FloatOnly, [x], |x| x.square())?;
        Ok([full(squares.shape(), Scalar::Int(1), x.dtype(), x.device().clone())?, squares])
    };
    let ([a_ones, a_squares], [b_ones, b_squares]) = (&extras(a)?, &extras(b)?);
    let (left, right) = (cat(&[&mul(a, -2.0)?, a_squares, a_ones], -1)?, cat(&[b, b_ones, b_squares], -1)?);
    compute!(Typing::FloatOnly, [&matmul(&left, &matrix_transpose(&right))?], |square| square.max(0.0).sqrt(),
        gradient: |y, g| [select(y.eq(0.0), 0.0, g / (2.0 * y))])
}

/// Neither the distances nor their gradients store the differences, which would be larger by a whole dim.
fn distances(a: &Tensor, b: &Tensor, p: f64) -> Result<Tensor> {
    let dims = a.dims().max(b.dims()) + 1;
    let spaced =
        |x: &Tensor, dim| unsqueeze(&reshaped(x, &regrouped(x.shape(), 0..0, &vec![1; dims - 1 - x.dims()]))?, dim);
    let (a, b, float) = (&spaced(a, -2)?, &spaced(b, -3)?, Typing::FloatOnly);
    let (x, y, over) = (&a.detach(), &b.detach(), last_dim(a, true)?);
    let lengths = match p {
        0.0 => total!(over, float, [x, y], |x, y| x.ne(y)),
        _ if p == 1.0 || a.size() == 0 => total!(over, float, [x, y], |x, y| (x - y).abs()),
        2.0 => sqrt(&total!(over, float, [x, y], |x, y| (x - y).square())?),
        f64::INFINITY => over.largest_of(crate::program!(|x, y| [(x - y).abs()]), [x, y]),
        _ => {
            let powers = formula!(|x, y, p| (x - y).abs().pow(p), gradient: |_, _g| []);
            pow(&over.sum_of(powers, float, &[x.into(), y.into(), p.into()])?, (1.0 / p).into())
        }
    }?;
    let inputs = [Some(a), Some(b)];
    let lengths =
        Record::new(&inputs).save_inputs(0..2).save_output(&lengths).rule(lengths.array().clone(), move |pass, own| {
            let (x, other, length, g) = (&pass.input(own)?, &pass.input(1 - own)?, &pass.output()?, pass.grad());
            let over = ReducedDims::new(x, Some(vec![-2 - own as i64]), true)?;
            let scale =
                || compute!(float, [g, length, p], |g, length, p| select(length.eq(0.0), 0.0, g * length.pow(1.0 - p)));
            match p {
                0.0 => zeros_like(x),
                1.0 => total!(over, float, [x, other, g], |x, other, g| g * (x - other).sign()),
                2.0 => total!(over, float, [x, other, &scale()?], |x, other, scale| scale * (x - other)),
                f64::INFINITY => total!(over, float, [x, other, g, length], |x, other, g, length| {
                    select((x - other).abs().eq(length), g * (x - other).sign(), 0.0)
                }),
                _ => total!(over, float, [x, other, &scale()?, p], |x, other, scale, p| {
                    select(x.eq(other), 0.0, scale * (x - other).abs().pow(p - 1.0).copysign(x - other))
                }),
            }
        });
    reshaped(&lengths, &lengths.shape()[..dims - 1])
}

fn cdist(x1: &Tensor, x2: &Tensor, p: f64, mode: ComputeMode) -> Result<Tensor> {
    ensure!(p >= 0.0, "p must be 0 or more, got {p}");
    needs_float(x1)?;
    same_dtype(x1, x2)?;
    let shapes = (x1.shape().split_last_chunk(), x2.shape().split_last_chunk());
    let (Some((batch1, &[m, width])), Some((batch2, &[n, other]))) = shapes else {
        bail!("needs tensors of 2 or more dims, got {:?} and {:?}", x1.shape(), x2.shape());
    };
    ensure!(width == other, "rows must have one length, got {:?} and {:?}", x1.shape(), x2.shape());
    broadcast_shapes(batch1, batch2)?;
    let (a, b) = (&cast(x1, x1.dtype().compute())?, &cast(x2, x1.dtype().compute())?);
    if p == 2.0 && (mode == ComputeMode::Product || (mode == ComputeMode::Automatic && m.max(n) > FEW_ROWS)) {
        return cast(&distances_by_product(a, b)?, x1.dtype());
    }
    cast(&distances(a, b, p)?, x1.dtype())
}

fn pairwise_distance(a: &Tensor, b: &Tensor, p: f64, eps: f64, keepdim: bool) -> Result<Tensor> {
    norm(&compute!(Typing::Float, [a, b, eps], |a, b, eps| a - b + eps)?, p, Some(vec![-1]), keepdim)
}

/// `max(x, 0)`, without a gradient at 0.
fn hinge(x: Expr) -> Expr {
    select(x.le(0.0), 0.0, &x)
}

fn same_dims(tensors: [&Tensor; 3]) -> Result<()> {
    let [a, b, c] = tensors.map(|x| x.shape());
    ensure!(a.len() == b.len() && a.len() == c.len(), "all three must have as many dims, got {a:?}, {b:?} and {c:?}");
    Ok(())
}

#[expect(clippy::too_many_arguments, reason = "they are PyTorch's")]
fn triplet_margin_loss(
    anchor: &Tensor,
    positive: &Tensor,
    negative: &Tensor,
    margin: f64,
    p: f64,
    eps: f64,
    swap: bool,
    reduction: Reduction,
) -> Result<Tensor> {
    ensure!(margin > 0.0, "margin must be above 0, got {margin}");
    same_dims([anchor, positive, negative])?;
    let distance = |a, b| pairwise_distance(a, b, p, eps, false);
    let (near, mut far) = (distance(anchor, positive)?, distance(anchor, negative)?);
    if swap {
        far = minimum(&far, &distance(positive, negative)?)?;
    }
    let operands = &[(&near).into(), (&far).into(), margin.into()];
    reduction.of(promote(operands), operands, formula!(|near, far, margin| hinge(margin + near - far)))
}

fn margin_ranking_loss(a: &Tensor, b: &Tensor, target: &Tensor, margin: f64, reduction: Reduction) -> Result<Tensor> {
    same_dims([a, b, target])?;
    let operands = &[a.into(), b.into(), target.into(), margin.into()];
    reduction.of(promote(operands).or_float(), operands, formula!(|a, b, sign, margin| hinge(margin - sign * (a - b))))
}

fn cosine_embedding_loss(a: &Tensor, b: &Tensor, target: &Tensor, margin: f64, reduction: Reduction) -> Result<Tensor> {
    ensure!(
        target.dims() <= 1 && [a.dims(), b.dims()] == [target.dims() + 1; 2],
        "needs two vectors and one target, or two matrices and a target for each row, got {:?}, {:?} and {:?}",
        a.shape(),
        b.shape(),
        target.shape()
    );
    let dtype = a.dtype().promote(b.dtype()).or_float();
    let dot = |a, b| total!(last_dim(a, false)?, Typing::Exactly(dtype.compute()), [a, b], |a, b| a * b);
    let losses = formula!(|ab, aa, bb, target, margin| {
        let cosine = &(ab / ((aa + 1e-12) * (bb + 1e-12)).sqrt());
        select(target.eq(1.0), 1.0 - cosine, select(target.eq(-1.0), hinge(cosine - margin), 0.0))
    });
    let [ab, aa, bb] = &[dot(a, b)?, dot(a, a)?, dot(b, b)?];
    reduction.of(dtype, &[ab.into(), aa.into(), bb.into(), target.into(), margin.into()], losses)
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    cdist(x1, x2, p, compute_mode),
    #[autocast(Float32)]
    pairwise_distance(x1, x2, p, eps, keepdim),
    #[autocast(Float32)]
    triplet_margin_loss(anchor, positive, negative, margin, p, eps, swap, reduction),
    #[autocast(Float32)]
    margin_ranking_loss(input1, input2, target, margin, reduction),
    #[autocast(Float32)]
    cosine_embedding_loss(input1, input2, target, margin, reduction),
];
