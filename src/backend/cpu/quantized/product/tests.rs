use crate::backend::cpu::Cpu;
use crate::backend::cpu::testing::{Random, array_of, check_everywhere, unwritten, values, with_each_level};
use crate::backend::{Array, Backend, Input, Kernel, WeightFormat};
use crate::tensor::DType;

/// Any bytes are a weight. `extreme` ones have the largest codes, which would be the first to overflow a sum.
fn random_parts(random: &mut Random, format: WeightFormat, shape: [usize; 2], extreme: bool) -> Vec<Array> {
    let parts = format.parts(shape).into_iter().map(|(shape, dtype)| {
        let value = |_| match dtype {
            DType::U8 if extreme => 255.0,
            DType::U8 => random.below(256) as f64,
            _ => (random.uniform() - 0.5) / 64.0,
        };
        array_of(&(0..shape.iter().product()).map(value).collect::<Vec<_>>(), &shape, dtype)
    });
    parts.collect()
}

fn run(kernel: Kernel, first: Option<&Array>, parts: &[Array], last: Option<&Array>, shape: [usize; 2]) -> Array {
    let parts = (0..3).map(|index| parts.get(index).into());
    let inputs: Vec<Input> = first.map(Input::from).into_iter().chain(parts).chain([last.into()]).collect();
    let output = unwritten(&shape);
    Cpu.run(&kernel, &inputs, &[Some(&output)]).unwrap();
    output
}

#[test]
fn products_equal_those_of_unpacked_weights() {
    let mut random = Random(0);
    for format in WeightFormat::ALL {
        for (case, m) in [1, 2, 3, 4, 5, 7, 13, 53].into_iter().enumerate() {
            let k = if format.has_factors() { 256 * (1 + case % 2) } else { 1 + random.below(600) };
            let (n, extreme) = (1 + random.below(150), case % 3 == 0);
            let parts = random_parts(&mut random, format, [n, k], extreme);
            // Each block of 32 has a largest value of 127 units, so rounding it to 8 bits loses nothing.
            let input = |i: usize| {
                let units =
                    if extreme || (i % k).is_multiple_of(32) { 127.0 } else { random.below(255) as f64 - 127.0 };
                units * [1.0, -0.25, 0.5][(i / k + i % k / 32) % 3] / 128.0
            };
            let x: Vec<f64> = (0..m * k).map(input).collect();
            let bias = (case % 2 == 0).then(|| random.array(&[n], DType::F32));
            let weights = values(&run(Kernel::Unpack { format, rows: n }, None, &parts, None, [n, k]));
            let starts = bias.as_ref().map_or(vec![0.0; n], values);
            let dot = |i: usize| (0..k).map(|p| x[i / n * k + p] * weights[i % n * k + p]).sum::<f64>() + starts[i % n];
            let expected: Vec<f64> = (0..m * n).map(dot).collect();
            let tolerance = 1e-6 * k as f64 * weights.iter().fold(0.1, |most, weight| weight.abs().max(most));
            let x = array_of(&x, &[m, k], DType::F32);
            check_everywhere(&format!("{format:?} {m} × {k} × {n}"), &[&expected], tolerance, || {
                vec![run(Kernel::QuantizedMatmul { format }, Some(&x), &parts, bias.as_ref(), [m, n])]
            });
        }
    }
}

#[test]
fn a_row_is_the_same_in_any_batch_and_keeps_its_nan_to_itself() {
    // So many rows go in bands.
    let (mut random, format, [m, k, n]) = (Random(0), WeightFormat::Q4K, [700, 512, 20]);
    let parts = random_parts(&mut random, format, [n, k], false);
    let mut x: Vec<f64> = (0..m * k).map(|_| random.uniform() - 0.5).collect();
    (x[k + 40], x[2 * k + 3]) = (f64::NAN, f64::INFINITY);
    let multiply = |x: &[f64]| {
        let x = array_of(x, &[x.len() / k, k], DType::F32);
        values(&run(Kernel::QuantizedMatmul { format }, Some(&x), &parts, None, [x.shape()[0], n]))
    };
    with_each_level(|_| {
        let batch = multiply(&x);
        assert!(batch[n..3 * n].iter().all(|value| value.is_nan()));
        for row in [0, 3, 353, m - 1] {
            assert_eq!(batch[row * n..][..n], multiply(&x[row * k..][..k]));
        }
    });
}
