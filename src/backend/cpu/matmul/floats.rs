//! A batch of products that are summed in float32: which way round to compute them, and how sums reach the output.
//!
//! Tiles write straight to a float32 output. Any other gets its sums in a room that stays in the cache, and a last
//! step adds the bias, rounds and stores them.

use super::kernels::MicroKernels;
use super::matrix::{Batch, Matrix, blocks, even_size, share};
use super::pack::{self, LINE};
use super::product::{BLOCK_COLUMNS, Done, FEW_COLUMNS, FEW_ROWS, Method, Product};
use super::split::{Sizes, TASK_WORK};
use super::tile::Base;
use super::vector::Stored;
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::simd::vectorized;
use crate::backend::cpu::threads;
use std::cell::RefCell;
use std::ops::Range;

/// The most sums that wait for their last step on one thread.
const STAGED: usize = 128 << 10;
/// An epilogue on parts of rows pays if they are this long, or if the output is too large to stay in any cache.
const LONG_RUN: usize = 512;
const UNCACHED: usize = 2 << 20;

/// `c = a b + bias`, or with `accumulate`, `c += a b + bias`. Sums have at least one step.
#[derive(Clone, Copy)]
pub struct Floats<'a, T> {
    pub a: Batch<'a, T>,
    pub b: Batch<'a, T>,
    pub c: Batch<'a, T>,
    pub bias: Option<&'a [f32]>,
    pub accumulate: bool,
    pub epilogue: Option<Epilogue<'a>>,
}

/// Some adjacent elements of a contiguous array, and more such runs at even steps after them.
pub struct Runs {
    pub first: Range<usize>,
    pub count: usize,
    pub step: usize,
}

/// More work for elements of the output that are final, on the thread that has them in its cache.
pub type Epilogue<'a> = &'a (dyn Fn(Runs) + Sync);

/// Whether `cᵀ = bᵀ aᵀ` is quicker than `c = a b`. Tiles read their left operand as it lies, and fill their lanes with
/// columns of the right one.
fn gains_by_transposing<T: Stored>(a: Matrix<T>, b: Matrix<T>) -> bool {
    let (m, k, n, lanes) = (a.rows, a.columns, b.columns, MicroKernels::current().lanes);
    // A thin output leaves lanes idle. Its transpose has few rows, and reads `a` in place, as streams or for dots.
    let is_thin = match (a.row_step, a.column_step) {
        (1, _) => n <= FEW_ROWS && !n.is_multiple_of(lanes) && k >= 16,
        (_, 1) => 2 * n <= lanes && k >= 32 * n,
        _ => false,
    };
    // A batch of a few dozen rows is less to pack than a layer's weights.
    let spares_packing = b.row_step == 1 && (FEW_ROWS - 2..=FEW_COLUMNS).contains(&m) && n >= 2 * m && k >= 128;
    is_thin && n < m || spares_packing
}

