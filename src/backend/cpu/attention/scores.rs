//! A block of scaled and masked scores, with a row for each key and a column for each query.
//!
//! Each query so has a lane of a vector, and its maximum and sum over the keys take no shuffling between lanes.
//! The loops here work on whole cache lines, and become vector code when inlined into `simd::vectorized`.

use super::heads::{Head, Heads, apply_mask, hide_unless};
use crate::backend::cpu::matmul::matrix::Matrix;
use crate::backend::cpu::matmul::pack::{self, LINE};
use crate::backend::cpu::matmul::product::Product;
use crate::backend::cpu::matmul::tile::Base;
use crate::backend::cpu::matmul::vector::Stored;
use crate::backend::cpu::matmul::words;
use crate::tensor::Bool;
use std::cell::RefCell;
use std::ops::Range;

/// The most queries in a block, as lines, and the most keys.
pub const LINES: usize = 4;
pub const KEYS: usize = 192;
/// The longest step between a block's rows.
pub const WIDEST: usize = (LINES | 1) * LINE;

pub type Line = [f32; LINE];

/// How many queries are taken together. Wide blocks use the keys best, but narrow ones waste less above the diagonal.
pub fn strip<T: Stored, K: Stored>(heads: &Heads<T, K>) -> usize {
    let is_short_and_causal = heads.options.causal && heads.q.first.rows <= 2 * KEYS;
    if is_short_and_causal { 2 * LINE } else { LINES * LINE }
}

/// Lends this thread's room, cut into parts of the given numbers of floats. Each begins a cache line.
pub fn with_room<const N: usize>(sizes: [usize; N], work: impl FnOnce([*mut f32; N])) {
    thread_local!(static ROOM: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });
    let sizes = sizes.map(|size| size.next_multiple_of(LINE));
    ROOM.with_borrow_mut(|room| {
        room.resize(room.len().max(sizes.iter().sum::<usize>() + LINE), 0.0);
        let mut end = pack::aligned(room);
        work(sizes.map(|size| {
            end = end.wrapping_add(size);
            end.wrapping_sub(size)
        }));
    });
}

/// Values for some queries, in rows that are padded to whole lines. What the padding holds reaches no result.
#[derive(Clone, Copy)]
pub struct Block {
    pub matrix: Matrix,
}

impl Block {
    /// `room` must hold `rows` times [`WIDEST`] floats.
    #[inline(always)]
    pub fn new(room: *mut f32, rows: usize, queries: usize) -> Block {
        // An odd number of lines spreads a column over all the sets of the cache.
        Block { matrix: Matrix::row_major(room, rows, queries, (queries.div_ceil(LINE) | 1) * LINE) }
    }

    /// The dot product of each row of `keys` with each row of `queries`.
    ///
    /// # Safety
    /// Both must be valid and make a block that fits `room`, which nothing else may touch.
    #[inline(always)]
    pub unsafe fn of_products<T: Stored, K: Stored>(keys: Matrix<K>, queries: Matrix<T>, room: *mut f32) -> Block {
        let block = Block::new(room, keys.rows, queries.rows);
        // SAFETY: the caller's promise.
        unsafe { Product { a: keys, b: queries.transposed(), c: block.matrix, base: Base::Zero }.compute() };
        block
    }

    /// Sets it to `base` plus each query's sum of `values`' rows, weighted by its column of `weights`.
    ///
    /// # Safety
    /// All three must be valid and match, and nothing else may touch this block.
    #[inline(always)]
    pub unsafe fn mix<T: Stored>(self, values: Matrix<T>, weights: Block, base: Base) {
        let [b, c] = [weights, self].map(|block| Matrix { columns: self.lines() * LINE, ..block.matrix });
        // SAFETY: the caller's promise, and blocks have room for whole lines.
        unsafe { Product { a: values.transposed(), b, c, base }.compute() };
    }

    /// The lines in a row.
    #[inline(always)]
    pub fn lines(self) -> usize {
        self.matrix.columns.div_ceil(LINE)
    }

    /// Replaces line number `line` of each of `rows` with a function of the row's number and the line.
    ///
    /// # Safety
    /// The lines must exist, and nothing else may touch them.
    #[inline(always)]
    pub unsafe fn update(self, line: usize, rows: Range<usize>, mut function: impl FnMut(usize, Line) -> Line) {
        for row in rows {
            // SAFETY: the caller's promise.
            unsafe { *self.line(row, line) = function(row, *self.line(row, line)) };
            one_line_at_a_time();
        }
    }

    #[inline(always)]
    pub fn line(self, row: usize, line: usize) -> *mut Line {
        self.matrix.start.at(row as isize * self.matrix.row_step + (line * LINE) as isize).cast()
    }
}

/// Keeps the compiler from vectorising a loop over lines across them, with gathers, instead of along each.
#[inline(always)]
pub fn one_line_at_a_time() {
    std::hint::black_box(());
}

/// A line with `function` of each lane's number.
#[inline(always)]
pub fn lanes(function: impl Fn(usize) -> f32) -> Line {
    let mut line = [0.0; LINE];
    for (lane, value) in line.iter_mut().enumerate() {
        *value = function(lane);
    }
    line
}

/// Scores, which are `factor` times what the block holds. -∞ stands for what is masked.
#[derive(Clone, Copy)]
pub struct Scores {
    pub block: Block,
    pub factor: f32,
    /// For each line, how many of the first keys any of its queries may see. What the other rows hold means nothing.
    pub seen: [usize; LINES],
}

