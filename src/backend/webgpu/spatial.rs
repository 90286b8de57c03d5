//! Convolution and pooling. See shaders/conv.wgsl and shaders/pool.wgsl.

use super::elementwise::sum_columns;
use super::launch::{Access, Launch, source};
use super::product::Product;
use super::{Gpu, last_size, wanted};
use crate::backend::{Array, Input, Output, Window};
use crate::error::Result;
use crate::tensor::DType;

/// Which of a convolution's x, weight and y is found from the other two.
#[derive(Clone, Copy, PartialEq)]
pub enum Unknown {
    Y,
    X,
    Weight,
}

fn slide(launch: &mut Launch, window: &Window, x: &Array, y: &Array) {
    let extent = |images: &Array| [images.shape()[1], images.shape()[2]];
    launch.counts("size", extent(x)).counts("places", extent(y)).counts("taps", window.size);
    launch.counts("stride", window.stride).counts("padding", window.padding).counts("dilation", window.dilation);
}

pub fn conv(
    gpu: &Gpu,
    window: &Window,
    groups: usize,
    unknown: Unknown,
    [x, weight, y]: [&Array; 3],
    bias: Option<&Array>,
) -> Result<()> {
    let [inputs, outputs] = [x, y].map(|images| last_size(images) / groups);
    let [x_pixels, y_pixels] = [x, y].map(|images| images.size() / last_size(images));
    let taps = window.size[0] * window.size[1];
    let (output, [rows, depth, columns], along_inner) = match unknown {
        Unknown::Y => (y, [y_pixels, taps * inputs, outputs], [true, true]),
        Unknown::X => (x, [x_pixels, taps * outputs, inputs], [true, false]),
        Unknown::Weight => (weight, [outputs, y_pixels, taps * inputs], [false, false]),
    };
    let source = source!("conv.wgsl", "window.wgsl", "tile.wgsl");
    Product { source, products: groups, rows, depth, columns, along_inner }.run(gpu, output, |launch| {
        for (name, array, role) in [("x", x, Unknown::X), ("weight", weight, Unknown::Weight), ("y", y, Unknown::Y)] {
            launch.read(name, (role != unknown).then_some(array));
        }
        launch
            .read("bias", bias)
            .constant("UNKNOWN", unknown as usize)
            .count("inputs", inputs)
            .count("outputs", outputs);
        slide(launch, window, x, y);
    })
}

pub fn conv_backward_weight(
    gpu: &Gpu,
    window: &Window,
    groups: usize,
    inputs: &[Input],
    outputs: &[Output],
) -> Result<()> {
    let (dy, x) = (inputs[0].array(), inputs[1].array());
    outputs[1].map_or(Ok(()), |dbias| sum_columns(gpu, dy, dbias))?;
    outputs[0].map_or(Ok(()), |dweight| conv(gpu, window, groups, Unknown::Weight, [x, dweight, dy], None))
}

/// `counts_padding` is absent for a max pool.
fn pooling<'a>(
    gpu: &'a Gpu,
    entry: &'static str,
    counts_padding: Option<bool>,
    given: &Array,
    output: &Array,
) -> Launch<'a> {
    let mut launch = Launch::new(gpu, source!("pool.wgsl", "window.wgsl"), entry, DType::F32);
    launch.flag("TAKES_MAX", counts_padding.is_none()).count("counts_padding", (counts_padding == Some(true)).into());
    launch.read("given", given).write("out", output).count("channels", last_size(given));
    launch
}

pub fn pool(gpu: &Gpu, window: &Window, counts_padding: Option<bool>, x: &Array, outputs: &[Output]) -> Result<()> {
    let y = wanted(outputs, 0);
    let mut launch = pooling(gpu, "pool", counts_padding, x, y);
    slide(&mut launch, window, x, y);
    launch.indices("winners", outputs.get(1).copied().flatten(), Access::Write).run_each(y.size())
}

pub fn pool_backward(
    gpu: &Gpu,
    window: &Window,
    counts_padding: Option<bool>,
    inputs: &[Input],
    dx: &Array,
) -> Result<()> {
    let dy = inputs[0].array();
    let mut launch = pooling(gpu, "pool_backward", counts_padding, dy, dx);
    slide(&mut launch, window, dx, dy);
    launch.indices("winners", inputs.get(1).and_then(Input::as_array), Access::Read).run_each(dx.size())
}
