//! Cases for the fast paths, with awkward sizes and strides.

use super::case::{Case, blank, padded, transposed, whole_numbers};
use crate::backend::cpu::testing::{Random, array_of, values};
use crate::backend::{Array, Attention, Kernel, Norm, WeightFormat};
use crate::tensor::DType::{self, BF16, F16, F32};
use crate::tensor::Layout;

/// How a matrix lies in memory.
#[derive(Clone, Copy)]
pub enum Lying {
    Rows,
    Columns,
    /// By rows, backwards, and from an odd offset.
    Skewed,
}
use Lying::{Columns, Rows, Skewed};

/// A long batch is broadcast from one matrix, which is quicker to make.
fn matrices(random: &mut Random, [products, rows, columns]: [usize; 3], dtype: DType, lying: Lying) -> Array {
    let count = if products > 3 { 1 } else { products };
    let stack = match lying {
        Rows => padded(random, &[count, rows, columns], dtype),
        Columns => transposed(&padded(random, &[count, columns, rows], dtype)),
        Skewed => {
            let whole = random.array(&[count, rows, 2 * columns + 1], dtype);
            whole.view(whole.layout().slice(2, 2 * columns - 1, columns, -2))
        }
    };
    stack.view(stack.layout().expand(&[products, rows, columns]))
}

/// With `has_extras`, it has a bias and adds to its output.
pub fn product([products, m, k, n]: [usize; 4], dtype: DType, lying: [Lying; 2], has_extras: bool) -> Case {
    let random = &mut Random(0);
    let (a, b) =
        (matrices(random, [products, m, k], dtype, lying[0]), matrices(random, [products, k, n], dtype, lying[1]));
    let bias = has_extras.then(|| random.array(&[n], dtype));
    let out = if has_extras { random.array(&[products, m, n], dtype) } else { blank(&[products, m, n], dtype) };
    Case::new(Kernel::Matmul { accumulate: has_extras }, [Some(&a), Some(&b), bias.as_ref()], [Some(&out)])
}

pub fn vector_products() -> Vec<Case> {
    vec![
        product([1, 1, 259, 37], F32, [Rows, Columns], false),
        product([2, 1, 1030, 67], F32, [Rows, Rows], true),
        product([1, 1, 2051, 19], BF16, [Rows, Columns], true),
        product([1, 1, 77, 131], F16, [Skewed, Rows], false),
        product([3, 7, 65, 70], F16, [Columns, Columns], true),
        product([1, 16, 33, 129], F32, [Rows, Skewed], false),
        product([2, 70, 301, 1], F32, [Rows, Columns], true),
        product([1, 133, 41, 5], BF16, [Columns, Rows], false),
    ]
}

pub fn wide_products() -> Vec<Case> {
    vec![
        product([32, 129, 33, 131], F32, [Rows, Rows], false),
        product([128, 66, 35, 125], F16, [Columns, Columns], false),
        product([128, 127, 34, 65], BF16, [Skewed, Columns], false),
    ]
}

pub fn cooperative_products(dtype: DType) -> Vec<Case> {
    vec![
        product([2, 67, 70, 131], dtype, [Rows, Rows], true),
        product([1, 33, 300, 65], dtype, [Columns, Skewed], false),
        product([1, 130, 45, 41], dtype, [Rows, Columns], true),
    ]
}

pub fn quantized_product(format: WeightFormat, rows: usize) -> Case {
    let (random, columns) = (&mut Random(0), 37);
    let depth = if format.has_factors() { 512 } else { 32 * 18 - 5 * usize::from(format.float().is_some()) };
    let part = |(shape, dtype): (Vec<usize>, DType)| match dtype {
        DType::U8 => {
            array_of(&Vec::from_iter((0..shape.iter().product()).map(|_| random.below(256) as f64)), &shape, dtype)
        }
        _ => random.array(&shape, dtype),
    };
    let parts: Vec<_> = format.parts([columns, depth]).into_iter().map(part).collect();
    let (x, bias) = (random.array(&[rows, depth], F32), random.array(&[columns], F32));
    let inputs = [Some(&x), parts.first(), parts.get(1), parts.get(2), Some(&bias)];
    Case::new(Kernel::QuantizedMatmul { format }, inputs, [Some(&blank(&[rows, columns], F32))])
}

pub fn quantized_products() -> Vec<Case> {
    WeightFormat::ALL
        .into_iter()
        .zip([1, 5].into_iter().cycle())
        .map(|(format, rows)| quantized_product(format, rows))
        .collect()
}

/// Two sequences, in which four heads share two of keys. A bool mask hides everything from the first head.
pub fn attention(
    [queries, keys, depth, width]: [usize; 4],
    dtype: DType,
    mask: Option<DType>,
    options: Attention,
) -> Case {
    let random = &mut Random(0);
    let mut heads = |shape: [usize; 4]| match depth % 2 {
        0 => padded(random, &shape, dtype),
        _ => random.view(&shape, dtype, 3, false),
    };
    let [q, k, v] = [[2, 4, queries, depth], [2, 2, keys, depth], [2, 2, keys, width]].map(&mut heads);
    let mask = mask.map(|dtype| {
        let value = |i| if dtype.is_float() { random.uniform() } else { f64::from(i >= keys && random.flip()) };
        let by_head = array_of(&Vec::from_iter((0..4 * keys).map(value)), &[4, 1, keys], dtype);
        by_head.view(by_head.layout().expand(&[2, 4, queries, keys]))
    });
    let (y, log_sums) = (blank(&[2, 4, queries, width], dtype), blank(&[2, 4, queries], F32));
    Case::new(Kernel::Attention(options), [Some(&q), Some(&k), Some(&v), mask.as_ref()], [Some(&y), Some(&log_sums)])
}

