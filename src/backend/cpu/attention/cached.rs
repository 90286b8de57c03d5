//! Attention over a cache: it turns the new queries and keys, stores the keys and values, and attends to all so far.
//!
//! Each row is taken alone, on views of just the keys that it sees. So its result does not depend on the other rows.

use super::heads::Heads;
use crate::backend::cpu::matmul::Batch;
use crate::backend::cpu::matmul::vector::Stored;
use crate::backend::cpu::memory::{Pointer, elements};
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::threads;
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::{DType, Layout};
use std::ops::Range;

/// Values that are worth another thread's moving them.
const TASK_VALUES: usize = 8 << 10;

/// The cosines and the signed sines of some tokens, a head's width for each.
type Table<'a> = Option<[&'a [f32]; 2]>;

pub fn run<T: Stored>(scale: f64, window: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [q, k, v] = [0, 1, 2].map(|i| inputs[i].array());
    let [y, keys, values] = [0, 1, 2].map(|i| outputs[i].expect("cached attention has three outputs"));
    let [ends, counts, lanes] = [3, 4, 5].map(|i| inputs[i].as_array().map(elements::<i64>));
    let table: Table = inputs[6].as_array().map(|cos| [cos, inputs[7].array()].map(elements));
    let (&[rows, heads, length, width], time) = (q.shape(), k.shape()[2]) else { unreachable!("q has 4 dims") };
    let (room, capacity) = (keys.shape()[0], keys.shape()[2]);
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
        transfer::<T>(&last(q, queries), &q_turned, angles(queries));
        transfer::<T>(&last(k, count), &part(keys, lane, end - count..end), angles(count));
        transfer::<T>(&last(v, count), &part(values, lane, end - count..end), None);

        let first = (end - queries + 1).saturating_sub(window);
        let [keys, values] = [keys, values].map(|all| part(all, lane, first..end));
        let seen = Heads::<T>::new(&options, &[(&q_turned).into(), (&keys).into(), (&values).into()]);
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
fn transfer<T: Stored>(from: &Array, to: &Array, table: Table) {
    let &[_, heads, tokens, width] = from.shape() else { unreachable!("heads have 4 dims") };
    let [(from, from_steps), (to, to_steps)] = [from, to].map(|x| (Pointer::<T>::of(x), x.strides()));
    threads::for_ranges(tokens, TASK_VALUES / (heads * width), |tokens| {
        vectorized(
            #[inline(always)]
            || {
                for token in tokens {
                    for head in 0..heads {
                        let at = |steps: &[isize]| head as isize * steps[1] + token as isize * steps[2];
                        let (from, to) = (Pointer(from.at(at(from_steps))), Pointer(to.at(at(to_steps))));
                        // SAFETY: both are heads of arrays that lie apart, and each task has its own tokens.
                        let (x, turned) = unsafe { (from.slice(0, width), to.slice_mut(0, width)) };
                        match table {
                            Some([cos, sin]) => turn(x, &cos[token * width..], &sin[token * width..], turned),
                            None => turned.copy_from_slice(x),
                        }
                    }
                }
            },
        )
    });
}

#[inline(always)]
fn turn<T: Stored>(x: &[T], cos: &[f32], sin: &[f32], turned: &mut [T]) {
    const AT_ONCE: usize = 16;
    let pairs = x.len() / 2;
    for (own, other) in [(0, pairs), (pairs, 0)] {
        let (x, partner, cos, sin) =
            (&x[own..][..pairs], &x[other..][..pairs], &cos[own..][..pairs], &sin[own..][..pairs]);
        let turned = &mut turned[own..][..pairs];
        let value =
            |x: T, partner: T, cos: f32, sin: f32| T::from_f32(x.cast::<f32>() * cos + partner.cast::<f32>() * sin);
        // Half a head is too short for a loop that the compiler vectorises by itself.
        let (lines, rest) = turned.as_chunks_mut::<AT_ONCE>();
        let ([x_lines, partner_lines], [cos_lines, sin_lines]) =
            ([x, partner].map(|x| x.as_chunks::<AT_ONCE>().0), [cos, sin].map(|x| x.as_chunks::<AT_ONCE>().0));
        for (n, line) in lines.iter_mut().enumerate() {
            let (x, partner, cos, sin) = (x_lines[n], partner_lines[n], cos_lines[n], sin_lines[n]);
            for i in 0..AT_ONCE {
                line[i] = value(x[i], partner[i], cos[i], sin[i]);
            }
            super::scores::one_line_at_a_time();
        }
        for (i, turned) in (lines.len() * AT_ONCE..).zip(rest) {
            *turned = value(x[i], partner[i], cos[i], sin[i]);
        }
    }
}
