//! Packing on the host, a panel to a task: from floats, from GGUF's bytes, and back to those.

use super::gguf::group_bytes;
use super::group::{BLOCK, Group, PANEL, Panel, Word, with_format};
use crate::backend::cpu::{simd::vectorized, threads};
use crate::backend::{WeightFormat, host_vec};
use crate::error::Result;
use half::f16;
use std::sync::Mutex;

/// The elements of a weight's arrays, in a format of codes.
pub struct Packed {
    pub values: Vec<u8>,
    pub scales: Vec<f16>,
    pub factors: Vec<u8>,
}

/// The bytes of a row in a GGUF file, if its length suits the format.
pub fn gguf_row_bytes(format: WeightFormat, columns: usize) -> Result<usize> {
    let inputs = if format.float().is_some() { 1 } else { BLOCK * format.blocks_per_group() };
    ensure!(columns.is_multiple_of(inputs), "{} needs rows of a multiple of {inputs}, got {columns}", format.name());
    Ok(columns / inputs * group_bytes(format))
}

/// `count` equal parts of `all`, which are empty if it is.
fn shares<T>(mut all: &mut [T], count: usize) -> impl Iterator<Item = &mut [T]> {
    let length = all.len() / count.max(1);
    (0..count).map(move |_| all.split_off_mut(..length).expect("the shares add up to the whole"))
}

/// Calls `task` with each item and its position, on any thread.
fn for_each_mut<T: Send>(items: impl Iterator<Item = T>, task: impl Fn(usize, &mut T) + Sync) {
    let items: Vec<_> = items.map(Mutex::new).collect();
    threads::for_each(items.len(), &|index| task(index, &mut items[index].lock().expect("each is locked once")));
}

/// `make` sets a group from its format, its row and its place in that row.
#[inline(always)]
fn pack(
    format: WeightFormat,
    shape @ [rows, columns]: [usize; 2],
    make: impl Fn(&mut Group, WeightFormat, usize, usize) + Sync,
) -> Result<Packed> {
    let parts = format.parts(shape);
    let size = |part: usize| parts.get(part).map_or(0, |(shape, _)| shape.iter().product());
    let mut packed = Packed { values: host_vec(size(0))?, scales: host_vec(size(1))?, factors: host_vec(size(2))? };
    let (count, groups) = (rows.div_ceil(PANEL), columns.div_ceil(BLOCK * format.blocks_per_group()));
    let panels = shares::<Word>(packed.values.as_chunks_mut().0, count)
        .zip(shares(&mut packed.scales, count).zip(shares(&mut packed.factors, count)))
        .map(|(words, (scales, factors))| Panel { words, scales, factors });
    for_each_mut(panels, |place, panel| {
        vectorized(
            #[inline(always)]
            || {
                let mut group = Group::default();
                with_format!(format => for row in place * PANEL..rows.min((place + 1) * PANEL) {
                    for index in 0..groups {
                        make(&mut group, format, row, index);
                        group.store(format, panel, row % PANEL, index);
                    }
                })
            },
        )
    });
    Ok(packed)
}

/// `weights` is a matrix of finite values, in row-major order.
pub fn from_floats(format: WeightFormat, shape @ [_, columns]: [usize; 2], weights: &[f32]) -> Result<Packed> {
    pack(
        format,
        shape,
        #[inline(always)]
        |group, format, row, index| {
            let rest = &weights[row * columns..(row + 1) * columns][index * BLOCK * format.blocks_per_group()..];
            let mut padded = [0.0; BLOCK];
            if rest.len() < BLOCK {
                padded[..rest.len()].copy_from_slice(rest);
            }
            group.fit(format, if rest.len() < BLOCK { &padded } else { rest });
        },
    )
}

pub fn from_gguf(format: WeightFormat, shape: [usize; 2], bytes: &[u8]) -> Result<Packed> {
    let row_bytes = gguf_row_bytes(format, shape[1])?;
    pack(
        format,
        shape,
        #[inline(always)]
        |group, format, row, index| group.read_gguf(format, &bytes[row * row_bytes + index * group_bytes(format)..]),
    )
}

pub fn to_gguf(format: WeightFormat, [rows, columns]: [usize; 2], packed: &Packed) -> Result<Vec<u8>> {
    let row_bytes = gguf_row_bytes(format, columns)?;
    let mut bytes = host_vec(rows * row_bytes)?;
    let count = rows.div_ceil(PANEL);
    for_each_mut(bytes.chunks_mut(PANEL * row_bytes), |place, bytes| {
        let panel = Panel::among(count, place, &packed.values, &packed.scales, &packed.factors);
        let mut group = Group::default();
        with_format!(format => for (row, bytes) in bytes.chunks_mut(row_bytes).enumerate() {
            for (index, bytes) in bytes.chunks_mut(group_bytes(format)).enumerate() {
                group.load(format, &panel, row, index);
                group.write_gguf(format, bytes);
            }
        })
    });
    Ok(bytes)
}
