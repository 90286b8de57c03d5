//! The Gather and Scatter kernels. Where one index serves a whole row, as in an embedding, the row moves in packs.

use super::compiler::{Define, KernelSource, source};
use super::map::contiguous;
use super::walk::{StridedLoop, index_type, is_packed, pack_width, place};
use super::{Argument, Gpu, Grid, address, order};
use crate::backend::{Array, Settings};
use crate::error::Result;
use crate::tensor::{DType, Shape};

pub static INDEXING: KernelSource = source!("nodes.cuh", "walk.cuh", "indexing.cu");

pub fn gather(gpu: &Gpu, dim: usize, source: &Array, index: &Array, output: &Array) -> Result<()> {
    launch(gpu, "gather", dim, [source, index, output], 0, &[])
}

pub fn scatter(gpu: &Gpu, dim: usize, add: bool, index: &Array, source: &Array, output: &Array) -> Result<()> {
    if index.size() == 0 {
        return Ok(());
    }
    let dtype = output.dtype();
    let is_exact_in_any_order = add && dtype.is_index();
    if (add && !has_atomics(dtype)) || (Settings::current().deterministic && !is_exact_in_any_order) {
        return scatter_sorted(gpu, dim, add, index, source, output);
    }
    launch(gpu, if add { "scatter_add" } else { "scatter" }, dim, [output, index, source], 0, &[])
}

/// 16-bit floats have atomics too, but those would round after every term.
fn has_atomics(dtype: DType) -> bool {
    dtype.bytes() >= 4
}

/// Two elements can only collide if they differ in `dim` alone, so it is enough to sort each line of the index along it.
fn scatter_sorted(gpu: &Gpu, dim: usize, add: bool, index: &Array, source: &Array, output: &Array) -> Result<()> {
    let (last, length) = (index.dims() - 1, index.shape()[dim]);
    let lines = contiguous(gpu, &index.view(index.layout().distinct_lines(dim)))?;
    let order = Array::empty(lines.shape(), DType::I64, index.device())?;
    order::sort(gpu, false, &lines, &order)?;

    let index = lines.view(lines.layout().transpose(dim, last).expand(index.shape()));
    let stride = source.strides()[dim];
    let line_starts = source.view(source.layout().slice(dim, 0, 1, 1));
    launch(gpu, "scatter_sorted", dim, [output, &index, &line_starts], stride, &[&order, &length, &stride, &add])
}

/// `other_stride` is one that the kernel adds to the other array by itself.
fn launch(
    gpu: &Gpu,
    entry: &'static str,
    dim: usize,
    [table, index, other]: [&Array; 3],
    other_stride: isize,
    extra: &[&dyn Argument],
) -> Result<()> {
    let mut start = table.layout().clone();
    let (size, stride) = (start.shape[dim], std::mem::take(&mut start.strides[dim]));
    let placements = [(address(table) as usize, table.dtype(), &start), place(index), place(other)];
    let walk = StridedLoop::new(index.shape(), &(0..index.dims()).collect::<Shape>(), &placements);

    let [in_table, in_index, in_other] = [0, 1, 2].map(|track| &walk.tracks[track]);
    let widest = pack_width([in_table]);
    let moves_rows = in_index.inner_stride() == 0 && walk.row_length().is_multiple_of(widest);
    let packs = moves_rows && is_packed(in_table, widest, &[stride]) && is_packed(in_other, widest, &[other_stride]);
    let width = if packs { widest } else { 1 };
    let function = gpu.function(&INDEXING, entry, &defines(table.dtype(), width, walk.shape().len(), walk.size()))?;
    let pairing: [&dyn Argument; 8] = [table, index, other, &walk.size(), &size, &stride, &gpu.fault(), &walk];
    gpu.launch(function, Grid::covering(walk.size() / width), &[&pairing, &extra])
}

pub fn defines(dtype: DType, width: usize, dims: usize, size: usize) -> [(&'static str, Define); 6] {
    [
        ("T", dtype.into()),
        ("N", width.into()),
        ("HAS_ATOMICS", has_atomics(dtype).into()),
        ("INDEX_DIMS", dims.into()),
        ("TRACKS", 3.into()),
        ("Index", Define::Word(index_type(size))),
    ]
}