impl Scores {
    /// # Safety
    /// The ranges must lie inside the head, and make a block that fits each room. Only the first holds the result.
    #[inline(always)]
    pub unsafe fn of<T: Stored, K: Stored>(
        head: &Head<T, K>,
        queries: &Range<usize>,
        keys: &Range<usize>,
        rooms: [*mut f32; 3],
    ) -> Scores {
        let scale = head.options.scale as f32;
        // SAFETY: the caller's promise.
        unsafe {
            let block = Block::of_products(head.k.with_rows(keys), head.q.with_rows(queries), rooms[0]);
            let mut scores = Scores { block, factor: scale, seen: [keys.len(); LINES] };
            // Scaling can wait for a later pass over the block, if it keeps -∞ as it is and no term must follow it.
            if head.added.is_some() || scale <= 0.0 {
                scores.factor = 1.0;
                for line in 0..block.lines() {
                    block.update(
                        line,
                        0..keys.len(),
                        #[inline(always)]
                        |_, x| lanes(|lane| x[lane] * scale),
                    );
                }
            }
            if let Some(mask) = head.allowed {
                scores.hide(mask.part(queries, keys), [rooms[1], rooms[2]]);
            }
            if let Some(mask) = head.added {
                scores.add(mask.part(queries, keys), rooms[1]);
            }
            if head.options.causal {
                scores.hide_future(head.past + queries.start, keys);
                scores.hide_distant(head.past + queries.start, head.window, keys);
            }
            scores
        }
    }

    #[inline(always)]
    unsafe fn hide_future(&mut self, first_query: usize, keys: &Range<usize>) {
        for line in 0..self.block.lines() {
            let first = first_query + line * LINE;
            let [for_all, for_any] = [first + 1, first + LINE].map(|end| end.clamp(keys.start, keys.end) - keys.start);
            self.seen[line] = for_any;
            // SAFETY: the rows lie inside the block.
            unsafe {
                self.block.update(
                    line,
                    for_all..for_any,
                    #[inline(always)]
                    |row, x| {
                        let hidden = (keys.start + row - first) as i32;
                        lanes(|lane| hide_if_negative(x[lane], lane as i32 - hidden))
                    },
                );
            }
        }
    }

    /// Hides the keys that lie `window` or more before their query.
    #[inline(always)]
    unsafe fn hide_distant(&self, first_query: usize, window: usize, keys: &Range<usize>) {
        for line in 0..self.block.lines() {
            let first = first_query + line * LINE;
            let for_any = (first + LINE).saturating_sub(window).clamp(keys.start, keys.end) - keys.start;
            // SAFETY: the rows lie inside the block.
            unsafe {
                self.block.update(
                    line,
                    0..for_any,
                    #[inline(always)]
                    |row, x| {
                        let seeing = (keys.start + row + window).saturating_sub(first) as i32;
                        lanes(|lane| hide_if_negative(x[lane], seeing - 1 - lane as i32))
                    },
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn hide(&self, mask: Matrix<Bool>, rooms: [*mut f32; 2]) {
        let block = self.block;
        // SAFETY: the mask has an element for each score, and the caller lends rooms for a block each.
        unsafe {
            if mask.row_step == 0 {
                for key in (0..mask.columns).filter(|&key| (*mask.at(0, key)).0 == 0) {
                    (0..block.lines()).for_each(|line| *block.line(key, line) = [f32::NEG_INFINITY; LINE]);
                }
                return;
            }
            let by_query = Matrix::row_major(rooms[0], mask.rows, mask.columns, KEYS + LINE);
            for query in 0..mask.rows {
                apply_mask(by_query.row(query), mask.at(query, 0), mask.column_step, |_, allowed| {
                    hide_unless(0.0, allowed)
                });
            }
            let terms = Block::new(rooms[1], mask.columns, mask.rows);
            pack::copy(by_query.transposed(), terms.matrix);
            self.combine(terms, |score, term| if term == 0.0 { score } else { term });
        }
    }

    #[inline(always)]
    unsafe fn add<T: Stored>(&self, mask: Matrix<T>, room: *mut f32) {
        let terms = Block::new(room, mask.columns, mask.rows);
        // SAFETY: the mask has an element for each score, and the caller lends room for a block.
        unsafe {
            if mask.row_step == 0 {
                for key in 0..mask.columns {
                    (0..terms.lines()).for_each(|line| *terms.line(key, line) = [(*mask.at(0, key)).cast(); LINE]);
                }
            } else {
                words::convert(mask, terms.matrix.transposed(), 1);
            }
            self.combine(terms, |score, term| score + term);
        }
    }

    #[inline(always)]
    unsafe fn combine(&self, terms: Block, combine: impl Fn(f32, f32) -> f32) {
        for line in 0..terms.lines() {
            // SAFETY: the two blocks have one shape.
            unsafe {
                self.block.update(
                    line,
                    0..terms.matrix.rows,
                    #[inline(always)]
                    |row, x| {
                        let terms = *terms.line(row, line);
                        lanes(|lane| combine(x[lane], terms[lane]))
                    },
                );
            }
        }
    }
}

/// An `if` would compile to a branch for each lane.
#[inline(always)]
fn hide_if_negative(score: f32, number: i32) -> f32 {
    let hide = (number >> 31) as u32;
    f32::from_bits(score.to_bits() & !hide | f32::NEG_INFINITY.to_bits() & hide)
}

/// What dropout multiplies the weights of one key by, for a line of queries that begins at `query`.
#[inline(always)]
pub fn kept<T: Stored, K: Stored>(head: &Head<T, K>, dropout: impl Fn(u64) -> f32, query: usize, key: usize) -> Line {
    let (first, step) = (head.position(query, key), head.k.rows as u64);
    lanes(
        #[inline(always)]
        |lane| dropout(first + lane as u64 * step),
    )
}
