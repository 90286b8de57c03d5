//! Compiles the fused kernels with NVRTC. This needs no GPU.

use super::attention::problem::common_defines;
use super::attention::{cached, flash, one_query, tiled};
use super::softmax::Access;
use super::*;
use crate::backend::cuda::compiler::{TESTED_CAPABILITIES, assert_compiles_for};
use crate::backend::cuda::tests::assert_variants_compile;
use crate::backend::{WeightFormat, Window};
use crate::tensor::DType::{BF16, F16, F32};

const FLOATS: [DType; 3] = [F32, F16, BF16];
/// Of the queries, and of the keys.
const CACHE_DTYPES: [[DType; 2]; 4] = [[F32, F32], [F16, F16], [BF16, BF16], [F32, F16]];

#[test]
fn every_weight_format_compiles() {
    assert_variants_compile(WeightFormat::ALL.map(|format| quantized::SOURCE.with(&quantized::defines(format))));
}

#[test]
fn kernels_on_rows_and_images_compile() {
    let accesses = [Access::Single, Access::Packed, Access::Ragged];
    let of_dtype = |dtype| accesses.map(|access| softmax::SOURCE.with(&softmax::defines(dtype, access)));
    assert_variants_compile(FLOATS.into_iter().flat_map(of_dtype));
    for source in [&norm::SOURCE, &pool::SOURCE] {
        let of_dtype = |dtype: DType| {
            [1, 16 / dtype.bytes()].map(|pack| source.with(&[("T", dtype.into()), ("PACK", pack.into())]))
        };
        assert_variants_compile(FLOATS.into_iter().flat_map(of_dtype));
    }
    let window = Window { size: [3, 2], stride: [1, 2], padding: [1, 0], dilation: [1, 1] };
    assert_variants_compile(
        FLOATS.map(|dtype| conv::SOURCE.with(&conv::defines(dtype, &window, [5, 70], 1 << (8 * dtype.bytes())))),
    );
    assert_variants_compile(FLOATS.map(|dtype| residual::SOURCE.with(&residual::defines([dtype; 2], 768))));
}

#[test]
fn attention_compiles() {
    for source in [&tiled::SOURCE, &cached::SOURCE] {
        assert_variants_compile(CACHE_DTYPES.map(|dtypes| source.with(&common_defines(dtypes))));
    }
    let shapes = CACHE_DTYPES.into_iter().zip([(8, 1), (256, 2), (64, 4), (80, 3)]);
    assert_variants_compile(
        shapes.map(|(dtypes, (features, group))| one_query::SOURCE.with(&one_query::defines(dtypes, features, group))),
    );
}

#[test]
fn attention_on_tensor_cores_compiles() {
    // Turing's take no bfloat16. The largest head has the most shared memory.
    let variants = [(F16, 64), (BF16, 128), (F16, 8), (BF16, 64), (F16, 128), (BF16, 80)];
    for (capability, (dtype, features)) in TESTED_CAPABILITIES.into_iter().zip(variants) {
        assert_compiles_for(&flash::SOURCE.with(&flash::defines(dtype, features)), capability);
    }
}
