//! Attention's operands, head by head: which keys a head's queries may see, and which weights dropout keeps.

use crate::backend::cpu::matmul::Batch;
use crate::backend::cpu::matmul::matrix::Matrix;
use crate::backend::cpu::matmul::pack::LINE;
use crate::backend::cpu::matmul::vector::Stored;
use crate::backend::{Attention, Input};
use crate::expr::random::uniform_f32;
use crate::tensor::{Bool, DType};
use std::ops::Range;

/// Keys and values may be stored in a narrower type than the queries.
pub struct Heads<'a, T, K = T> {
    pub options: &'a Attention,
    pub q: Batch<'a, T>,
    pub k: Batch<'a, K>,
    pub v: Batch<'a, K>,
    allowed: Option<Batch<'a, Bool>>,
    added: Option<Batch<'a, T>>,
    /// Query heads for each key and value head.
    pub group: usize,
    past: usize,
    window: usize,
}

impl<'a, T: Stored, K: Stored> Heads<'a, T, K> {
    /// From q, k, v and the mask, if any.
    pub fn new(options: &'a Attention, inputs: &[Input<'a>]) -> Self {
        let (q, [k, v]) = (Batch::of(inputs[0].array()), [1, 2].map(|i| Batch::of(inputs[i].array())));
        let mask = inputs.get(3).and_then(Input::as_array);
        let allowed = mask.filter(|mask| mask.dtype() == DType::Bool).map(Batch::of);
        let added = mask.filter(|mask| mask.dtype() != DType::Bool).map(Batch::of);
        Heads { options, q, k, v, allowed, added, group: q.count() / k.count(), past: 0, window: usize::MAX }
    }

    /// For causal queries that come after `past` keys, and that each see `window` keys at most. It has no backward.
    pub fn after(self, past: usize, window: usize) -> Self {
        Heads { past, window, ..self }
    }

    /// About how many multiply-adds forward takes. With few queries, the time goes into reading the keys.
    pub fn work(&self) -> usize {
        let per_query = self.k.first.rows * (self.k.first.columns + self.v.first.columns + LINE);
        (self.k.count() * (self.group * self.q.first.rows).max(8)).saturating_mul(per_query)
    }

    /// Query head number `index`, counted across the batch.
    pub fn head(&self, index: usize) -> Head<T, K> {
        let (q, k, v) = (self.q.matrix(index), self.k.matrix(index / self.group), self.v.matrix(index / self.group));
        let (allowed, added) = (self.allowed.map(|mask| mask.matrix(index)), self.added.map(|mask| mask.matrix(index)));
        Head { options: *self.options, index, q, k, v, allowed, added, past: self.past, window: self.window }
    }
}

pub struct Head<T, K = T> {
    pub options: Attention,
    index: usize,
    pub q: Matrix<T>,
    pub k: Matrix<K>,
    pub v: Matrix<K>,
    pub allowed: Option<Matrix<Bool>>,
    pub added: Option<Matrix<T>>,
    /// See [`Heads::after`].
    pub past: usize,
    pub window: usize,
}

impl<T: Stored, K: Stored> Head<T, K> {
    /// Those of `keys` that come neither too late nor too early for all of `queries`.
    #[inline(always)]
    pub fn in_reach(&self, queries: &Range<usize>, keys: &Range<usize>) -> Range<usize> {
        if !self.options.causal {
            return keys.clone();
        }
        let start = (self.past + queries.start + 1).saturating_sub(self.window);
        start.clamp(keys.start, keys.end)..(self.past + queries.end).clamp(keys.start, keys.end)
    }

    /// `keys`, less those at either end that none of `queries` may attend to. Padding then costs nothing.
    ///
    /// # Safety
    /// The ranges must lie inside the head.
    pub unsafe fn visible(&self, queries: &Range<usize>, keys: &Range<usize>) -> Range<usize> {
        let Range { start, end } = self.in_reach(queries, keys);
        let Some(mask) = self.allowed else { return start..end };
        let (mut first, mut last) = (end, start);
        for query in queries.clone().take(if mask.row_step == 0 { 1 } else { usize::MAX }) {
            // SAFETY: the caller's promise.
            let is_allowed = |&key: &usize| unsafe { *mask.at(query, key) }.0 != 0;
            last = (last..end).rfind(is_allowed).map_or(last, |key| key + 1);
            first = (start..first.min(last)).find(is_allowed).unwrap_or(first);
        }
        first.min(last)..last
    }

    /// What dropout multiplies a weight by, if there is any, given its [position](Head::position).
    #[inline(always)]
    pub fn dropout(&self) -> Option<impl Fn(u64) -> f32 + Copy> {
        let (rate, stream) = self.options.dropout?;
        let (kept, rate) = ((1.0 / (1.0 - rate)) as f32, rate as f32);
        Some(
            #[inline(always)]
            move |position| if uniform_f32(stream, position) >= rate { kept } else { 0.0 },
        )
    }

    /// A weight's place among those of all heads.
    #[inline(always)]
    pub fn position(&self, query: usize, key: usize) -> u64 {
        ((self.index * self.q.rows + query) * self.k.rows + key) as u64
    }
}

/// Replaces each of `values` with a function of it and its element of a row of a mask.
///
/// # Safety
/// The row must have an element for each value.
#[inline(always)]
pub unsafe fn apply_mask<M: Copy>(values: &mut [f32], row: *const M, step: isize, apply: impl Fn(f32, M) -> f32) {
    // SAFETY: the caller's promise.
    unsafe {
        if step == 1 {
            values.iter_mut().enumerate().for_each(|(j, value)| *value = apply(*value, *row.add(j)));
        } else {
            values.iter_mut().zip(0..).for_each(|(value, j)| *value = apply(*value, *row.offset(j * step)));
        }
    }
}

#[inline(always)]
pub fn hide_unless(score: f32, Bool(allowed): Bool) -> f32 {
    if allowed != 0 { score } else { f32::NEG_INFINITY }
}
