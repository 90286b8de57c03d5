//! The Matmul kernel: it chooses among the ways to multiply. The fast ones must first pass a trial.

use super::elementwise::contiguous;
use super::launch::{Launch, lies_in_fours};
use super::product::{Method, Product, SIDE};
use super::spec::{Declaration, ShaderSource, source};
use super::{Gpu, reshaped};
use crate::backend::{Array, Input};
use crate::error::Result;
use crate::tensor::DType;

const TILED: ShaderSource = source!("matmul.wgsl", "tile.wgsl", "product.wgsl");
const VECTORS: ShaderSource = source!("matmul.wgsl", "vectors.wgsl", "blocks.wgsl", "product.wgsl");
const WIDE: ShaderSource = source!("matmul.wgsl", "wide.wgsl", "blocks.wgsl", "product.wgsl");
const COOPERATIVE: ShaderSource =
    source!("subgroups.wgsl", "matmul.wgsl", "cooperative.wgsl", "blocks.wgsl", "product.wgsl");

/// Up to so many rows, most of a tile would be wasted.
pub const FEW_ROWS: usize = 16;
/// A smaller matrix takes no longer than the launch, whichever way it is read.
const SMALLEST_MATRIX: usize = 4096;
const SHORTEST_DEPTH: usize = 32;

/// How many of a few rows one pass over the matrix serves.
pub fn rows_at_once(rows: usize) -> usize {
    if rows == 1 { 1 } else { 4 }
}

pub fn run(gpu: &Gpu, accumulate: bool, inputs: &[Input], output: &Array) -> Result<()> {
    let (a, b, bias) = (&stacked(gpu, inputs[0].array())?, &stacked(gpu, inputs[1].array())?, inputs[2].as_array());
    let (&[products, rows, depth], columns) = (a.shape(), b.shape()[2]) else { unreachable!("it has been stacked") };
    let result = &|launch: &mut Launch| {
        launch.flag("ACCUMULATES", accumulate).read("bias", bias);
        launch.words("bias_stride", &[bias.map_or(0, |bias| bias.strides()[0] as u32)]);
    };
    let along_inner = [a.strides()[2] == 1, b.strides()[1] == 1];
    let product = Product { source: TILED, products, rows, depth, columns, along_inner, output, result };
    let operands =
        &|launch: &mut Launch| _ = launch.read("a", a).strides("a", Some(a)).read("b", b).strides("b", Some(b));
    if product.is_of_tiny_matrices() {
        return product.run_untiled(gpu, operands);
    }
    let plain = || product.run(gpu, operands);
    for kind in suitable_kinds(gpu, &product, a.dtype()).into_iter().flatten() {
        let fast = FastProduct::new(kind, a, b);
        let name = fast.name();
        if gpu.trials.verdict(&name) != Some(false) {
            return gpu.run_checked(&name, &[Some(output)], &|| fast.run(gpu, &product), &plain);
        }
    }
    plain()
}

/// The fastest first.
fn suitable_kinds(gpu: &Gpu, product: &Product, dtype: DType) -> [Option<Kind>; 3] {
    let Product { rows, depth, columns, .. } = *product;
    let (few, many) = (rows.min(columns), rows.max(columns));
    if dtype.compute() != DType::F32 || depth < SHORTEST_DEPTH || many * depth < SMALLEST_MATRIX {
        return [None; 3];
    }
    // float32 holds either kind of 16-bit value exactly.
    let unit_for = |dtype| gpu.choice.matrix_units.iter().find(|unit| unit.operands == dtype);
    let unit = unit_for(dtype).or_else(|| unit_for(DType::F32));
    [
        (few <= FEW_ROWS).then_some(Kind::Vectors { is_transposed: columns < rows }),
        unit.filter(|_| few > SIDE / 2).map(|unit| Kind::Cooperative { operands: unit.operands, side: unit.side }),
        product.is_wide().then_some(Kind::Wide),
    ]
}

