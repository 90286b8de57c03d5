//! Convolution and pooling. See shaders/conv.wgsl and shaders/pool.wgsl.

use super::elementwise::sum_columns;
use super::launch::{Launch, VISIT};
use super::product::Product;
use super::spec::{Access, source};
use super::{Gpu, last_size, wanted};
use crate::backend::{Array, Input, Output, Window};
use crate::error::Result;
use crate::tensor::DType;

/// Each computes one of y, x and the weight from the other two. shaders/conv.wgsl numbers them in this order.
#[derive(Clone, Copy, PartialEq)]
pub enum ConvPass {
    Forward,
    BackwardInput,
    BackwardWeight,
}

fn set_window(launch: &mut Launch, window: &Window, x: &Array, y: &Array) {
    let extent = |images: &Array| [images.shape()[1], images.shape()[2]];
    launch.counts("size", extent(x)).counts("out_size", extent(y)).counts("taps", window.size);
    launch.counts("stride", window.stride).counts("padding", window.padding).counts("dilation", window.dilation);
}

pub fn conv(
    gpu: &Gpu,
    window: &Window,
    groups: usize,
    conv_pass: ConvPass,
    [x, weight, y]: [&Array; 3],
    bias: Option<&Array>,
) -> Result<()> {
    let [inputs, outputs] = [x, y].map(|images| last_size(images) / groups);
    let [x_pixels, y_pixels] = [x, y].map(|images| images.size() / last_size(images));
    let taps = window.size[0] * window.size[1];
    let (output, [rows, depth, columns], along_inner) = match conv_pass {
        ConvPass::Forward => (y, [y_pixels, taps * inputs, outputs], [true, true]),
        ConvPass::BackwardInput => (x, [x_pixels, taps * outputs, inputs], [true, false]),
        ConvPass::BackwardWeight => (weight, [outputs, y_pixels, taps * inputs], [false, false]),
    };
    let source = source!("conv.wgsl", "window.wgsl", "tile.wgsl", "product.wgsl");
    let result = &|launch: &mut Launch| {
        launch.read("bias", bias).constant("CONV_PASS", conv_pass as usize);
        set_window(launch.count("inputs", inputs).count("outputs", outputs), window, x, y);
    };
    Product { source, products: groups, rows, depth, columns, along_inner, output, result }.run(gpu, &|launch| {
        for (name, array, role) in [
            ("x", x, ConvPass::BackwardInput),
            ("weight", weight, ConvPass::BackwardWeight),
            ("y", y, ConvPass::Forward),
        ] {
            launch.read(name, (role != conv_pass).then_some(array));
        }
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
    outputs[0].map_or(Ok(()), |dweight| conv(gpu, window, groups, ConvPass::BackwardWeight, [x, dweight, dy], None))
}

/// `counts_padding` is absent for a max pool.
fn pool_launch<'a>(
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
    let mut launch = pool_launch(gpu, "pool", counts_padding, x, y);
    set_window(launch.work(window.size[0] * window.size[1] * VISIT), window, x, y);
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
    let mut launch = pool_launch(gpu, "pool_backward", counts_padding, dy, dx);
    let covering = |dim: usize| (window.size[dim] * window.dilation[dim]).div_ceil(window.stride[dim]);
    set_window(launch.work(2 * covering(0) * covering(1) * VISIT), window, dx, dy);
    launch.indices("winners", inputs.get(1).and_then(Input::as_array), Access::Read).run_each(dx.size())
}
