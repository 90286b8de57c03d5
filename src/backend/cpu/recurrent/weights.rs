//! A weight packed once for the many small products of a sequence.

use crate::backend::Device;
use crate::backend::cpu::matmul::matrix::{Matrix, blocks, even_size};
use crate::backend::cpu::matmul::pack::pack_rows;
use crate::backend::cpu::matmul::tile::{Base, MicroKernels, Run, TILE_ROWS, Tile};
use crate::backend::cpu::memory::Pointer;
use crate::backend::cpu::rows::Scratch;
use crate::backend::cpu::threads;
use crate::error::Result;
use std::ops::Range;

/// A `[depth, gates × hidden]` matrix in panels one tile wide. The gates' panels for the same units lie together.
pub struct Panels {
    values: Pointer<f32>,
    depth: usize,
    gates: usize,
    hidden: usize,
    kernels: &'static MicroKernels,
}

impl Panels {
    /// The panels live in the scratch memory, which must outlast them.
    pub fn new(matrix: Matrix, hidden: usize, device: &Device) -> Result<(Panels, Scratch<f32>)> {
        let (kernels, depth, gates) = (MicroKernels::current(), matrix.rows, matrix.columns / hidden);
        let (width, count) = (kernels.width(), hidden.div_ceil(kernels.width()) * gates);
        let mut memory = Scratch::new(count * depth * width, device)?;
        let panels = Panels { values: Pointer(memory.as_mut_ptr()), depth, gates, hidden, kernels };
        threads::for_ranges(count, (16 << 10) / (depth * width), |range| {
            for (first, gate) in range.map(|panel| (panel / gates * width, panel % gates)) {
                let columns = gate * hidden + first..gate * hidden + hidden.min(first + width);
                // SAFETY: the columns are the matrix's own, and each panel has one task.
                unsafe { pack_rows(matrix.part(&(0..depth), &columns), panels.panel(first, gate), width) };
            }
        });
        Ok((panels, memory))
    }

    pub fn width(&self) -> usize {
        self.kernels.width()
    }

    pub fn size(&self) -> usize {
        self.depth * self.gates * self.hidden
    }

    fn panel(&self, first_unit: usize, gate: usize) -> *mut f32 {
        self.values.at(((first_unit * self.gates + gate * self.width()) * self.depth) as isize)
    }

    /// `c = base + a × self`, for some units of every gate. They must start at a multiple of the width.
    ///
    /// # Safety
    /// `a` and `c` must be valid, with adjacent columns, and no other thread may touch that part of `c`.
    pub unsafe fn multiply(&self, a: Matrix, units: &Range<usize>, base: Base, c: Matrix) {
        for (units, gate) in
            blocks(units.clone(), self.width()).flat_map(|units| std::iter::repeat(units).zip(0..self.gates))
        {
            let column = gate * self.hidden + units.start;
            for rows in blocks(0..a.rows, even_size(a.rows, TILE_ROWS)) {
                let tile = Tile {
                    rows: rows.len(),
                    width: units.len(),
                    runs: &[Run::default()],
                    depth: self.depth,
                    a: std::array::from_fn(|i| a.at(rows.start + i, 0).cast_const()),
                    a_step: 1,
                    b: self.panel(units.start, gate).cast_const(),
                    b_step: self.width() as isize,
                    c: std::array::from_fn(|i| c.at(rows.start + i, column)),
                    base: base.skip_columns(column),
                    lanewise: false,
                };
                // SAFETY: the caller's promise, and a panel's rows are whole vectors.
                unsafe { self.kernels.multiply(&tile) };
            }
        }
    }
}
