//! Cuts the outputs of products into parts for the threads.
//!
//! Each part reads its own rows of `a` and columns of `b`, so many small parts move more memory than a few large ones.
//! But threads finish closer together with many, above all where some cores are slower or busy.

use super::matrix::share;
use super::pack::LINE;
use super::product::{BLOCK_COLUMNS, Reading};
use super::tile::{SQUARE, TILE_ROWS};
use crate::backend::cpu::threads;
use std::ops::Range;

/// Multiply-adds that are worth handing to another thread: a few microseconds' worth.
pub const TASK_WORK: usize = 1 << 18;

/// Runs `count` tasks that do about `work` multiply-adds between them: on the caller, if that is little.
pub fn for_tasks(count: usize, work: usize, task: &(dyn Fn(usize) + Sync)) {
    if work < 2 * TASK_WORK { (0..count).for_each(task) } else { threads::for_each(count, task) }
}

/// A batch of products, as far as the cost of its parts goes.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub count: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub reading: Reading,
    /// The width of a tile.
    pub width: usize,
}

/// How many parts each output is cut into, each way.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub down: usize,
    pub across: usize,
}

impl Sizes {
    /// About how many multiply-adds one product takes as long as. Thin ones spend their time reading and writing.
    pub fn work(&self) -> usize {
        (self.rows.max(4) * self.columns.max(LINE)).saturating_mul(self.depth + 4)
    }

    /// How many pieces each sum is cut into, to be added up afterwards. That gives more threads a share of a small
    /// output. The shape alone decides, so that the thread count changes no bit.
    pub fn pieces(&self) -> usize {
        const SMALL_OUTPUT: usize = 16 << 10;
        const MOST_PIECES: usize = 16;
        let (shortest, parts) = match self.reading {
            // Whole rows of `b` are read faster than parts of rows.
            Reading::Streams => (32 * self.rows.max(2), self.count),
            _ => (512, self.count * self.rows.div_ceil(48) * self.columns.div_ceil(128)),
        };
        if self.depth < 2 * shortest || self.count * self.rows * self.columns > SMALL_OUTPUT {
            return 1;
        }
        let useful = (2 * MOST_PIECES / parts).min(self.depth / shortest).min(self.work() / TASK_WORK);
        1 << useful.clamp(1, MOST_PIECES).ilog2()
    }

    /// The rows and columns of a grid's part number `index`.
    pub fn part(&self, Grid { down, across }: Grid, index: usize) -> (Range<usize>, Range<usize>) {
        (
            share(self.rows, self.row_unit(), index / across, down),
            share(self.columns, self.column_unit(across), index % across, across),
        )
    }

    fn row_unit(&self) -> usize {
        if self.reading == Reading::Squares { SQUARE } else { TILE_ROWS }
    }

    /// Whole tiles run fastest, unless they make the parts uneven.
    fn column_unit(&self, across: usize) -> usize {
        let tiles = self.columns.div_ceil(self.width);
        if tiles.is_multiple_of(across) || tiles >= 3 * across { self.width.max(LINE) } else { LINE }
    }

    /// The time of a grid's largest part, in multiply-adds for each step of the sums.
    fn part_cost(&self, Grid { down, across }: Grid) -> usize {
        let largest = |length: usize, unit: usize, count: usize| length.div_ceil(unit).div_ceil(count) * unit;
        let rows = largest(self.rows, self.row_unit(), down).min(self.rows);
        let columns = largest(self.columns, self.column_unit(across), across);
        // Fetching a value takes as long as several multiply-adds, and packing it longer.
        let fetch_a = 8 * rows * columns.div_ceil(BLOCK_COLUMNS);
        let fetch_b = match self.reading {
            Reading::Packed | Reading::Squares => 24 * columns,
            // A prefetcher takes a while to notice each new row.
            Reading::Streams => 8 * (columns + 1024),
            Reading::Dots | Reading::InPlace => 8 * columns,
        };
        // Where two cores write the same rows, their prefetchers fight over each. That matters if sums are short.
        let contention = if across > 1 { rows * 12_000 / self.depth } else { 0 };
        // Narrow tiles load more for each multiply-add.
        let arithmetic = rows * columns.max(self.width / 2) / if self.reading == Reading::Squares { 8 } else { 1 };
        arithmetic + fetch_a + fetch_b + contention
    }

    /// The grid that `threads` should finish soonest.
    pub fn grid(&self, threads: usize) -> Grid {
        let most = self.work() / TASK_WORK;
        if most < 2 || threads == 1 || self.count >= 8 * threads {
            return Grid { down: 1, across: 1 };
        }
        let evenly = (1..=threads).find(|parts| (parts * self.count).is_multiple_of(threads)).unwrap_or(1);
        let totals = [1, evenly, 2 * evenly, 3 * evenly, 4 * evenly, 6 * evenly, 12 * evenly, 24 * evenly];
        let totals = totals.into_iter().map(|parts| parts.min(most));
        let grids = totals.flat_map(|parts| {
            let small_divisors = (1..=parts.isqrt()).filter(move |small| parts.is_multiple_of(*small));
            small_divisors.flat_map(move |small| [(parts / small, small), (small, parts / small)])
        });
        // The last thread finishes about a tenth of a part late.
        let time =
            |grid: &Grid| (10 * (self.count * grid.down * grid.across).div_ceil(threads) + 1) * self.part_cost(*grid);
        grids.map(|(down, across)| Grid { down, across }).min_by_key(time).expect("one part is always a grid")
    }

    /// Calls `task`, on any thread, with each part's matrix, rows and columns.
    pub fn for_parts(&self, grid: Grid, task: &(dyn Fn(usize, Range<usize>, Range<usize>) + Sync)) {
        let parts = grid.down * grid.across;
        if parts == 1 {
            let whole = |index| task(index, 0..self.rows, 0..self.columns);
            return threads::for_ranges(self.count, TASK_WORK / self.work(), |batch| batch.for_each(whole));
        }
        threads::for_each(self.count * parts, &|index| {
            let (rows, columns) = self.part(grid, index % parts);
            if !rows.is_empty() && !columns.is_empty() {
                task(index / parts, rows, columns);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sixteen_threads_get_even_shares() {
        use Reading::*;
        for (count, [rows, depth, columns], reading) in [
            (1, [2048, 768, 3072], Packed),
            (1, [1024, 576, 49152], Packed),
            (1, [1000, 1000, 1000], Packed),
            (1, [128, 784, 256], Packed),
            (1, [128, 2048, 128], Packed),
            (1, [65536, 16, 4], InPlace),
            (1, [4, 65536, 16], InPlace),
            (1, [1, 2048, 4096], Dots),
            (1, [1, 3072, 768], Streams),
            (3, [512, 64, 512], Packed),
            (20, [300, 64, 300], Packed),
        ] {
            for width in [16, 64] {
                let whole = Sizes { count, rows, depth, columns, reading, width };
                let sizes = Sizes { count: count * whole.pieces(), depth: depth / whole.pieces(), ..whole };
                let (grid, mut loads) = (sizes.grid(16), [0; 16]);
                let parts = grid.down * grid.across;
                for index in 0..sizes.count * parts {
                    let (rows, columns) = sizes.part(grid, index % parts);
                    *loads.iter_mut().min().unwrap() += rows.len() * columns.len();
                }
                let total = sizes.count * rows * columns;
                assert_eq!(loads.iter().sum::<usize>(), total);
                let speed_up = total as f64 / *loads.iter().max().unwrap() as f64;
                assert!(speed_up > 14.0, "{sizes:?} as {grid:?} gains only {speed_up}");
            }
        }
    }
}
