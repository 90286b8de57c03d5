//! QR, and the eigenvalue and singular value decompositions.

use super::triangular::substitute;
use super::*;
use crate::autograd::{Gradients, mode};
use crate::ops::argument::choice;
use crate::ops::create::zeros;
use crate::ops::elementwise::{add, div, mul, sub};
use crate::ops::rearrange::{padded, tril};
use crate::ops::view::narrowed;

/// The gradient of a matrix, from its factors and whichever of their gradients have arrived.
type Rule = fn(&[Tensor], &[Option<Tensor>]) -> Result<Tensor>;

/// Factors `a`, on the tape.
fn factored(a: &Tensor, routine: Routine, sizes: Vec<[usize; 2]>, rule: Rule) -> Result<Vec<Tensor>> {
    let arrays: Vec<_> = on_host(routine, &[a], &sizes)?.iter().map(|factor| factor.array().clone()).collect();
    Ok(Record::new(&[Some(a)]).save_inputs([0]).save_statistics(&arrays).many(arrays, move |pass| {
        // Saved factors are constants to the tape, so a gradient that is itself recorded needs them made anew.
        let factors = match mode::get().grad_enabled {
            true => factored(&pass.input(0)?, routine, sizes.clone(), rule)?,
            false => (0..sizes.len()).map(|index| pass.statistic(index).map(Tensor::from)).collect::<Result<_>>()?,
        };
        Ok(Gradients::from_iter([Some(rule(&factors, pass.grads())?)]))
    }))
}

/// The gradient of any factor needs the orthogonal ones.
fn is_recorded(a: &Tensor) -> bool {
    Record::new(&[Some(a)]).is_active()
}

fn or_zeros(gradient: &Option<Tensor>, factor: &Tensor) -> Result<Tensor> {
    gradient.clone().map_or_else(|| zeros(factor.shape(), factor), Ok)
}

/// The first `count` columns.
fn leading(x: &Tensor, count: usize) -> Tensor {
    narrowed(x, x.dims() - 1, 0, count)
}

/// A column for each matrix, as a vector.
fn as_vectors(columns: &Tensor) -> Result<Tensor> {
    reshaped(columns, &columns.shape()[..columns.dims() - 1])
}

choice!(QrMode { Reduced = "reduced", Complete = "complete", R = "r" });

fn qr_gradient(factors: &[Tensor], gradients: &[Option<Tensor>]) -> Result<Tensor> {
    let (r, q) = (&factors[0], &factors[1]);
    let (rows, [middle, columns]) = (size_of(q)[0], size_of(r));
    ensure!(middle <= columns, "a tall matrix has no gradient in mode 'complete'. Use mode 'reduced'");
    let (dr, dq) = (&or_zeros(&gradients[0], r)?, &or_zeros(&gradients[1], q)?);
    let mixed = sub(&outer(r, dr)?, &inner(dq, q)?)?;
    // X R⁻ᵀ, for the square part of R.
    let divided = |x: &Tensor| substitute(&leading(r, middle), &matrix_transpose(x), true, false);
    if rows >= columns {
        return Ok(matrix_transpose(&divided(&add(&matmul(q, &mirrored(&mixed)?)?, dq)?)?));
    }
    let square = matrix_transpose(&divided(&matmul(q, &tril(&sub(&mixed, &matrix_transpose(&mixed))?, 0)?)?)?);
    add(&padded(&square, vec![(r.dims() - 1, 0, columns - rows)], Scalar::Int(0))?, &matmul(q, dr)?)
}

fn qr(x: &Tensor, mode: QrMode) -> Result<Vec<Tensor>> {
    let a = &matrices("A", x)?;
    let [rows, columns] = size_of(a);
    let middle = if mode == QrMode::Complete { rows } else { rows.min(columns) };
    let mut sizes = vec![[middle, columns]];
    sizes.extend((mode != QrMode::R || is_recorded(a)).then_some([rows, middle]));
    let factors = factored(a, Routine::Qr, sizes, qr_gradient)?;
    let q = if mode == QrMode::R { zeros(&[0], a)? } else { factors[1].clone() };
    cast_all(&[q, factors[0].clone()], x.dtype())
}

choice!(Uplo { Lower = "L", Upper = "U" });

/// How the orthogonal `vectors` turn, given their gradient: the skew part of `Vᵀ dV`, doubled.
fn turning(vectors: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let product = inner(vectors, gradient)?;
    sub(&product, &matrix_transpose(&product))
}

/// `turns[i, j] / (values[j] - values[i])`, with `dvalues` on the diagonal. Both of those are columns.
fn over_gaps(turns: &Tensor, values: &Tensor, dvalues: &Tensor) -> Result<Tensor> {
    let is_diagonal = identities(turns, size_of(turns))?;
    compute!(
        Typing::FloatOnly,
        [turns, values, &matrix_transpose(values), dvalues, &is_diagonal],
        |turn, of_row, of_column, dvalue, is_diagonal| {
            select(is_diagonal, dvalue, turn / select(is_diagonal, 1.0, of_column - of_row))
        }
    )
}

