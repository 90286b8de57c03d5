use crate::backend::cpu::testing::{Random, array_of, check_everywhere, positions, unwritten, values};
use crate::backend::{Array, Attention, Kernel, Stream, dispatch};
use crate::expr::random::uniform_f32;
use crate::tensor::DType;

/// y, dq, dk and dv by the definition, one query at a time.
fn reference(options: &Attention, operands: &[Array; 4], mask: Option<&Array>) -> [Vec<f64>; 4] {
    let (&[b, heads, l, d], &[_, kv_heads, s, e]) = (operands[1].shape(), operands[3].shape()) else { unreachable!() };
    let [dy, q, k, v] = operands.each_ref().map(values);
    let [mut y, mut dq, mut dk, mut dv] = [&dy, &q, &k, &v].map(|like| vec![0.0; like.len()]);
    let mask = mask.map(|mask| (mask.dtype() == DType::Bool, values(mask)));
    let dot = |a: &[f64], b: &[f64], length| (0..length).map(|i| a[i] * b[i]).sum::<f64>();
    for (row, [batch, head, query]) in positions([b, heads, l]).enumerate() {
        let first_key = (batch * kv_heads + head / (heads / kv_heads)) * s;
        let score = |j: usize| {
            let plain = options.scale * dot(&q[row * d..], &k[(first_key + j) * d..], d);
            match &mask {
                _ if options.causal && j > query => f64::NEG_INFINITY,
                Some((true, allowed)) if allowed[row * s + j] == 0.0 => f64::NEG_INFINITY,
                Some((false, added)) => f64::from((plain + added[row * s + j]) as f32),
                _ => plain,
            }
        };
        let scores: Vec<_> = (0..s).map(score).collect();
        let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        if highest == f64::NEG_INFINITY {
            continue;
        }
        let sum: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
        let weight = |j: usize| (scores[j] - highest).exp() / sum;
        let kept = |j: usize| match options.dropout {
            Some((rate, stream)) => f64::from(uniform_f32(stream, (row * s + j) as u64) >= rate as f32) / (1.0 - rate),
            None => 1.0,
        };
        let slopes: Vec<_> = (0..s).map(|j| kept(j) * dot(&dy[row * e..], &v[(first_key + j) * e..], e)).collect();
        let mean_slope: f64 = (0..s).map(|j| weight(j) * slopes[j]).sum();
        for (j, key) in (first_key..first_key + s).enumerate() {
            let (used, dscore) = (weight(j) * kept(j), weight(j) * (slopes[j] - mean_slope) * options.scale);
            for i in 0..e {
                y[row * e + i] += used * v[key * e + i];
                dv[key * e + i] += used * dy[row * e + i];
            }
            for i in 0..d {
                dq[row * d + i] += dscore * k[key * d + i];
                dk[key * d + i] += dscore * q[row * d + i];
            }
        }
    }
    [y, dq, dk, dv]
}

/// Fills `outputs`, which are y, dq, dk and dv, from dy, q, k and v.
fn run(options: Attention, [dy, q, k, v]: &[Array; 4], mask: Option<&Array>, outputs: [Array; 4]) -> Vec<Array> {
    let ([y, dq, dk, dv], log_sums) = (&outputs, unwritten(&q.shape()[..3]));
    let inputs = [dy.into(), q.into(), k.into(), v.into(), mask.into(), y.into(), (&log_sums).into()];
    dispatch(&Kernel::Attention(options), &inputs[1..5], &[Some(y), Some(&log_sums)]).unwrap();
    dispatch(&Kernel::AttentionBackward(options), &inputs, &[Some(dq), Some(dk), Some(dv)]).unwrap();
    outputs.into()
}

