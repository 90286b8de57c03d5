//! The Gather and Scatter kernels. See shaders/indexing.wgsl.

use super::elementwise::contiguous;
use super::launch::{Launch, VISIT, walk_of};
use super::spec::{Access, source};
use super::{Gpu, order};
use crate::backend::{Array, Settings};
use crate::error::Result;
use crate::tensor::{DType, Shape};

fn indexing_launch<'a>(
    gpu: &'a Gpu,
    entry: &'static str,
    dim: usize,
    [table, index, other]: [&Array; 3],
    access: Access,
) -> Launch<'a> {
    let mut start = table.layout().clone();
    let stride = std::mem::take(&mut start.strides[dim]);
    let walk = walk_of(index.shape(), &(0..index.dims()).collect::<Shape>(), [&start, index.layout(), other.layout()]);
    let mut launch = Launch::new(gpu, source!("indexing.wgsl"), entry, table.dtype().compute());
    launch.array("table", table, access).indices("index", index, Access::Read);
    launch.array("other", other, if access == Access::Read { Access::Write } else { Access::Read });
    launch.walk("walk", &walk).count("size", table.shape()[dim]).words("stride", &[stride as u32]).may_fail();
    launch
}

pub fn gather(gpu: &Gpu, dim: usize, source: &Array, index: &Array, output: &Array) -> Result<()> {
    indexing_launch(gpu, "gather", dim, [source, index, output], Access::Read).run_each(index.size())
}

pub fn scatter(gpu: &Gpu, dim: usize, add: bool, index: &Array, source: &Array, output: &Array) -> Result<()> {
    let (dtype, may_vary) = (output.dtype(), !Settings::current().deterministic);
    let (entry, access) = match add {
        _ if index.size() == 0 => return Ok(()),
        true if dtype.is_index() || (dtype == DType::F32 && may_vary) => ("scatter_add", Access::Add),
        // Two writes at once to an element of another size could leave a mixture of them.
        false if dtype.bytes() == 4 && may_vary => ("scatter", Access::Write),
        _ => return scatter_sorted(gpu, dim, add, index, source, output),
    };
    indexing_launch(gpu, entry, dim, [output, index, source], access).run_each(index.size())
}

fn scatter_sorted(gpu: &Gpu, dim: usize, add: bool, index: &Array, source: &Array, output: &Array) -> Result<()> {
    let lines = contiguous(gpu, &index.view(index.layout().distinct_lines(dim)))?;
    let order = Array::empty(lines.shape(), DType::I32, index.device())?;
    order::sort(gpu, false, &lines, &order)?;
    let index = lines.view(lines.layout().transpose(dim, index.dims() - 1).expand(index.shape()));
    let line_starts = source.view(source.layout().slice(dim, 0, 1, 1));
    let mut launch = indexing_launch(gpu, "scatter_sorted", dim, [output, &index, &line_starts], Access::Write);
    launch.flag("ADDS", add).indices("order", &order, Access::Read).count("length", index.shape()[dim]);
    launch.work(16 * VISIT).words("other_stride", &[source.strides()[dim] as u32]).run_each(index.size())
}