pub const PLAIN: Attention = Attention { scale: 0.7, causal: false, dropout: None };

pub fn few_queries() -> Vec<Case> {
    vec![
        attention([1, 300, 18, 10], F32, Some(DType::Bool), PLAIN),
        attention([3, 70, 7, 33], BF16, Some(BF16), Attention { causal: true, ..PLAIN }),
        attention([1, 4400, 2, 3], F16, None, PLAIN),
    ]
}

/// Two texts in a cache of three lanes. With `has_extras` they are turned, biased and windowed, and one is padded.
pub fn cached([queries, time, capacity]: [usize; 3], [dtype, held]: [DType; 2], has_extras: bool) -> Case {
    let (random, width) = (&mut Random(0), if has_extras { 6 } else { 8 });
    let ends = [capacity - 1, time + 1];
    let (counts, lanes) = if has_extras { ([time, time.div_ceil(3)], [2, 0]) } else { ([time; 2], [0, 1]) };
    let q = padded(random, &[2, 4, queries, width], dtype);
    let [k, v] = [(); 2].map(|()| random.view(&[2, 2, time, width], dtype, 3, false));
    // What has never been written is NaN.
    let [keys, values] = [(); 2].map(|()| {
        let filled = |lane| lanes.iter().position(|&own| own == lane).map_or(0, |row| ends[row] - counts[row]);
        let value =
            |i| if i / width % capacity < filled(i / width / capacity / 2) { random.uniform() } else { f64::NAN };
        array_of(&Vec::from_iter((0..6 * capacity * width).map(value)), &[3, 2, capacity, width], held)
    });
    let [ends, counts, lanes] =
        [ends, counts, lanes].map(|numbers| whole_numbers(&numbers.map(|number| number as i64)));
    let [cos, sin] = [(); 2].map(|()| random.array(&[2, 1, time, 2, width / 2], F32));
    let bias = random.view(&[2, 4, queries, capacity], dtype, 3, true);
    let y = blank(&[2 * 4 * queries * width], dtype).view(Layout::dense(q.shape(), [0, 2, 1, 3].into_iter()));
    let [counts, lanes, cos, sin, bias] = [&counts, &lanes, &cos, &sin, &bias].map(|x| has_extras.then_some(x));
    let kernel = Kernel::CachedAttention { scale: 0.7, window: if has_extras { capacity / 2 } else { usize::MAX } };
    let inputs = [Some(&q), Some(&k), Some(&v), Some(&ends), counts, lanes, cos, sin, bias];
    Case::new(kernel, inputs, [&y, &keys, &values].map(Some))
}

pub fn cached_steps() -> Vec<Case> {
    vec![
        cached([1, 1, 600], [F32, F32], true),
        cached([1, 5, 40], [F32, F16], false),
        cached([4, 4, 30], [BF16, BF16], true),
        cached([70, 70, 200], [F32, F32], true),
    ]
}

/// Forward and backward. The values lie around `centre`.
pub fn norm(norm: Norm, shape: &[usize], dtype: DType, centre: f64, is_affine: bool) -> [Case; 2] {
    let (random, channels) = (&mut Random(0), shape[shape.len() - 1]);
    let x = array_of(&Vec::from_iter(values(&random.array(shape, F32)).iter().map(|x| x + centre)), shape, dtype);
    let [weight, bias] = [(); 2].map(|()| is_affine.then(|| random.array(&[channels], F32)));
    let statistic = &match norm {
        Norm::Group { groups } => blank(&[shape[0], groups], F32),
        Norm::Batch => blank(&[channels], F32),
        Norm::Layer | Norm::Rms => blank(&shape[..1], F32),
    };
    let (result, per_channel) = (&blank(shape, dtype), is_affine.then(|| blank(&[channels], F32)));
    let outputs = [Some(result), Some(statistic), Some(statistic), (norm == Norm::Batch).then_some(statistic)];
    let forward = Case::new(Kernel::Norm { norm, eps: 1e-5 }, [Some(&x), weight.as_ref(), bias.as_ref()], outputs);
    let (dy, means, inverse_stds) = (random.array(shape, dtype), forward.result(1), forward.result(2));
    let inputs = [Some(&dy), Some(&x), weight.as_ref(), Some(&means), Some(&inverse_stds)];
    [
        forward,
        Case::new(Kernel::NormBackward { norm }, inputs, [Some(result), per_channel.as_ref(), per_channel.as_ref()]),
    ]
}

pub fn channel_norms() -> Vec<Case> {
    let pairs = [
        norm(Norm::Batch, &[301, 70], F32, 0.0, true),
        norm(Norm::Batch, &[2500, 3], F32, 30.0, true),
        norm(Norm::Batch, &[9, 300], BF16, 0.0, false),
        norm(Norm::Group { groups: 3 }, &[2, 700, 21], F32, 1.0, true),
        norm(Norm::Group { groups: 1 }, &[3, 1, 1100], F16, 0.0, true),
        norm(Norm::Group { groups: 5 }, &[4, 1, 15], F32, 0.0, true),
    ];
    pairs.into_iter().flatten().collect()
}
