//! The Nonzero kernel. One pass counts each piece of the mask, which tells the second where that piece's results go.

use super::memory::{Pointer, elements};
use super::simd::vectorized;
use super::threads;
use crate::backend::Array;
use crate::error::Result;
use crate::tensor::{Bool, Shape};

const PIECE: usize = 4 << 10;
const TASK_PIECES: usize = 4;

pub fn run(mask: &Array, output: &Array) -> Result<()> {
    let (shape, flags, out) = (mask.shape(), elements::<Bool>(mask), Pointer::<i64>::of(output));
    let count = |piece: &[Bool]| {
        vectorized(
            #[inline(always)]
            || piece.iter().map(|flag| u16::from(flag.0 != 0)).sum::<u16>(),
        ) as usize
    };
    let mut starts = vec![0];
    flags.chunks(PIECE).for_each(|piece| starts.push(starts[starts.len() - 1] + count(piece)));
    assert_eq!(starts.last(), Some(&output.shape()[0]), "the output has a row for each true element");

    threads::for_ranges(starts.len() - 1, TASK_PIECES, |pieces| {
        for piece in pieces {
            // Writing every position and moving on only past a true one needs no branch.
            let (mut found, mut count) = ([0u16; PIECE], 0);
            for (flag, at) in flags[piece * PIECE..].iter().zip(0..PIECE as u16) {
                found[count % PIECE] = at;
                count += usize::from(flag.0 != 0);
            }
            // SAFETY: these are the piece's own rows of the contiguous output.
            let rows = unsafe { out.slice_mut(starts[piece] * shape.len(), count * shape.len()) };
            write_coordinates(shape, piece * PIECE, &found[..count], rows);
        }
    });
    Ok(())
}

/// `found` holds rising row-major positions, counted from `first`. Only a new row of the mask takes divisions.
fn write_coordinates(shape: &[usize], first: usize, found: &[u16], rows: &mut [i64]) {
    let (last, width) = (shape.len() - 1, shape[shape.len() - 1]);
    let (mut outer, mut row_end) = (Shape::from_slice(&shape[..last]), 0);
    let outer = &mut outer[..];
    for (&offset, coordinates) in found.iter().zip(rows.chunks_exact_mut(shape.len())) {
        let position = first + usize::from(offset);
        if position >= row_end {
            let mut rest = position / width;
            row_end = (rest + 1) * width;
            (0..last).rev().for_each(|dim| (outer[dim], rest) = (rest % shape[dim], rest / shape[dim]));
        }
        for (dim, coordinate) in coordinates.iter_mut().enumerate() {
            *coordinate = outer.get(dim).copied().unwrap_or(position + width - row_end) as i64;
        }
    }
}
