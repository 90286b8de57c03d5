//! How a product is shared between workgroups, and the Matmul kernel. See shaders/tile.wgsl.

use super::elementwise::contiguous;
use super::launch::{Launch, ShaderSource, source};
use super::{Gpu, reshaped};
use crate::backend::{Array, Input};
use crate::error::Result;
use crate::tensor::DType;

pub const SIDE: usize = 64;
/// With fewer tiles than this, the inner dim is cut into bands to fill the GPU, of a length between these two.
const WANTED_GROUPS: usize = 128;
const BAND_LENGTHS: [usize; 2] = [128, 8192];

pub struct Product {
    pub source: ShaderSource,
    pub products: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether each operand's inner dim runs along memory.
    pub along_inner: [bool; 2],
}

impl Product {
    /// `operands` gives a launch what the source's `left`, `right` and `put` need.
    pub fn run(&self, gpu: &Gpu, output: &Array, operands: impl Fn(&mut Launch)) -> Result<()> {
        let Product { source, products, rows, depth, columns, along_inner } = *self;
        let (number, tiles) =
            (output.dtype().compute(), |side: usize| products * rows.div_ceil(side) * columns.div_ceil(side));
        let is_wide = rows.min(columns) > SIDE && tiles(2 * SIDE) >= WANTED_GROUPS;
        let groups = tiles(if is_wide { 2 * SIDE } else { SIDE });
        let band_length =
            depth.div_ceil(WANTED_GROUPS.div_ceil(groups)).clamp(BAND_LENGTHS[0], BAND_LENGTHS[1]).next_multiple_of(16);
        let bands = depth.div_ceil(band_length).max(1);
        let partials =
            (bands > 1).then(|| Array::empty(&[bands, output.size()], number, output.device())).transpose()?;
        let launch = |entry| {
            let mut launch = Launch::new(gpu, source, entry, number);
            operands(&mut launch);
            launch.write("out", output).write("partials", partials.as_ref()).count("products", products);
            launch.count("rows", rows).count("depth", depth).count("columns", columns);
            launch.count("bands", bands).count("band_length", band_length);
            launch
        };
        if number == DType::F32 {
            let mut launch = launch("multiply");
            launch.flag("LEFT_ALONG_INNER", along_inner[0]).flag("RIGHT_ALONG_INNER", along_inner[1]);
            launch.flag("IS_WIDE", is_wide).run_groups(bands * groups)?;
        } else {
            launch("multiply_plainly").run_each(bands * output.size())?;
        }
        if bands > 1 { launch("add_bands").run_each(output.size()) } else { Ok(()) }
    }
}

pub fn matmul(gpu: &Gpu, accumulate: bool, inputs: &[Input], output: &Array) -> Result<()> {
    let (a, b, bias) = (&stacked(gpu, inputs[0].array())?, &stacked(gpu, inputs[1].array())?, inputs[2].as_array());
    let &[products, rows, depth] = a.shape() else { unreachable!("it has just been stacked") };
    let along_inner = [a.strides()[2] == 1, b.strides()[1] == 1];
    let source = source!("matmul.wgsl", "tile.wgsl");
    Product { source, products, rows, depth, columns: b.shape()[2], along_inner }.run(gpu, output, |launch| {
        launch.read("a", a).strides("a", Some(a)).read("b", b).strides("b", Some(b)).flag("ACCUMULATES", accumulate);
        launch.read("bias", bias).words("bias_stride", &[bias.map_or(0, |bias| bias.strides()[0] as u32)]);
    })
}

/// `x` as `[batches, rows, columns]`, copied if no one stride steps through its batch.
fn stacked(gpu: &Gpu, x: &Array) -> Result<Array> {
    let (batch, matrix) = x.shape().split_at(x.dims() - 2);
    let shape = [batch.iter().product(), matrix[0], matrix[1]];
    x.layout().reshape(&shape).map_or_else(|| Ok(reshaped(&contiguous(gpu, x)?, &shape)), |layout| Ok(x.view(layout)))
}
