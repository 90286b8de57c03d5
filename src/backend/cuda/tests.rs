//! Compiles the required kernels for real GPUs. This needs NVRTC and no GPU: the arrays that shape a kernel lie on the CPU.

use super::compiler::{PRELUDE, TESTED_CAPABILITIES, assert_compiles_for};
use super::{indexing, map, matmul, order, reduce};
use crate::backend::{Array, Device, Input, Map, ReduceOp};
use crate::expr::{Binary, Node, Program, Unary};
use crate::program;
use crate::tensor::{DType, Scalar};
use rayon::prelude::*;

const COMPUTE_DTYPES: [DType; 3] = [DType::I64, DType::F32, DType::F64];

/// Compiles the variants of one source, so that each meets some GPU and each GPU meets some variant.
/// With WEFT_TEST_ALL, which takes several times as long, each meets all.
pub fn assert_variants_compile(texts: impl IntoIterator<Item = String>) {
    let (texts, gpus) = (texts.into_iter().collect::<Vec<_>>(), TESTED_CAPABILITIES.len());
    let pairs: Vec<_> = match std::env::var_os("WEFT_TEST_ALL") {
        Some(_) => (0..texts.len() * gpus).map(|pair| (pair / gpus, pair % gpus)).collect(),
        None => (0..texts.len().max(gpus)).map(|pair| (pair % texts.len(), pair % gpus)).collect(),
    };
    pairs.into_par_iter().for_each(|(text, gpu)| assert_compiles_for(&texts[text], TESTED_CAPABILITIES[gpu]));
}

/// For many small variants.
fn assert_all_compile(texts: impl IntoIterator<Item = String>) {
    let mut texts: Vec<String> = texts.into_iter().collect();
    texts.sort();
    texts.dedup();
    // Dealt out, so that each GPU gets some of every kind.
    let hands = texts.len().div_ceil(24).max(TESTED_CAPABILITIES.len()).min(texts.len());
    let hand = |first| texts.iter().skip(first).step_by(hands).cloned().collect::<Vec<_>>();
    assert_variants_compile((0..hands).map(|first| joined(&hand(first))));
}

/// Several kernels as one text, each with its own names and macros. Starting NVRTC takes longer than a small kernel.
fn joined(texts: &[String]) -> String {
    let mut whole = format!("{PRELUDE}#undef KERNEL\n#define KERNEL __global__ void\n");
    for (index, text) in texts.iter().enumerate() {
        let body = text.strip_prefix(PRELUDE).unwrap();
        whole += &format!("namespace kernel{index} {{\nusing ::atomicAdd;\n{body}\n}}\n");
        for definition in body.lines().filter_map(|line| line.strip_prefix("#define ")) {
            whole += &format!("#undef {}\n", definition.split([' ', '(']).next().unwrap());
        }
    }
    whole
}

fn empty(shape: &[usize], dtype: DType) -> Array {
    Array::empty(shape, dtype, &Device::cpu()).unwrap()
}

fn map_text(map: &Map, inputs: &[Input], output: &Array, jobs: usize) -> String {
    map::MapConfig::new(map, inputs, &vec![Some(output); map.program.outputs.len()]).variant_for(jobs).text(&map::MAP)
}

fn takes_integers(program: &Program) -> bool {
    use Unary::{Abs, Ceil, Floor, Neg, Round, Trunc};
    program.nodes.iter().all(|node| match node {
        Node::Unary(op, _) => [Neg, Abs, Floor, Ceil, Round, Trunc].contains(op),
        Node::Binary(op, ..) => ![Binary::Div, Binary::Atan2, Binary::Copysign].contains(op),
        _ => true,
    })
}

