//! Attention over a cache: it turns the new queries and keys, stores the keys and values, and attends to all so far.
//!
//! Each row is taken alone, on views of just the keys that it sees. So its result does not depend on the other rows.

use super::heads::Heads;
use super::scores::{Line, lanes, one_line_at_a_time, with_room};
use crate::backend::cpu::matmul::matrix::Matrix;
use crate::backend::cpu::matmul::pack::LINE;
use crate::backend::cpu::matmul::vector::Stored;
use crate::backend::cpu::matmul::{Batch, words};
use crate::backend::cpu::memory::{Pointer, elements};
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::threads;
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::{DType, Layout};
use half::f16;
use half::slice::HalfFloatSliceExt;
use std::ops::Range;

/// Values that are worth another thread's moving them.
const TASK_VALUES: usize = 8 << 10;

/// The cosines and the signed sines of some tokens, a head's width for each.
type Table<'a> = Option<[&'a [f32]; 2]>;

pub fn run<T: Stored, K: Stored>(scale: f64, window: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i].array());
    let [y, keys, values] = [0, 1, 2].map(|i| outputs[i].expect("cached attention has three outputs"));
    let [ends, counts, lanes] = [3, 4, 5].map(|i| inputs[i].as_array().map(elements::<i64>));
    let table: Table = inputs[6].as_array().map(|cos| [cos, inputs[7].array()].map(elements));
    let (&[rows, heads, length, width], time) = (q.shape(), k.shape()[2]) else { unreachable!("q has 4 dims") };
    let bias = inputs[8].as_array();
    let (room, capacity) = (keys.shape()[0], keys.shape()[2].min(bias.map_or(usize::MAX, |bias| bias.shape()[3])));
    let turned = Array::empty(&[1, heads, length, width], T::DTYPE, q.device())?;
    let log_sums = Array::empty(&[heads, length], DType::F32, q.device())?;
    let options = Attention { scale, causal: true, dropout: None };

    for row in 0..rows {
        let read = |numbers: Option<&[i64]>, absent| numbers.map_or(absent, |numbers| numbers[row] as usize);
        let (end, count, lane) = (read(ends, 0), read(counts, time), read(lanes, row));
        ensure!(
            lane < room && end <= capacity && (1..=time.min(end)).contains(&count),
            "has {room} lanes of {capacity} tokens, got {count} of {time} tokens that end at {end} in lane {lane}"
        );
        let queries = count.min(length);
        let last = |x: &Array, tokens: usize| part(x, row, x.shape()[2] - tokens..x.shape()[2]);
        let angles = |tokens: usize| table.map(|all| all.map(|x| &x[((row + 1) * time - tokens) * width..]));
        let q_turned = part(&turned, 0, 0..queries);
        transfer::<T, T>(&last(q, queries), &q_turned, angles(queries));
        transfer::<T, K>(&last(k, count), &part(keys, lane, end - count..end), angles(count));
        transfer::<T, K>(&last(v, count), &part(values, lane, end - count..end), None);

        let first = (end - queries + 1).saturating_sub(window);
        let [keys, values] = [keys, values].map(|all| part(all, lane, first..end));
        let bias = bias.map(|all| all.view(last(all, queries).layout().slice(3, first, end - first, 1)));
        let seen = Heads::<T, K>::new(
            &options,
            &[Some(&q_turned), Some(&keys), Some(&values), bias.as_ref()].map(Input::from),
        );
        super::attend(&seen.after(end - queries - first, window), &last(y, queries), &log_sums);
        if queries < length {
            let padding = part(y, row, 0..length - queries);
            let padding = Batch::<T>::of(&padding);
            for (head, query) in (0..heads).flat_map(|head| (0..length - queries).map(move |query| (head, query))) {
                // SAFETY: this is a row of the output, and no task is running.
                unsafe { padding.matrix(head).row(query) }.fill(T::zeroed());
            }
        }
    }
    Ok(())
}

/// Some tokens of one row of `[rows, heads, tokens, width]`, as a batch of one.
fn part(x: &Array, row: usize, tokens: Range<usize>) -> Array {
    let Layout { shape, strides, offset } = x.layout();
    let offset = offset.wrapping_add_signed(row as isize * strides[0] + tokens.start as isize * strides[2]);
    x.view(Layout { shape: [1, shape[1], tokens.len(), shape[3]][..].into(), strides: strides.clone(), offset })
}

/// Copies heads, and turns them on the way if there is a table.
fn transfer<T: Stored, K: Stored>(from: &Array, to: &Array, table: Table) {
    let &[_, heads, tokens, width] = from.shape() else { unreachable!("heads have 4 dims") };
    let (from, from_steps, to, to_steps) = (Pointer::<T>::of(from), from.strides(), Pointer::<K>::of(to), to.strides());
    threads::for_ranges(tokens, TASK_VALUES / (heads * width), |tokens| {
        with_room([width; 2], |[wide, turned]| {
            let [wide, turned] = [wide, turned].map(|room| Matrix::row_major(room, 1, width, width));
            vectorized(
                #[inline(always)]
                || {
                    for token in tokens {
                        for head in 0..heads {
                            let at = |steps: &[isize]| head as isize * steps[1] + token as isize * steps[2];
                            let from = Matrix::row_major(from.at(at(from_steps)), 1, width, width);
                            // SAFETY: both are heads of arrays that lie apart, and each task has its own tokens.
                            unsafe {
                                let mut x = from.of_type().unwrap_or(wide);
                                if T::DTYPE != DType::F32 {
                                    words::widen(from, wide);
                                }
                                if let Some([cos, sin]) = table {
                                    turn(x.row(0), &cos[token * width..], &sin[token * width..], turned.row(0));
                                    x = turned;
                                }
                                round(x.row(0), Pointer(to.at(at(to_steps))).slice_mut(0, width));
                            }
                        }
                    }
                },
            )
        })
    });
}

#[inline(always)]
fn round<K: Stored>(from: &[f32], to: &mut [K]) {
    match K::DTYPE {
        DType::F32 => bytemuck::cast_slice_mut(to).copy_from_slice(from),
        DType::F16 => bytemuck::cast_slice_mut::<K, f16>(to).convert_from_f32_slice(from),
        _ => to.iter_mut().zip(from).for_each(|(rounded, &x)| *rounded = K::from_f32(x)),
    }
}

#[inline(always)]
fn turn(x: &[f32], cos: &[f32], sin: &[f32], turned: &mut [f32]) {
    let pairs = x.len() / 2;
    for (own, other) in [(0, pairs), (pairs, 0)] {
        let operands = [&x[own..], &x[other..], &cos[own..], &sin[own..]];
        let (lines, rest) = turned[own..][..pairs].as_chunks_mut::<LINE>();
        // Half a head is too short for a loop that the compiler vectorises by itself.
        for (n, line) in lines.iter_mut().enumerate() {
            let [x, partner, cos, sin]: [Line; 4] = std::array::from_fn(|i| operands[i].as_chunks().0[n]);
            *line = lanes(|i| x[i] * cos[i] + partner[i] * sin[i]);
            one_line_at_a_time();
        }
        let [x, partner, cos, sin] = operands;
        for (i, turned) in (lines.len() * LINE..).zip(rest) {
            *turned = x[i] * cos[i] + partner[i] * sin[i];
        }
    }
}
