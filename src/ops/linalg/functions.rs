//! Functions of a matrix: its pseudo-inverse and least squares, its norms, and its exponential.

use super::orthogonal::{singular_factors, svdvals};
use super::*;
use crate::ops::argument::{Argument, Value};
use crate::ops::create::zeros;
use crate::ops::elementwise::{add, div, mul, ne, sub};
use crate::ops::join::cat;
use crate::ops::reduce::{ReducedDims, max, min, sum};
use crate::ops::statistics::norm;
use crate::ops::transfer::widened;
use crate::ops::view::{narrowed, permuted, unsqueeze};

/// `A⁺`, and as columns off the tape the singular values and what `A⁺` has in their place. Values up to `atol`,
/// or `rtol` times the largest, count as 0.
fn pseudo_inverse(a: &Tensor, atol: f64, rtol: Option<f64>) -> Result<[Tensor; 3]> {
    let [rows, columns] = size_of(a);
    let rtol = rtol.unwrap_or(if atol > 0.0 { 0.0 } else { epsilon(a.dtype()) * rows.max(columns) as f64 });
    ensure!(!atol.is_nan() && !rtol.is_nan(), "a tolerance must be a number, got NaN");
    let [u, s, v] = singular_factors(&a.detach(), false)?;
    let largest = narrowed(&s, s.dims() - 2, 0, rows.min(columns).min(1));
    let inverted = compute!(Typing::FloatOnly, [&s, &largest, atol.max(0.0), rtol], |s, largest, atol, rtol| {
        select(s.gt(atol.max(rtol * largest)), 1.0 / s, 0.0)
    })?;
    let inverse = outer(&mul(&v, &matrix_transpose(&inverted))?, &u)?;
    let inverse =
        Record::new(&[Some(a)]).save_inputs([0]).save_output(&inverse).rule(inverse.array().clone(), move |pass, _| {
            // The same holds of the transposes, and for a wide matrix the products in between are small.
            let is_tall = rows > columns;
            let [a, p, g] = &[pass.input(0)?, pass.output()?, pass.grad().clone()].map(|x| transposed_if(is_tall, &x));
            // -Pᵀ G Pᵀ + (I - A P) Gᵀ P Pᵀ + Pᵀ P Gᵀ (I - P A)
            let k = &inner(g, p)?;
            let within = sub(&sub(k, &matmul(&matmul(a, p)?, k)?)?, &matrix_transpose(k))?;
            let beyond = matmul(&inner(p, p)?, &sub(&matrix_transpose(g), &matmul(k, a)?)?)?;
            Ok(transposed_if(is_tall, &add(&outer(&within, p)?, &beyond)?))
        });
    Ok([inverse, s, inverted])
}

fn pinv(x: &Tensor, atol: f64, rtol: Option<f64>, hermitian: bool) -> Result<Tensor> {
    let a = match hermitian {
        // As in PyTorch, the gradient is that of the whole matrix, although one triangle is read.
        true => square_matrices("input", x)
            .and_then(|a| Ok(passing_gradient(&a, mirrored(&a.detach())?.array().clone())))?,
        false => matrices("input", x)?,
    };
    cast(&pseudo_inverse(&a, atol, rtol)?[0], x.dtype())
}

/// Gives the solution, the squared residuals of a tall system, the rank and the singular values.
fn lstsq(x: &Tensor, b: &Tensor, rcond: Option<f64>) -> Result<Vec<Tensor>> {
    let a = &matrices("A", x)?;
    let has_vectors = is_vectors(a, b);
    let sides = &right_sides(x, &if has_vectors { unsqueeze(b, -1)? } else { b.clone() }, true)?;
    let [inverse, values, inverted] = &pseudo_inverse(a, 0.0, rcond)?;
    let mut solution = matmul(inverse, sides)?;
    let residuals = if size_of(a)[0] > size_of(a)[1] {
        let down = ReducedDims::new(&solution, Some(vec![-2]), false)?;
        total!(down, Typing::FloatOnly, [&matmul(a, &solution)?, sides], |found, wanted| (found - wanted).square())?
    } else {
        zeros(&[0], a)?
    };
    if has_vectors {
        solution = reshaped(&solution, &solution.shape()[..solution.dims() - 1])?;
    }
    let values = if a.requires_grad() { svdvals(a)? } else { reshaped(values, &values.shape()[..a.dims() - 1])? };
    let mut results = cast_all(&[solution, residuals, values], x.dtype())?;
    results.insert(2, sum(&ne(inverted, 0.into())?, Some(vec![-2, -1]), false)?);
    Ok(results)
}

