//! Rotary position embeddings, which turn pairs of features by an angle that grows with the position.
//!
//! Feature `i` pairs with `i + pairs`, or if they are interleaved, with its neighbour.

use super::create::positions;
use super::elementwise::{cos, mul, neg, sin};
use super::prelude::*;
use super::view::{regrouped, reversed, unsqueeze};

/// The sizes that the features split into, and which of the two runs over a pair's members.
fn split(pairs: usize, interleaved: bool) -> ([usize; 2], usize) {
    if interleaved { ([pairs, 2], 1) } else { ([2, pairs], 0) }
}

/// The cosines and sines that [`rotate`] takes, for angles `[..., pairs]`. One table serves every layer of a model.
fn rotary_table(angles: &Tensor, interleaved: bool) -> Result<Vec<Tensor>> {
    let (sizes, member_dim) = split(1, interleaved);
    let (angles, member) = (unsqueeze(angles, member_dim as i64 - 2)?, positions(&sizes, angles.device())?);
    // A turn takes (a, b) to (a cos - b sin, b cos + a sin). A negative angle gives the first member its minus sign.
    let signed = compute!(Typing::FloatOnly, [&angles, &member], |angle, member| angle * (2.0 * member - 1.0))?;
    Ok(vec![cos(&signed)?, sin(&signed)?])
}

/// Turns `x`, `[..., features]`, in the table's precision.
pub fn rotate(x: &Tensor, cos: &Tensor, sin: &Tensor, interleaved: bool) -> Result<Tensor> {
    let (sizes, member_dim) = split(pairs_of(x)?, interleaved);
    ensure!(!cos.requires_grad() && !sin.requires_grad(), "needs angles that require no gradient");
    let last = x.dims() - 1;
    let members = reshaped(x, &regrouped(x.shape(), last..last + 1, &sizes))?;
    let turned = turn(&members, cos.clone(), sin.clone(), last + member_dim)?;
    reshaped(&turned, &regrouped(turned.shape(), turned.dims() - 2..turned.dims(), &x.shape()[last..]))
}

/// Turns the pairs along `dim`. The gradient is the opposite turn, which takes one pass where the formula's takes three.
fn turn(members: &Tensor, cos: Tensor, sin: Tensor, dim: usize) -> Result<Tensor> {
    let (x, typing) = (&members.detach(), Typing::Exactly(members.dtype()));
    let turned = compute!(typing, [x, &cos, &reversed(x, dim), &sin], |x, cos, partner, sin| x * cos + partner * sin)?;
    Ok(Record::new(&[Some(members)])
        .rule(turned.array().clone(), move |pass, _| turn(pass.grad(), cos.clone(), neg(&sin)?, dim)))
}

fn pairs_of(x: &Tensor) -> Result<usize> {
    needs_float(x)?;
    at_least_dims(x, 2)?;
    let features = x.shape()[x.dims() - 1];
    ensure!(features.is_multiple_of(2), "needs an even last size, got shape {:?}", x.shape());
    Ok(features / 2)
}

/// `x` is `[..., time, features]`.
fn rotary_embedding(x: &Tensor, offset: usize, base: f64, interleaved: bool) -> Result<Tensor> {
    let (pairs, typing) = (pairs_of(x)?, Typing::Exactly(x.dtype().compute()));
    ensure!(base > 0.0, "base must be above 0, got {base}");
    let (pair, step) = (positions(&[pairs], x.device())?, positions(&[x.shape()[x.dims() - 2], 1], x.device())?);
    let rates = compute!(typing, [&pair, base, pairs as f64], |pair, base, pairs| 1.0 / base.pow(pair / pairs))?;
    let places = compute!(typing, [&step, offset as f64], |step, offset| step + offset)?;
    let table = rotary_table(&mul(&places, &rates)?, interleaved)?;
    rotate(x, &table[0], &table[1], interleaved)
}

pub const OPS: &[Op] = ops![
    rotary_embedding(input, offset, base, interleaved),
    rotary_table(angles, interleaved),
    rotate(input, cos, sin, interleaved),
];