pub fn assert_programs_compile(programs: &[&'static Program]) {
    let texts = programs.iter().flat_map(|&program| {
        DType::ALL.into_iter().filter(move |dtype| dtype.is_float() || takes_integers(program)).map(move |dtype| {
            // Strided, so that the program is compiled once, and not for each element of a pack.
            let x = empty(&[2, 2], dtype);
            let x = x.view(x.layout().select(1, 0));
            let inputs = vec![Input::Array(&x); program.inputs().max().map_or(0, |last| last + 1)];
            map_text(&Map::new(program, dtype.compute()), &inputs, &x, 1)
        })
    });
    assert_all_compile(texts);
}

#[test]
fn maps_compile_for_every_conversion_and_kind_of_layout() {
    let copy = program!(|x| [x.into()]);
    let conversions = DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to)));
    assert_all_compile(conversions.map(|(from, to)| {
        map_text(&Map::new(copy, from.compute()), &[(&empty(&[9], from)).into()], &empty(&[9], to), 1)
    }));

    let map = Map::new(program!(|x, row, turned, scale| [x * row + turned, x * scale]), DType::F32);
    let [x, row, turned] = [&[8, 8, 8][..], &[8, 1], &[8, 8]].map(|shape| empty(shape, DType::BF16));
    let turned = turned.view(turned.layout().transpose(0, 1));
    let inputs = [(&x).into(), (&row).into(), (&turned).into(), Input::Scalar(Scalar::Int(2))];
    let huge = x.view(x.layout().expand(&[1 << 30, 8, 8, 8]));
    assert_all_compile([(&x, 1), (&x, 12), (&huge, 1)].map(|(output, jobs)| map_text(&map, &inputs, output, jobs)));
}

#[test]
fn reductions_compile_for_every_dtype_along_rows_and_columns() {
    use ReduceOp::{ArgMax, ArgMin, Max, Min, Product, Sum};
    let cases = DType::ALL.into_iter().flat_map(|dtype| [Sum, Product, Max, Min, ArgMax, ArgMin].map(|op| (dtype, op)));
    assert_all_compile(cases.flat_map(|(dtype, op)| {
        [(0b01, [1, 16]), (0b10, [16, 1])].map(|(dims, shape)| {
            let output = empty(&shape, if matches!(op, ArgMax | ArgMin) { DType::I64 } else { dtype });
            let map = Map::new(program!(|x| [x.into()]), dtype.compute());
            let plan =
                reduce::ReduceConfig::new(&map, op, dims, &[(&empty(&[16, 16], dtype)).into()], &output).unwrap();
            plan.variant.text(&reduce::REDUCE)
        })
    }));
}

#[test]
fn the_other_required_kernels_compile_for_every_dtype() {
    let indexing = DType::ALL.into_iter().flat_map(|dtype| {
        [(1, 1, 1), (2, 3, 1 << 40)]
            .map(|(width, dims, size)| indexing::INDEXING.with(&indexing::defines(dtype, width, dims, size)))
    });
    let products = DType::ALL[1..].iter().map(|&dtype| matmul::fallback::PLAIN.with(&[("T", dtype.into())]));
    let orders = COMPUTE_DTYPES.into_iter().flat_map(|dtype| {
        let [sum, product] =
            [ReduceOp::Sum, ReduceOp::Product].map(|op| order::SCAN.with(&order::scan_defines(op, dtype)));
        [sum, product, order::SORT.with(&[("T", dtype.into())])]
    });
    assert_all_compile(indexing);
    assert_all_compile(products);
    assert_all_compile(orders);
}

#[test]
fn the_faster_products_compile() {
    use matmul::{fallback, vector};
    let floats = [DType::F32, DType::F16, DType::BF16];
    assert_variants_compile(
        floats.into_iter().flat_map(|dtype| [1, 4].map(|rows| vector::SOURCE.with(&vector::defines(dtype, rows)))),
    );
    let layouts = floats.into_iter().zip([[true, true], [true, false], [false, false]]);
    assert_variants_compile(layouts.map(|(dtype, along)| fallback::TILED.with(&fallback::tiled_defines(dtype, along))));
}
