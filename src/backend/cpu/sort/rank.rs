//! The Select kernel. A quickselect finds the key at a rank, and a pass over the row finds where that is.

use super::{TASK_ELEMENTS, key};
use crate::backend::Array;
use crate::backend::cpu::elementwise::lane::{Lane, each, with_lane};
use crate::backend::cpu::memory::{Pointer, elements};
use crate::backend::cpu::rows::Scratch;
use crate::backend::cpu::threads;
use crate::error::Result;

pub fn run(x: &Array, ranks: &Array, output: &Array) -> Result<()> {
    with_lane!(x.dtype(), T => select_in_rows::<T>(x, ranks, output))
}

fn select_in_rows<T: Lane>(x: &Array, ranks: &Array, output: &Array) -> Result<()> {
    let ([rows, width], count) = ([x.shape()[0], x.shape()[1]], ranks.shape()[1]);
    let (values, ranks, out) = (elements::<T>(x), elements::<i64>(ranks), Pointer::<i64>::of(output));
    let tasks = (x.size() / TASK_ELEMENTS).clamp(1, rows.min(threads::count()));
    let mut scratch = Scratch::<i64>::new(tasks * width, x.device())?;
    let rooms = Pointer(scratch.as_mut_ptr().cast::<u64>());
    threads::for_each(tasks, &|task| {
        for row in rows * task / tasks..rows * (task + 1) / tasks {
            // SAFETY: each task has its own room, and its own rows of the contiguous output.
            let (keys, out) = unsafe { (rooms.slice_mut(task * width, width), out.slice_mut(row * count, count)) };
            let values = &values[row * width..][..width];
            each(
                values,
                keys,
                #[inline(always)]
                |value| key(value, false),
            );
            for (out, &rank) in out.iter_mut().zip(&ranks[row * count..]) {
                let (before, &mut wanted, _) = keys.select_nth_unstable((rank as usize).min(width - 1));
                let equal_before = before.iter().filter(|&&key| key == wanted).count();
                let mut equal = (0..).zip(values).filter(|(_, value)| key(**value, false) == wanted);
                *out = equal.nth(equal_before).expect("the key came from this row").0;
            }
        }
    });
    Ok(())
}
