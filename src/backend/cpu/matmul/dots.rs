//! Products of a few rows with columns that lie along memory, as when a linear layer decodes one token.
//!
//! Each weight is used only a few times, so the time goes into reading them. They are read once, as they are stored.

use super::kernels::MicroKernels;
use super::matrix::{Matrix, blocks, even_size};
use super::tile::Base;
use super::vector::{Stored, Vector};

const MOST_ROWS: usize = 6;
pub const COLUMNS: usize = 4;

/// The dot product of each row of `a` with each of `b`, which are as long. All have adjacent values.
pub struct Dots<B> {
    pub a: Matrix,
    pub b: [*const B; COLUMNS],
}

pub type DotSums = [[f32; COLUMNS]; MOST_ROWS];

/// `c = base + a bᵀ`, where all three have adjacent columns.
///
/// # Safety
/// The operands must be valid, and nothing else may touch `c`.
pub unsafe fn by_dots<B: Stored>(kernels: &MicroKernels<B>, a: Matrix, b: Matrix<B>, c: Matrix, base: Base) {
    // Columns that are taken together lie far apart, so that each is part of one long stream from memory.
    let apart = c.columns.div_ceil(COLUMNS);
    let (height, mut sums) = (even_size(c.rows, kernels.dot_rows()), DotSums::default());
    let (adds_output, bias) = base.addends();
    for first in 0..apart {
        let columns = (0..COLUMNS).map(|j| first + j * apart).take_while(|&column| column < c.columns);
        let b = std::array::from_fn(|j| b.at((first + j * apart).min(c.columns - 1), 0).cast_const());
        for rows in blocks(0..c.rows, height) {
            // SAFETY: the rows and columns in use lie inside the operands.
            unsafe {
                kernels.dot(&Dots { a: a.with_rows(&rows), b }, &mut sums);
                for (i, sums) in rows.zip(&sums) {
                    for (j, &sum) in columns.clone().zip(sums) {
                        let sum = if adds_output { sum + *c.at(i, j) } else { sum };
                        *c.at(i, j) = bias.map_or(sum, |bias| sum + *bias.0.add(j));
                    }
                }
            }
        }
    }
}

/// # Safety
/// As for [`MicroKernels::dot`], on a processor that has `V`.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds unroll, which is what keeps the sums in registers.
pub unsafe fn multiply<V: Vector, B: Stored, const ROWS: usize>(dots: &Dots<B>, totals: &mut DotSums) {
    let (a, b): ([_; ROWS], _) = (std::array::from_fn(|i| dots.a.at(i, 0)), dots.b);
    let rest = dots.a.columns % V::LANES;
    let whole = dots.a.columns - rest;
    // SAFETY: every access is one that `Dots` describes, which the caller vouches for.
    unsafe {
        let (mut sums, mut columns) = ([[V::splat(0.0); COLUMNS]; ROWS], [V::splat(0.0); COLUMNS]);
        for step in (0..whole / V::LANES).map(|vector| vector * V::LANES) {
            for j in 0..COLUMNS {
                columns[j] = B::load(b[j].add(step));
            }
            for i in 0..ROWS {
                add_products(&mut sums[i], V::load(a[i].add(step)), &columns);
            }
        }
        if rest > 0 {
            let mut columns = [V::splat(0.0); COLUMNS];
            for j in 0..COLUMNS {
                columns[j] = B::load_first(b[j].add(whole), rest);
            }
            for i in 0..ROWS {
                add_products(&mut sums[i], V::load_first(a[i].add(whole), rest), &columns);
            }
        }
        for i in 0..ROWS {
            for j in 0..COLUMNS {
                totals[i][j] = sums[i][j].sum();
            }
        }
    }
}

#[inline(always)]
unsafe fn add_products<V: Vector>(sums: &mut [V; COLUMNS], row: V, columns: &[V; COLUMNS]) {
    for (sum, &column) in sums.iter_mut().zip(columns) {
        // SAFETY: the caller has checked that the processor has `V`.
        *sum = unsafe { sum.add_product(row, column) };
    }
}
