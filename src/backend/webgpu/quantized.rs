//! The QuantizedMatmul and Unpack kernels. See shaders/quantized.wgsl.

use super::Gpu;
use super::launch::{Access, Launch, ShaderSource, source};
use super::product::Product;
use crate::backend::{Array, Input, WeightFormat};
use crate::error::Result;
use crate::tensor::{DType, Layout};

const SOURCE: ShaderSource = source!("quantized.wgsl", "tile.wgsl");
/// Up to so many rows of x, most of a tile would be wasted.
const FEW_ROWS: usize = 16;
/// How many of them one pass over a panel serves.
const ROWS_AT_ONCE: usize = 4;

/// `parts` starts with the values, the scales and the factors.
fn read_weight(launch: &mut Launch, format: WeightFormat, parts: &[Input]) {
    let values = parts[0].array();
    let floats = format.float().map(|_| values);
    let words = floats.is_none().then(|| {
        let layout = Layout { offset: values.layout().offset / 4, ..Layout::contiguous(&[values.size() / 4]) };
        Array::over(values.shared_storage().clone(), layout, DType::I32)
    });
    launch.constant("BITS", format.bits()).flag("HAS_OFFSETS", format.has_offsets());
    launch.read("floats", floats).indices("code_words", words.as_ref(), Access::Read);
    launch.read("scales", parts[1].as_array()).indices("factors", parts[2].as_array(), Access::Read);
}

pub fn matmul(gpu: &Gpu, format: WeightFormat, inputs: &[Input], output: &Array) -> Result<()> {
    let x = inputs[0].array();
    let (rows, depth, columns) = (x.shape()[0], x.shape()[1], output.shape()[1]);
    let operands =
        |launch: &mut Launch| read_weight(launch.read("x", x).read("bias", inputs[4].as_array()), format, &inputs[1..]);
    if rows > FEW_ROWS {
        let product = Product { source: SOURCE, products: 1, rows, depth, columns, along_inner: [true, false] };
        return product.run(gpu, output, operands);
    }
    let at_once = if rows == 1 { 1 } else { ROWS_AT_ONCE };
    let mut launch = Launch::new(gpu, SOURCE, "multiply_few", DType::F32);
    operands(launch.write("out", output).constant("ROWS", at_once));
    launch.count("rows", rows).count("depth", depth).count("columns", columns);
    launch.run_groups(rows.div_ceil(at_once) * columns.div_ceil(WeightFormat::PANEL))
}

pub fn unpack(gpu: &Gpu, format: WeightFormat, rows: usize, inputs: &[Input], output: &Array) -> Result<()> {
    let mut launch = Launch::new(gpu, SOURCE, "unpack_rows", DType::F32);
    read_weight(launch.write("out", output).indices("index", inputs[3].as_array(), Access::Read), format, inputs);
    launch.count("depth", output.shape()[1]).count("size", rows).may_fail().run_each(output.size())
}