#[derive(Clone, Copy)]
enum Order {
    Frobenius,
    Nuclear,
    /// ±1, ±2 or ±∞.
    Induced(f64),
}

impl<'a> Argument<'a> for Order {
    fn expected() -> String {
        "'fro', 'nuc', or 1, 2 or Infinity with either sign".into()
    }

    fn typescript() -> String {
        "'fro' | 'nuc' | number".into()
    }

    fn from_value(value: &'a Value) -> Option<Self> {
        match <&str>::from_value(value) {
            Some("fro") => Some(Order::Frobenius),
            Some("nuc") => Some(Order::Nuclear),
            _ => f64::from_value(value).filter(|p| [1.0, 2.0, f64::INFINITY].contains(&p.abs())).map(Order::Induced),
        }
    }
}

fn matrix_norm(x: &Tensor, order: Order, dims: &[i64], keepdim: bool) -> Result<Tensor> {
    matrices("A", x)?;
    let [rows, columns] = distinct_axes(dims, x.dims())?[..] else { bail!("dim must name two dims, got {dims:?}") };
    let others = (0..x.dims()).filter(|&dim| dim != rows && dim != columns);
    let moved = permuted(x, &others.chain([rows, columns]).collect::<Shape>());
    let last = || Some(vec![-1]);
    let norms = widened(&moved, |a| match order {
        Order::Frobenius => norm(a, 2.0, Some(vec![-2, -1]), false),
        Order::Nuclear => sum(&svdvals(a)?, last(), false),
        Order::Induced(p) if p > 0.0 && size_of(a).contains(&0) => sum(a, Some(vec![-2, -1]), false),
        Order::Induced(p) => {
            let sums = |dim| norm(a, 1.0, Some(vec![dim]), false);
            let candidates = if p.abs() == 2.0 { svdvals(a)? } else { sums(if p.abs() == 1.0 { -2 } else { -1 })? };
            if p > 0.0 { max(&candidates, last(), false) } else { min(&candidates, last(), false) }
        }
    })?;
    if keepdim { reshaped(&norms, &resized(&resized(x.shape(), rows, 1), columns, 1)) } else { Ok(norms) }
}

fn exponential(a: &Tensor) -> Result<Tensor> {
    let result = on_host(Routine::MatrixExp, &[a], &[size_of(a)])?.remove(0);
    Ok(Record::new(&[Some(a)]).save_inputs([0]).rule(result.array().clone(), |pass, _| {
        let (a, grad) = (&matrix_transpose(&pass.input(0)?), pass.grad());
        if a.size() == 0 {
            return Ok(grad.clone());
        }
        // The gradient is the upper right block of exp([[Aᵀ, G], [0, Aᵀ]]). It is linear in G, and a large G would
        // cost digits, so that is scaled.
        let largest = norm(&grad.detach(), f64::INFINITY, Some(vec![-2, -1]), true)?;
        let scale = &compute!(Typing::FloatOnly, [&largest], |largest| largest + largest.eq(0.0))?;
        let halves = [cat(&[a, &div(grad, scale)?], -1)?, cat(&[&zeros(a.shape(), a)?, a], -1)?];
        let (blocks, size) = (exponential(&cat(&halves.each_ref(), -2)?)?, size_of(a)[0]);
        mul(&narrowed(&narrowed(&blocks, a.dims() - 2, 0, size), a.dims() - 1, size, size), scale)
    }))
}

fn matrix_exp(x: &Tensor) -> Result<Tensor> {
    cast(&exponential(&square_matrices("input", x)?)?, x.dtype())
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    pinv(input, atol, rtol, hermitian),
    #[autocast(Float32)]
    lstsq(input, other, rcond),
    #[autocast(Float32)]
    matrix_norm(input, ord, &dim, keepdim),
    #[autocast(Float32)]
    matrix_exp(input),
];