fn check(random: &mut Random, [b, kv_heads, group]: [usize; 3], [l, s, d, e]: [usize; 4], causal: bool, dtype: DType) {
    let heads = kv_heads * group;
    let shapes = [[b, heads, l, e], [b, heads, l, d], [b, kv_heads, s, d], [b, kv_heads, s, e]];
    let operands = shapes.map(|shape| random.view(&shape, dtype, 3, true));
    let dropout = (random.below(3) == 0).then_some((0.3, Stream([5, 6])));
    let options = Attention { scale: random.pick(&[0.2, 0.2, 1.0, -0.5, 0.0]), causal, dropout };
    let mask = match random.below(7) {
        0 => Some(random.view(&[b, heads, l, s], DType::Bool, 4, true)),
        1 => {
            // Rows that are hidden in part, hidden altogether, and lowered until the scores are rounded away.
            let term = |[i, j]: [usize; 2]| match i % 5 {
                0 if j < s * 2 / 3 => f64::NEG_INFINITY,
                1 => f64::NEG_INFINITY,
                2 if dtype != DType::F16 => -3e38,
                _ => random.uniform(),
            };
            let mask = array_of(&positions([l, s]).map(term).collect::<Vec<_>>(), &[l, s], dtype);
            Some(mask.view(mask.layout().expand(&[b, heads, l, s])))
        }
        2 => {
            // Padding at both ends, which for some examples hides every key.
            let kept: Vec<_> = (0..b).map(|_| random.below(s)..random.below(2 * s)).collect();
            let allowed = |[example, j]: [usize; 2]| f64::from(kept[example].contains(&j) && j % 7 != 3);
            let mask = array_of(&positions([b, s]).map(allowed).collect::<Vec<_>>(), &[b, 1, 1, s], DType::Bool);
            Some(mask.view(mask.layout().expand(&[b, heads, l, s])))
        }
        3 => {
            // A window, which starts later for later heads.
            let allowed = |[head, i, j]: [usize; 3]| f64::from((i + head..i + head + s / 3).contains(&j));
            let mask =
                array_of(&positions([heads, l, s]).map(allowed).collect::<Vec<_>>(), &[heads, l, s], DType::Bool);
            Some(mask.view(mask.layout().expand(&[b, heads, l, s])))
        }
        4 => Some(random.view(&[b, heads, l, s], dtype, 4, true)),
        _ => None,
    };
    let expected = reference(&options, &operands, mask.as_ref());
    let largest = expected.iter().flatten().fold(1.0, |largest: f64, value| largest.max(value.abs()));
    let tolerance = match dtype {
        DType::F16 => 3e-3 * largest,
        DType::BF16 => 2e-2 * largest,
        _ => 2e-4,
    };
    let seed = random.0;
    check_everywhere(
        &format!("{dtype} {shapes:?} {options:?}"),
        &expected.each_ref().map(Vec::as_slice),
        tolerance,
        || {
            let outputs = shapes.map(|shape| Random(seed).view(&shape, dtype, 3, false));
            run(options, &operands, mask.as_ref(), outputs)
        },
    );
}

#[test]
fn small_heads_match_the_definition() {
    let random = &mut Random(0);
    for _ in 0..600 {
        let heads = [0; 3].map(|_| 1 + random.below(2));
        let [l, s] = [0; 2].map(|_| random.pick(&[1, 2, 5, 7, 16, 17, 33, 70]));
        let ([d, e], causal) = ([0; 2].map(|_| random.pick(&[1, 3, 16, 32, 37])), random.flip());
        let dtype = random.pick(&[DType::F32, DType::F32, DType::BF16, DType::F16]);
        check(random, heads, [l, s, d, e], causal, dtype);
    }
}

#[test]
fn long_heads_match_across_blocks_and_threads() {
    let random = &mut Random(1 << 32);
    for sizes in [
        [1, 700, 64, 64],
        [3, 4500, 16, 6],
        [128, 128, 32, 32],
        [800, 790, 8, 5],
        [300, 530, 4, 70],
        [600, 270, 3, 3],
        [20, 30, 600, 600],
    ] {
        for (nth, dtype) in
            [DType::F32, DType::F32, DType::F32, DType::F32, DType::BF16, DType::F16].into_iter().enumerate()
        {
            let heads = random.pick(&[[1, 1, 1], [1, 1, 2], [2, 1, 1]]);
            check(random, heads, sizes, nth % 2 == 1, dtype);
        }
    }
}

#[test]
fn nan_in_a_query_reaches_only_its_own_row_of_the_output() {
    let mut q = vec![1.0; 40];
    q[7] = f64::NAN;
    let ones = |rows: usize| array_of(&vec![1.0; rows], &[1, 1, rows, 1], DType::F32);
    let operands = [ones(40), array_of(&q, &[1, 1, 40, 1], DType::F32), ones(300), ones(300)];
    let (dq, everywhere): (Vec<_>, _) = (q.iter().map(|value| value - 1.0).collect(), [f64::NAN; 300]);
    check_everywhere("NaN", &[&q, &dq, &everywhere, &everywhere], 1e-5, || {
        let outputs = operands.each_ref().map(|like| unwritten(like.shape()));
        run(Attention { scale: 1.0, causal: false, dropout: None }, &operands, None, outputs)
    });
}