impl<T: Stored> Floats<'_, T> {
    /// Says whether it has run the epilogue, which it does only where that pays.
    ///
    /// # Safety
    /// The operands must be valid, and nothing else may touch `c`.
    pub unsafe fn run(mut self) -> bool {
        let transposed = gains_by_transposing(self.a.first, self.b.first);
        let (a, b) = if transposed { (self.b.transposed(), self.a.transposed()) } else { (self.a, self.b) };
        let method = Method::of(a.first, b.first);
        let Matrix { rows, columns: depth, .. } = a.first;
        let (count, columns, width) = (self.c.count(), b.first.columns, MicroKernels::current().width());
        let sizes = Sizes { count, rows, depth, columns, reading: method.reading, width };
        let pieces = sizes.pieces();
        if pieces > 1 {
            // SAFETY: the caller's promise.
            unsafe { Floats { epilogue: None, ..self }.in_pieces(a, b, transposed, sizes, pieces) };
            return false;
        }
        let grid = sizes.grid(threads::count());
        // Each run of an epilogue takes a while to start, and it has only the threads that the product has.
        let run = method.block_width(columns.div_ceil(grid.across));
        let pays = run == columns || run >= LONG_RUN || count * rows * columns >= UNCACHED;
        self.epilogue.take_if(|_| transposed || !pays || count * sizes.work() < 2 * TASK_WORK);
        // `compile` folds additions into products. That must change no bit, since a resumed run starts with eager
        // steps. So a sum, with its bias, must be whole before it meets what the output holds.
        let base = match self.bias {
            _ if transposed => None,
            None if self.accumulate => (depth <= method.depth).then_some(Base::Output),
            None => Some(Base::Zero),
            Some(bias) => (!self.accumulate).then_some(Base::Bias(Pointer(bias.as_ptr().cast_mut()))),
        };
        sizes.for_parts(grid, &|index, rows, columns| {
            let (a, b) = (a.matrix(index), b.matrix(index));
            let part = |rows: &Range<usize>, columns: &Range<usize>, c, base, done: Done| {
                let product = Product { a: a.with_rows(rows), b: b.with_columns(columns), c, base };
                // SAFETY: the part lies inside the operands, and `c` is this task's own.
                unsafe { product.compute_by(method, done) }
            };
            if let (Some(c), Some(base)) = (self.c.matrix(index).of_type(), base) {
                let (c, base) = (c.part(&rows, &columns), base.skip_columns(columns.start));
                return part(&rows, &columns, c, base, &|down, across| {
                    self.run_epilogue(
                        index,
                        [rows.start + down.start, columns.start + across.start],
                        [down.len(), across.len()],
                    )
                });
            }
            let widest = (STAGED / rows.len()).max(BLOCK_COLUMNS) / width * width;
            let block_width = even_size(columns.len(), widest).next_multiple_of(width.max(LINE)).min(columns.len());
            let row_step = MicroKernels::current().padded(block_width);
            with_sum_room(|room| {
                for columns in blocks(columns.clone(), block_width) {
                    for rows in blocks(rows.clone(), even_size(rows.len(), STAGED / row_step)) {
                        let sums = Matrix::row_major(room, rows.len(), columns.len(), row_step);
                        part(&rows, &columns, sums, Base::Zero, &|down, across| {
                            let corner = [rows.start + down.start, columns.start + across.start];
                            // SAFETY: this part of the output is this task's own.
                            unsafe { self.finish(index, sums.part(&down, &across), corner, transposed) }
                        });
                    }
                }
            });
        });
        self.epilogue.is_some()
    }

    /// Sums each piece of the steps apart, and then adds up the pieces in order.
    unsafe fn in_pieces(&self, a: Batch<T>, b: Batch<T>, transposed: bool, sizes: Sizes, pieces: usize) {
        let Sizes { count, rows, depth, columns, .. } = sizes;
        let (method, size) = (Method::of(a.first, b.first), count * rows * columns);
        let mut all_sums = Vec::<f32>::with_capacity(pieces * size);
        let start = Pointer(all_sums.as_mut_ptr());
        let sums =
            |index: usize| Matrix::row_major(start.at((index * rows * columns) as isize), rows, columns, columns);
        let sizes = Sizes { count: pieces * count, depth: depth / pieces, ..sizes };
        sizes.for_parts(sizes.grid(threads::count()), &|index, rows, columns| {
            let steps = share(depth, 2 * LINE, index / count, pieces);
            let (a, b) = (a.matrix(index % count).part(&rows, &steps), b.matrix(index % count).part(&steps, &columns));
            let product = Product { a, b, c: sums(index).part(&rows, &columns), base: Base::Zero };
            // SAFETY: the part lies inside the operands, and has its own part of its piece's sums.
            unsafe { product.compute_by(method, &|_, _| {}) };
        });
        // SAFETY: the tasks have written every sum, the pieces lie apart, and the caller lends the output.
        unsafe {
            vectorized(
                #[inline(always)]
                || {
                    for terms in (1..pieces).map(|piece| start.slice(piece * size, size)) {
                        start.slice_mut(0, size).iter_mut().zip(terms).for_each(|(total, term)| *total += term);
                    }
                },
            );
            (0..count).for_each(|index| self.finish(index, sums(index), [0, 0], transposed));
        }
    }

    /// The last step for `sums`, which begin at `[row, column]` of output number `index`, or of its transpose.
    unsafe fn finish(&self, index: usize, sums: Matrix, [row, column]: [usize; 2], transposed: bool) {
        let (sums, row, column) = if transposed { (sums.transposed(), column, row) } else { (sums, row, column) };
        let (c, Floats { bias, accumulate, .. }) = (self.c.matrix(index), *self);
        // SAFETY: the caller lends the sums and this part of `c`, which has adjacent columns.
        unsafe {
            pack::for_rows(
                sums,
                #[inline(always)]
                |[i, j], sums| {
                    let columns = column + j..column + j + sums.len();
                    let output = c.part(&(row + i..row + i + 1), &columns);
                    output.shifted(4 * c.row_step).prefetch();
                    if let Some(bias) = bias {
                        sums.iter_mut().zip(&bias[columns]).for_each(|(sum, term)| *sum += term);
                    }
                    let pairs = output.row(0).iter_mut().zip(&*sums);
                    match accumulate {
                        true => pairs.for_each(|(value, sum)| *value = T::from_f32(value.cast::<f32>() + sum)),
                        false => pairs.for_each(|(value, &sum)| *value = T::from_f32(sum)),
                    }
                },
            );
        }
        self.run_epilogue(index, [row, column], [sums.rows, sums.columns]);
    }

    fn run_epilogue(&self, index: usize, [row, column]: [usize; 2], [height, width]: [usize; 2]) {
        let Some(epilogue) = self.epilogue else { return };
        let Matrix { rows, columns, .. } = self.c.first;
        let start = (index * rows + row) * columns + column;
        let (length, count) = if width == columns { (height * width, 1) } else { (width, height) };
        epilogue(Runs { first: start..start + length, count, step: columns });
    }
}

fn with_sum_room(work: impl FnOnce(*mut f32)) {
    thread_local!(static ROOM: RefCell<Vec<f32>> = RefCell::new(vec![0.0; STAGED + LINE]));
    ROOM.with_borrow_mut(|room| work(pack::aligned(room)));
}
