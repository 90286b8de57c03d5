//! The MatmulMap kernel: runs a Map on each block of a product as soon as that block is whole.
//! Where the blocks would be too narrow for that to pay, the two run one after the other.

use super::elementwise::map::{self, Prepared};
use super::matmul::{self, Runs};
use super::quantized;
use super::simd::FlushDenormals;
use crate::backend::{Input, Map, Output, Product};
use crate::error::Result;

pub fn run(product: Product, map: Map, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let ((operands, inputs), (result, outputs)) = (inputs.split_at(product.inputs()), outputs.split_at(1));
    let prepared = Prepared::<f32>::new(map, inputs, &outputs.iter().copied().flatten().collect::<Vec<_>>());
    let epilogue = |Runs { first, count, step }| {
        // A product takes denormals as 0, but a Map decides that for itself.
        let _exact = FlushDenormals::set(false);
        // SAFETY: the outputs lie as the product does, and each of its elements comes here once.
        unsafe { prepared.run((0..count).map(|nth| first.start + nth * step..first.end + nth * step)) };
    };
    let is_done = match product {
        Product::Plain { accumulate } => matmul::run_with_epilogue(accumulate, operands, result, Some(&epilogue))?,
        Product::Quantized { format } => {
            quantized::product::run_with_epilogue(format, operands, result, Some(&epilogue))
        }
    };
    if is_done { Ok(()) } else { map::run(map, inputs, outputs) }
}
