//! Square systems, inverses and determinants, from the factorisation `P A = L U`.

use super::triangular::substitute;
use super::*;
use crate::autograd::{Backward, Gradients, mode};
use crate::ops::create::positions;
use crate::ops::elementwise::{mul, neg, sign};
use crate::ops::indexing::{gather, scattered};
use crate::ops::reduce::{ReducedDims, prod};
use crate::ops::statistics::norm;
use crate::ops::view::{diagonal, unsqueeze};

/// All three are constants to the tape.
struct Lu {
    /// `L` below the diagonal, and `U` from it up.
    factors: Tensor,
    /// A column of the rows of `A`, in the order that `P` gives them.
    order: Tensor,
    /// The determinant of `P`, with the batch's shape.
    sign: Tensor,
}

impl Lu {
    fn of(a: &Tensor) -> Result<Lu> {
        let size = size_of(a)[0];
        let results = on_host(Routine::Lu, &[a], &[[size, size], [size, 1], [1, 1]])?;
        let (order, sign) = (cast(&results[1], DType::I64)?, reshaped(&results[2], batch_of(a))?);
        Ok(Lu { factors: results[0].clone(), order, sign })
    }

    /// Starts a record whose first input is the matrix. Its rule gets this back from [`Lu::saved`].
    fn record<'a>(&self, inputs: &'a [Option<&'a Tensor>]) -> Record<'a> {
        let arrays = [&self.factors, &self.order, &self.sign].map(|x| x.array().clone());
        Record::new(inputs).save_inputs([0]).save_statistics(&arrays)
    }

    fn saved(pass: &Backward) -> Result<Lu> {
        Ok(Lu { factors: pass.statistic(0)?.into(), order: pass.statistic(1)?.into(), sign: pass.statistic(2)?.into() })
    }

    /// `A⁻¹ B`, or `A⁻ᵀ B`, for equal batch dims. Gradients reach `a`, which is the matrix that was factored.
    fn solve(&self, a: &Tensor, b: &Tensor, transposed: bool) -> Result<Tensor> {
        let (order, rows, sides) = (&expanded(&self.order, b.shape())?, b.dims() - 2, &b.detach());
        let x = if transposed {
            let factors = &matrix_transpose(&self.factors);
            let shuffled = substitute(factors, &substitute(factors, sides, false, false)?, true, true)?;
            scattered(b.shape(), 0.into(), rows, order, &shuffled, false)?
        } else {
            let halfway = substitute(&self.factors, &gather(sides, -2, order)?, false, true)?;
            substitute(&self.factors, &halfway, true, false)?
        };
        Ok(self.record(&[Some(a), Some(b)]).save_output(&x).joint_rule(x.array().clone(), move |pass| {
            let db = Lu::saved(pass)?.solve(&pass.input(0)?, pass.grad(), !transposed)?;
            let da = || {
                let (negated, x) = (&neg(&db)?, &pass.output()?);
                if transposed { outer(x, negated) } else { outer(negated, x) }
            };
            Ok(Gradients::from_iter([pass.needed()[0].then(da).transpose()?, Some(db)]))
        }))
    }

    /// `A⁻¹`, whose gradient reaches `a`.
    fn inverse(&self, a: &Tensor) -> Result<Tensor> {
        let columns = positions(&[size_of(a)[0], 1], a.device())?;
        let turned =
            compute!(Typing::Predicate, [&columns, &matrix_transpose(&self.order)], |column, row| column.eq(row))?;
        let halfway = substitute(&self.factors, &matrix_transpose(&cast(&turned, a.dtype())?), false, true)?;
        let inverse = substitute(&self.factors, &halfway, true, false)?;
        Ok(Record::new(&[Some(a)]).save_output(&inverse).rule(inverse.array().clone(), |pass, _| {
            let inverse = &pass.output()?;
            neg(&inner(inverse, &outer(pass.grad(), inverse)?)?)
        }))
    }

    /// `A⁻ᵀ` times one number for each matrix.
    fn scaled_inverse_transpose(&self, a: &Tensor, scales: &Tensor) -> Result<Tensor> {
        mul(&matrix_transpose(&self.inverse(a)?), &reshaped(scales, &batched(batch_of(a), &[1, 1]))?)
    }

    fn pivots(&self) -> Result<Tensor> {
        diagonal(&self.factors, 0, -2, -1)
    }

    fn determinant(&self) -> Result<Tensor> {
        mul(&prod(&self.pivots()?, Some(vec![-1]), false)?, &self.sign)
    }

    /// The factors of a matrix within rounding of this one, with no pivot of 0.
    fn nudged(self) -> Result<Lu> {
        let factors = &self.factors;
        let largest = norm(factors, f64::INFINITY, Some(vec![-2, -1]), true)?;
        let factors = compute!(
            Typing::FloatOnly,
            [factors, &identities(factors, size_of(factors))?, &largest, epsilon(factors.dtype())],
            |value, is_pivot, largest, eps| select(is_pivot * value.eq(0.0), eps * (largest + largest.eq(0.0)), value)
        )?;
        Ok(Lu { factors, ..self })
    }
}

fn solve(a: &Tensor, b: &Tensor, left: bool) -> Result<Tensor> {
    let matrix = &transposed_if(!left, &square_matrices("A", a)?);
    let has_vectors = is_vectors(a, b);
    ensure!(left || !has_vectors, "with left: false, B must hold matrices, got shape {:?}", b.shape());
    let sides = right_sides(a, &if has_vectors { unsqueeze(b, -1)? } else { b.clone() }, left)?;
    let x = broadcasting(matrix, &transposed_if(!left, &sides), |b| Lu::of(matrix)?.solve(matrix, b, false))?;
    cast(&if has_vectors { reshaped(&x, &x.shape()[..x.dims() - 1])? } else { transposed_if(!left, &x) }, a.dtype())
}

fn inv(x: &Tensor) -> Result<Tensor> {
    let a = &square_matrices("A", x)?;
    cast(&Lu::of(a)?.inverse(a)?, x.dtype())
}

fn det(x: &Tensor) -> Result<Tensor> {
    let a = &square_matrices("A", x)?;
    let lu = Lu::of(a)?;
    let value = lu.determinant()?;
    let value = lu.record(&[Some(a)]).save_output(&value).rule(value.array().clone(), |pass, _| {
        let (lu, a) = (Lu::saved(pass)?, &pass.input(0)?);
        if mode::get().grad_enabled || a.size() == 0 {
            return lu.scaled_inverse_transpose(a, &mul(pass.grad(), &pass.output()?)?);
        }
        // det(A) A⁻ᵀ has a limit at a singular matrix, and a neighbour gives it. Its own derivative would be noise.
        let lu = lu.nudged()?;
        lu.scaled_inverse_transpose(a, &mul(pass.grad(), &lu.determinant()?)?)
    });
    cast(&value, x.dtype())
}

fn sign_and_logarithm(x: &Tensor) -> Result<[Tensor; 2]> {
    let a = &square_matrices("A", x)?;
    let lu = Lu::of(a)?;
    let pivots = &lu.pivots()?;
    let signs = mul(&prod(&sign(pivots)?, Some(vec![-1]), false)?, &lu.sign)?;
    let along = ReducedDims::new(pivots, Some(vec![-1]), false)?;
    let logarithm = total!(along, Typing::FloatOnly, [pivots], |pivot| pivot.abs().log())?;
    let logarithm = lu.record(&[Some(a)]).rule(logarithm.array().clone(), |pass, _| {
        Lu::saved(pass)?.scaled_inverse_transpose(&pass.input(0)?, pass.grad())
    });
    Ok([signs, logarithm])
}

fn slogdet(x: &Tensor) -> Result<Vec<Tensor>> {
    cast_all(&sign_and_logarithm(x)?, x.dtype())
}

fn logdet(x: &Tensor) -> Result<Tensor> {
    let [sign, logarithm] = &sign_and_logarithm(x)?;
    compute!(Typing::Exactly(x.dtype()), [logarithm, sign, f64::NAN], |logarithm, sign, nan| {
        select(sign.lt(0.0), nan, logarithm)
    })
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    solve(input, other, left),
    #[autocast(Float32)]
    inv(input),
    #[autocast(Float32)]
    det(input),
    #[autocast(Float32)]
    slogdet(input),
    #[autocast(Float32)]
    logdet(input),
];
