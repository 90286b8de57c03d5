//! Solving with a triangle, and Cholesky's factorisation into one.

use super::*;
use crate::autograd::Gradients;
use crate::ops::elementwise::{mul, neg};
use crate::ops::rearrange::{tril, triu};

/// `A⁻¹ B`, for equal batch dims. It reads one triangle of `A`, without the diagonal if that is `unit`.
pub fn substitute(a: &Tensor, b: &Tensor, upper: bool, unit: bool) -> Result<Tensor> {
    // A matrix that lies by rows is passed as its transpose, which needs no copy.
    let transposed = a.layout().is_contiguous();
    let routine = Routine::TriangularSolve { upper: upper != transposed, unit, transposed };
    let x = on_host(routine, &[&transposed_if(transposed, &a.detach()), b], &[size_of(b)])?.remove(0);
    Ok(Record::new(&[Some(a), Some(b)]).save_inputs([0]).save_output(&x).joint_rule(x.array().clone(), move |pass| {
        let db = substitute(&matrix_transpose(&pass.input(0)?), pass.grad(), !upper, unit)?;
        let da = || {
            let whole = outer(&neg(&db)?, &pass.output()?)?;
            if upper { triu(&whole, unit.into()) } else { tril(&whole, -i64::from(unit)) }
        };
        Ok(Gradients::from_iter([pass.needed()[0].then(da).transpose()?, Some(db)]))
    }))
}

fn solve_triangular(a: &Tensor, b: &Tensor, upper: bool, left: bool, unit: bool) -> Result<Tensor> {
    // X A = B is Aᵀ Xᵀ = Bᵀ.
    let triangle = &transposed_if(!left, &square_matrices("A", a)?);
    let sides = &transposed_if(!left, &right_sides(a, b, left)?);
    let x = broadcasting(triangle, sides, |b| substitute(triangle, b, upper == left, unit))?;
    cast(&transposed_if(!left, &x), a.dtype())
}

fn cholesky(x: &Tensor, upper: bool) -> Result<Tensor> {
    let a = &transposed_if(upper, &square_matrices("input", x)?);
    let lower = on_host(Routine::Cholesky, &[a], &[size_of(a)])?.remove(0);
    let lower = Record::new(&[Some(a)]).save_output(&lower).rule(lower.array().clone(), |pass, _| {
        // L⁻ᵀ S L⁻¹, where S is half the symmetric matrix with the lower triangle of Lᵀ dL.
        let upper = &matrix_transpose(&pass.output()?);
        let middle = mul(&mirrored(&matmul(upper, pass.grad())?)?, 0.5)?;
        substitute(upper, &matrix_transpose(&substitute(upper, &middle, true, false)?), true, false)
    });
    cast(&transposed_if(upper, &lower), x.dtype())
}

fn cholesky_solve(b: &Tensor, factor: &Tensor, upper: bool) -> Result<Tensor> {
    let lower = &transposed_if(upper, &square_matrices("the factor", factor)?);
    let solve = |b: &Tensor| substitute(&matrix_transpose(lower), &substitute(lower, b, false, false)?, true, false);
    cast(&broadcasting(lower, &right_sides(factor, b, true)?, solve)?, b.dtype())
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    cholesky(input, upper),
    #[autocast(Float32)]
    cholesky_solve(input, input2, upper),
    #[autocast(Float32)]
    solve_triangular(input, other, upper, left, unitriangular),
];
