//! A case for each variant of the shaders that have no fast path.

use super::case::{Case, blank, filled, whole_numbers};
use super::fast_cases::{Lying, PLAIN, attention, norm, product, quantized_product};
use crate::backend::cpu::testing::Random;
use crate::backend::{Array, Attention, Kernel, Map, Norm, ReduceOp, Stream, WeightFormat, Window};
use crate::expr::{Binary, Expr, Node, Program, Unary, select};
use crate::tensor::DType::{self, Bool, F32, I32, I64};

fn zeros(shape: &[usize], dtype: DType) -> Array {
    filled(shape, dtype, 0.0)
}

/// Softmax, cross entropy and the norms along rows, forward and backward.
pub fn along_rows(width: usize, dtype: DType, log: bool) -> Vec<Case> {
    let (random, shape) = (&mut Random(0), &[3, width]);
    let (x, dy, out) = (&random.array(shape, dtype), &random.array(shape, dtype), &blank(shape, dtype));
    let (labels, per_row) = (&whole_numbers(&[4, -100, 0]), &random.array(&[3], F32));
    let softmax = Case::full(Kernel::Softmax { log }, [x], [out]);
    let loss = Case::full(Kernel::CrossEntropy { ignore_index: -100 }, [x, labels], [per_row, per_row]);
    let mut cases = vec![
        Case::full(Kernel::SoftmaxBackward { log }, [dy, &softmax.result(0)], [out]),
        Case::full(Kernel::CrossEntropyBackward { ignore_index: -100 }, [per_row, x, labels, &loss.result(1)], [out]),
        softmax,
    ];
    // The log-sum-exp of an ignored row is the back end's own affair.
    cases.push(Case::full(loss.kernel, [x, &whole_numbers(&[4, 1, 0])], [per_row, per_row]));
    cases.extend(norm(if log { Norm::Rms } else { Norm::Layer }, shape, dtype, 0.0, true));
    cases
}

pub fn on_images(dtype: DType) -> Vec<Case> {
    let random = &mut Random(0);
    let window = Window { size: [3, 2], stride: [2, 1], padding: [1, 0], dilation: [1, 1] };
    let [x, weight, bias, y] =
        &[&[2, 5, 4, 6][..], &[6, 3, 3, 2], &[6], &[2, 3, 3, 6]].map(|shape| random.array(shape, dtype));
    let (groups, count_padding) = (2, false);
    let max_pool = Case::full(Kernel::MaxPool { window }, [x], [y, &zeros(y.shape(), I32)]);
    vec![
        Case::full(Kernel::Conv { window, groups }, [x, weight, bias], [y]),
        Case::full(Kernel::ConvBackwardInput { window, groups }, [y, weight], [x]),
        Case::full(Kernel::ConvBackwardWeight { window, groups }, [y, x], [weight, bias]),
        Case::full(Kernel::AvgPool { window, count_padding }, [x], [y]),
        Case::full(Kernel::AvgPoolBackward { window, count_padding }, [y], [x]),
        Case::full(Kernel::MaxPoolBackward { window }, [y, &max_pool.result(1)], [x]),
        max_pool,
    ]
}

pub fn tiled_attention(dtype: DType, mask: Option<DType>, drops: bool) -> Vec<Case> {
    let options = Attention { dropout: drops.then_some((0.25, Stream([3, 4]))), ..PLAIN };
    let forward = attention([9, 11, 6, 5], dtype, mask, options);
    let (y, log_sums) = (forward.result(0), forward.result(1));
    let dy = Random(9).array(y.shape(), dtype);
    let inputs = [&[Some(dy)], &forward.inputs[..], &[Some(y), Some(log_sums)]].concat();
    let outputs = forward.inputs[..3].iter().flatten().map(|x| Some(blank(x.shape(), dtype))).collect();
    vec![forward, Case { kernel: Kernel::AttentionBackward(options), inputs, outputs }]
}

fn map_of(outputs: &[Expr], compute: DType) -> Map {
    Map { stream: Some(Stream([1, 2])), ..Map::new(Program::intern(outputs), compute) }
}

