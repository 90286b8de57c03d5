//! The QuantizedMatmul and Unpack kernels. See shaders/quantized.wgsl.

use super::Gpu;
use super::launch::{Launch, THREADS, VISIT};
use super::matmul::{FEW_ROWS, rows_at_once};
use super::product::Product;
use super::spec::{Access, ShaderSource, source};
use crate::backend::{Array, Input, WeightFormat};
use crate::error::Result;
use crate::tensor::{DType, Layout};

const SOURCE: ShaderSource = source!("quantized.wgsl", "tile.wgsl", "product.wgsl");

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
    let result = &|launch: &mut Launch| _ = launch.read("bias", inputs[4].as_array());
    let product =
        Product { source: SOURCE, products: 1, rows, depth, columns, along_inner: [true, false], output, result };
    let tiled = || product.run(gpu, &|launch| read_weight(launch.read("x", x), format, &inputs[1..]));
    if rows > FEW_ROWS {
        return tiled();
    }
    let at_once = rows_at_once(rows);
    let by_panels = || {
        let mut launch = Launch::new(gpu, SOURCE, "multiply_few", DType::F32);
        result(launch.write("out", output).constant("ROWS", at_once));
        read_weight(launch.read_fours("x", x, 1), format, &inputs[1..]);
        launch.count("rows", rows).count("depth", depth).count("columns", columns);
        launch.work(depth * WeightFormat::PANEL * VISIT / THREADS);
        launch.run_groups(rows.div_ceil(at_once) * columns.div_ceil(WeightFormat::PANEL))
    };
    let kind = if rows == 1 { "matrix-vector product" } else { "product with a few vectors" };
    gpu.run_checked(&format!("WebGPU's {} {kind}", format.name()), &[Some(output)], &by_panels, &tiled)
}

pub fn unpack(gpu: &Gpu, format: WeightFormat, rows: usize, inputs: &[Input], output: &Array) -> Result<()> {
    let mut launch = Launch::new(gpu, SOURCE, "unpack_rows", DType::F32);
    read_weight(launch.write("out", output).indices("index", inputs[3].as_array(), Access::Read), format, inputs);
    launch.count("depth", output.shape()[1]).count("size", rows).may_fail().run_each(output.size())
}