fn eigh_gradient(factors: &[Tensor], gradients: &[Option<Tensor>]) -> Result<Tensor> {
    let (values, vectors, dvalues) = (&factors[0], &factors[1], &or_zeros(&gradients[0], &factors[0])?);
    let left = match &gradients[1] {
        None => mul(vectors, &matrix_transpose(dvalues))?,
        Some(dvectors) => matmul(vectors, &over_gaps(&mul(&turning(vectors, dvectors)?, 0.5)?, values, dvalues)?)?,
    };
    outer(&left, vectors)
}

fn eigen(x: &Tensor, uplo: Uplo, with_vectors: bool) -> Result<Vec<Tensor>> {
    let a = &transposed_if(uplo == Uplo::Upper, &square_matrices("input", x)?);
    let mut sizes = vec![[size_of(a)[0], 1]];
    sizes.extend((with_vectors || is_recorded(a)).then_some(size_of(a)));
    let mut factors = factored(a, Routine::Eigh, sizes, eigh_gradient)?;
    factors[0] = as_vectors(&factors[0])?;
    cast_all(&factors[..1 + usize::from(with_vectors)], x.dtype())
}

fn eigh(x: &Tensor, uplo: Uplo) -> Result<Vec<Tensor>> {
    eigen(x, uplo, true)
}

fn eigvalsh(x: &Tensor, uplo: Uplo) -> Result<Tensor> {
    Ok(eigen(x, uplo, false)?.remove(0))
}

/// For a matrix that is not wide. The columns of a full `U` beyond its width are arbitrary, and pass no gradient.
fn svd_gradient(factors: &[Tensor], gradients: &[Option<Tensor>]) -> Result<Tensor> {
    let (s, v, ds) = (&factors[0], &factors[2], &or_zeros(&gradients[0], &factors[0])?);
    let ([rows, columns], by_column) = ([size_of(&factors[1])[0], size_of(v)[0]], &matrix_transpose(s));
    let u = &leading(&factors[1], columns);
    if gradients[1].is_none() && gradients[2].is_none() {
        return outer(&mul(u, &matrix_transpose(ds))?, v);
    }
    let (du, dv) = (&leading(&or_zeros(&gradients[1], &factors[1])?, columns), &or_zeros(&gradients[2], v)?);
    // The gaps are those of the squares: s[j]² - s[i]² is (s[j] + s[i]) (s[j] - s[i]).
    let turns = compute!(Typing::FloatOnly, [&turning(u, du)?, &turning(v, dv)?, s, by_column], |u, v, si, sj| {
        (u * sj + si * v) / select((si + sj).eq(0.0), 1.0, si + sj)
    })?;
    let mut left = matmul(u, &over_gaps(&turns, s, ds)?)?;
    if rows > columns && gradients[1].is_some() {
        // U may also move out of the space that it spans.
        let scaled = div(du, by_column)?;
        left = add(&left, &sub(&scaled, &matmul(u, &inner(u, &scaled)?)?)?)?;
    }
    outer(&left, v)
}

/// `U`, the singular values as a column, and `V`.
pub fn singular_factors(a: &Tensor, full: bool) -> Result<[Tensor; 3]> {
    let [rows, columns] = size_of(a);
    if rows < columns {
        return singular_factors(&matrix_transpose(a), full).map(|[v, s, u]| [u, s, v]);
    }
    let sizes = vec![[columns, 1], [rows, if full { rows } else { columns }], [columns, columns]];
    let factors = factored(a, Routine::Svd, sizes, svd_gradient)?;
    Ok([1, 0, 2].map(|index| factors[index].clone()))
}

fn svd(x: &Tensor, full: bool) -> Result<Vec<Tensor>> {
    let [u, s, v] = singular_factors(&matrices("A", x)?, full)?;
    cast_all(&[u, as_vectors(&s)?, matrix_transpose(&v)], x.dtype())
}

pub fn svdvals(x: &Tensor) -> Result<Tensor> {
    let a = &matrices("A", x)?;
    let values = match (is_recorded(a), size_of(a)) {
        (true, _) => singular_factors(a, false)?[1].clone(),
        (false, [rows, columns]) => on_host(Routine::Svd, &[a], &[[rows.min(columns), 1]])?.remove(0),
    };
    cast(&as_vectors(&values)?, x.dtype())
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    qr(input, mode),
    #[autocast(Float32)]
    eigh(input, uplo),
    #[autocast(Float32)]
    eigvalsh(input, uplo),
    #[autocast(Float32)]
    svd(input, full_matrices),
    #[autocast(Float32)]
    svdvals(input),
];