/// Every node in each compute dtype, and each dtype read and written by each.
fn maps(dtypes: &[DType]) -> Vec<Case> {
    let ([x, y], mut cases) = ([0, 1].map(Expr::input), Vec::new());
    for &compute in dtypes.iter().filter(|dtype| dtype.compute() == **dtype) {
        let is_whole = |op: &&Unary| {
            matches!(op, Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc)
        };
        let unary =
            Unary::ALL.iter().filter(|op| compute.is_float() || is_whole(op)).map(|&op| Node::Unary(op, x.clone()));
        let binary =
            Binary::ALL.iter().filter(|op| has_binary(**op, compute)).map(|&op| Node::Binary(op, x.clone(), y.clone()));
        let others = select(&x, Expr::position(), Expr::random(0));
        let total = unary.chain(binary).map(Expr::new).fold(others, |total, term| total + term);
        let array = &zeros(&[2, 3], compute);
        cases.push(Case::new(Kernel::Map(map_of(&[total], compute)), [Some(array), None], [Some(array)]));
        for &dtype in dtypes {
            let (copy, array) = (map_of(std::slice::from_ref(&x), compute), &zeros(&[2, 3], dtype));
            cases.push(Case::full(Kernel::Map(copy), [array], [array]));
        }
    }
    cases
}

/// Ops never launch the others.
fn has_binary(op: Binary, compute: DType) -> bool {
    match op {
        Binary::Div | Binary::Atan2 | Binary::Copysign => compute.is_float(),
        Binary::BitAnd | Binary::BitOr | Binary::BitXor => !compute.is_float(),
        _ => true,
    }
}

fn reductions_and_indexing(dtype: DType) -> Vec<Case> {
    use ReduceOp::{ArgMax, ArgMin, Max, Min, Product, Sum};
    let (x, index, mut cases) = (&zeros(&[2, 200], dtype), &zeros(&[2, 200], I64), Vec::new());
    cases.push(Case::full(Kernel::Gather { dim: 1 }, [x, index], [x]));
    cases.extend([false, true].map(|add| Case::full(Kernel::Scatter { dim: 1, add }, [index, x], [x])));
    if dtype != dtype.compute() {
        return cases;
    }
    cases.extend([Sum, Product].map(|op| Case::full(Kernel::Scan { op }, [x], [x])));
    cases.push(Case::full(Kernel::Sort { descending: false }, [x], [index]));
    let long = &zeros(&[1, 10_000], dtype);
    for op in [Sum, Product, Max, Min, ArgMax, ArgMin] {
        let kernel = Kernel::Reduce { map: map_of(&[Expr::input(0)], dtype), op, dims: 0b10 };
        cases.push(Case::full(
            kernel,
            [long],
            [&zeros(&[1, 1], if matches!(op, ArgMax | ArgMin) { I64 } else { dtype })],
        ));
    }
    cases.extend([7, 300].map(|depth| product([1, 20, depth, 20], dtype, [Lying::Rows; 2], true)));
    cases
}

fn packed_weights(format: WeightFormat) -> Vec<Case> {
    let tiled = quantized_product(format, 17);
    let parts = [1, 2, 3].map(|index| tiled.inputs[index].as_ref());
    let (index, rows) = (whole_numbers(&[1]), zeros(&[1, tiled.inputs[0].as_ref().unwrap().shape()[1]], F32));
    let unpack =
        Case::new(Kernel::Unpack { format, rows: 37 }, [parts[0], parts[1], parts[2], Some(&index)], [Some(&rows)]);
    vec![unpack, tiled]
}

/// The values mean nothing, since these are only translated.
pub fn all(dtypes: &[DType]) -> Vec<Case> {
    let mut cases = maps(dtypes);
    cases.extend(dtypes.iter().flat_map(|&dtype| reductions_and_indexing(dtype)));
    cases.extend(WeightFormat::ALL.into_iter().flat_map(packed_weights));
    for (dtype, mask, drops) in [(F32, None, false), (DType::F16, Some(Bool), true), (DType::BF16, Some(F32), false)] {
        cases.extend(
            [along_rows(7, dtype, drops), along_rows(1030, dtype, !drops), on_images(dtype)].into_iter().flatten(),
        );
        cases.extend(tiled_attention(dtype, mask, drops));
    }
    cases
}