#[derive(Clone, Copy)]
enum Kind {
    /// With a few columns rather than a few rows, it multiplies the transposes.
    Vectors {
        is_transposed: bool,
    },
    Wide,
    Cooperative {
        operands: DType,
        side: usize,
    },
}

/// A product that reads its operands in blocks. See shaders/blocks.wgsl.
struct FastProduct {
    kind: Kind,
    a: Array,
    b: Array,
}

impl FastProduct {
    fn new(kind: Kind, a: &Array, b: &Array) -> FastProduct {
        let [a, b] = match kind {
            Kind::Vectors { is_transposed: true } => [b, a].map(|x| x.view(x.layout().transpose(1, 2))),
            _ => [a, b].map(Array::clone),
        };
        FastProduct { kind, a, b }
    }

    /// The dim of each operand along which it is read in fours.
    fn line_dims(&self) -> [usize; 2] {
        let line_dim = |x: &Array, inner: usize| {
            let outer = 3 - inner;
            if x.strides()[inner] == 1 || x.shape()[outer] == 1 { inner } else { outer }
        };
        [if matches!(self.kind, Kind::Vectors { .. }) { 2 } else { line_dim(&self.a, 2) }, line_dim(&self.b, 1)]
    }

    /// It tells apart the variants that read or multiply in another way, so that each has a trial.
    fn name(&self) -> String {
        let kind = match self.kind {
            Kind::Vectors { .. } if self.a.shape()[1] == 1 => "matrix-vector product",
            Kind::Vectors { .. } => "product with a few vectors",
            Kind::Wide => "wide product",
            Kind::Cooperative { .. } => "cooperative product",
        };
        let reading = |x: &Array, dim: usize| match (dim, lies_in_fours(x, dim)) {
            (2, true) => "rows",
            (2, false) => "unaligned rows",
            (_, true) => "columns",
            (_, false) => "unaligned columns",
        };
        let [left, right] = self.line_dims();
        format!("WebGPU's {} {kind} ({} by {})", self.a.dtype(), reading(&self.a, left), reading(&self.b, right))
    }

    fn run(&self, gpu: &Gpu, product: &Product) -> Result<()> {
        let (FastProduct { kind, a, b }, [left, right]) = (self, self.line_dims());
        let at_once = rows_at_once(a.shape()[1]);
        let (source, method) = match *kind {
            Kind::Vectors { is_transposed } => {
                // A band is four turns for each of the threads that share a column.
                let (width, shortest_band) = if right == 1 { (16, 1024) } else { (64, 256) };
                let tile = if is_transposed { [width, at_once] } else { [at_once, width] };
                (VECTORS, Method { entry: "multiply_vectors", tile, shortest_band })
            }
            Kind::Wide => (WIDE, Method::square("multiply_wide", 2 * SIDE)),
            Kind::Cooperative { side, .. } => (COOPERATIVE, Method::square("multiply_cooperatively", 8 * side)),
        };
        Product { source, along_inner: [left == 2, right == 1], ..*product }.run_by(gpu, &method, &|launch| {
            launch.read_fours("a", a, left).strides("a", Some(a)).read_fours("b", b, right).strides("b", Some(b));
            launch.counts("sides", [a.shape()[1], b.shape()[2]]);
            match *kind {
                Kind::Vectors { is_transposed } => {
                    launch.flag("IS_TRANSPOSED", is_transposed).constant("ROWS", at_once)
                }
                Kind::Wide => launch,
                Kind::Cooperative { operands, side } => launch.part(Declaration::Matrices { operands, side }),
            };
        })
    }
}

/// `x` as `[batches, rows, columns]`, copied if no one stride steps through its batch.
fn stacked(gpu: &Gpu, x: &Array) -> Result<Array> {
    let (batch, matrix) = x.shape().split_at(x.dims() - 2);
    let shape = [batch.iter().product(), matrix[0], matrix[1]];
    x.layout().reshape(&shape).map_or_else(|| Ok(reshaped(&contiguous(gpu, x)?, &shape)), |layout| Ok(x.view(layout)))
}
