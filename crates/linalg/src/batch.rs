//! Shares a batch among threads, and shows its matrices to faer.

use crate::{Cause, Failure, Threads};
use faer::dyn_stack::{MemBuffer, StackReq};
use faer::{MatMut, MatRef};
use ndarray::{ArrayView2, ArrayViewMut2};
use std::sync::Mutex;

/// About how many multiplications make a task worth its while.
pub const TASK_WORK: usize = 1 << 16;
/// What a call to faer costs beside its arithmetic, in the same unit.
const CALL_WORK: usize = 1 << 10;

/// Runs `work` on `count` pieces of `cost` multiplications each. A piece comes with the number of its matrix.
pub fn for_each<Piece: Send>(
    threads: Threads,
    [count, cost]: [usize; 2],
    pieces: impl Iterator<Item = (usize, Piece)> + Send,
    work: impl Fn(Piece) -> Result<(), Cause> + Sync,
) -> Result<(), Failure> {
    const UNPOISONED: &str = "nothing panics under this lock";
    let together = TASK_WORK.div_ceil(cost + CALL_WORK);
    let (pieces, failures) = (Mutex::new(pieces), Mutex::new(Vec::new()));
    threads(count.div_ceil(together), &|_| {
        let taken: Vec<_> = pieces.lock().expect(UNPOISONED).by_ref().take(together).collect();
        let failure = taken.into_iter().find_map(|(matrix, piece)| Some(Failure { matrix, cause: work(piece).err()? }));
        failures.lock().expect(UNPOISONED).extend(failure);
    });
    failures.into_inner().expect(UNPOISONED).into_iter().min_by_key(|failure| failure.matrix).map_or(Ok(()), Err)
}

pub const CONTIGUOUS: &str = "operands are contiguous";

pub fn matrix<T>(columns: ArrayView2<'_, T>) -> MatRef<'_, T> {
    let (count, rows) = columns.dim();
    MatRef::from_column_major_slice(columns.to_slice().expect(CONTIGUOUS), rows, count)
}

pub fn matrix_mut<T>(columns: ArrayViewMut2<'_, T>) -> MatMut<'_, T> {
    let (count, rows) = columns.dim();
    MatMut::from_column_major_slice_mut(columns.into_slice().expect(CONTIGUOUS), rows, count)
}

pub fn column<T>(a: MatRef<'_, T>, index: usize) -> &[T] {
    a.col(index).try_as_col_major().expect(CONTIGUOUS).as_slice()
}

pub fn column_mut<'a, T>(a: &'a mut MatMut<'_, T>, index: usize) -> &'a mut [T] {
    a.as_mut().col_mut(index).try_as_col_major_mut().expect(CONTIGUOUS).as_slice_mut()
}

/// faer's working memory. This and [`filled`] give an error where the usual ways would end the process.
pub fn workspace(needs: StackReq) -> Result<MemBuffer, Cause> {
    MemBuffer::try_new(needs).map_err(|_| Cause::OutOfMemory)
}

pub fn filled<T: Clone>(length: usize, value: T) -> Result<Vec<T>, Cause> {
    let mut values = Vec::new();
    values.try_reserve_exact(length).map_err(|_| Cause::OutOfMemory)?;
    values.resize(length, value);
    Ok(values)
}
