//! The Triangle kernel. Each row is one run that is copied and one that is cleared.

use super::convert::{Block, convert};
use super::memory::address;
use super::threads;
use crate::backend::Array;
use crate::error::Result;

const TASK_ELEMENTS: usize = 32 << 10;

pub fn run(diagonal: i64, upper: bool, x: &Array, output: &Array) -> Result<()> {
    let &[.., rows, columns] = x.shape() else { unreachable!("a matrix has two dims") };
    let [from, to] = [x, output].map(|x| Block { address: address(x), dtype: x.dtype(), steps: [columns as isize, 1] });
    let bytes = x.dtype().bytes();
    threads::for_ranges(x.size() / columns, TASK_ELEMENTS / columns, |lines| {
        for line in lines {
            let edge = ((line % rows) as i64 + diagonal + i64::from(!upper)).clamp(0, columns as i64) as usize;
            let (kept, cleared) = if upper { (edge..columns, 0..edge) } else { (0..edge, edge..columns) };
            // SAFETY: both runs lie in this line of the two contiguous arrays, and each line is in one range.
            unsafe {
                convert(
                    from.starting_at(line, kept.start),
                    to.starting_at(line, kept.start),
                    [usize::from(!kept.is_empty()), kept.len()],
                );
                (to.starting_at(line, cleared.start).address as *mut u8).write_bytes(0, cleared.len() * bytes);
            }
        }
    });
    Ok(())
}
