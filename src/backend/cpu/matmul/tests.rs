use crate::backend::cpu::memory::address;
use crate::backend::cpu::testing::{Random, array_of, check_everywhere, positions, values, with_each_level};
use crate::backend::{Array, Kernel, dispatch};
use crate::tensor::DType::{self, BF16, F16, F32, F64, I32, I64, U8};
use crate::tensor::Layout;

fn matmul(a: &Array, b: &Array, bias: Option<&Array>, c: Array, accumulate: bool) -> Array {
    dispatch(&Kernel::Matmul { accumulate }, &[a.into(), b.into(), bias.into()], &[Some(&c)]).unwrap();
    c
}

fn check(random: &mut Random, batch: &[usize], [m, k, n]: [usize; 3], dtype: DType) {
    let mut operand = |last: [usize; 2]| random.view(&[batch, &last].concat(), dtype, batch.len() + 2, true);
    let (a, b) = (operand([m, k]), operand([k, n]));
    check_operands(random, &a, &b);
}

fn check_operands(random: &mut Random, a: &Array, b: &Array) {
    let ([batch @ .., m, k], &[.., n]) = (a.shape(), b.shape()) else { unreachable!() };
    let (m, k, dtype, shape) = (*m, *k, a.dtype(), [batch, &[*m, n]].concat());
    let (bias, accumulate) = (random.flip().then(|| random.view(&[n], dtype, 1, true)), random.flip());
    let before = if accumulate { values(&random.array(&shape, dtype)) } else { vec![f64::NAN; shape.iter().product()] };
    let (left, right, added) = (values(a), values(b), bias.as_ref().map_or(vec![0.0; n], values));
    let element = |([index, i, j], before): ([usize; 3], &f64)| {
        let sum: f64 = (0..k).map(|p| left[(index * m + i) * k + p] * right[(index * k + p) * n + j]).sum();
        sum + added[j] + if accumulate { *before } else { 0.0 }
    };
    let exact: Vec<_> = positions([batch.iter().product(), m, n]).zip(&before).map(element).collect();
    let expected = values(&array_of(&exact, &shape, dtype));
    let largest = exact.iter().fold(1.0, |largest: f64, value| largest.max(value.abs()));
    let precision = match dtype {
        F64 => 1e-13,
        F32 => 2e-5,
        F16 => 1e-3,
        BF16 => 8e-3,
        _ => 0.0,
    };
    let case = format!("{dtype} {:?} by {:?}", a.layout(), b.layout());
    check_everywhere(&case, &[&expected], precision * largest, || {
        vec![matmul(a, b, bias.as_ref(), array_of(&before, &shape, dtype), accumulate)]
    });
}

#[test]
fn small_products_match_the_definition_for_any_strides() {
    let random = &mut Random(0);
    for _ in 0..1500 {
        let batch = random.pick(&[&[][..], &[], &[3], &[2, 2]]);
        let sizes = [1 + random.below(20), random.below(40), 1 + random.below(80)];
        let dtype = random.pick(&[F32, F32, F32, BF16, BF16, F16, F64, I64, I32, U8]);
        check(random, batch, sizes, dtype);
    }
}

#[test]
fn batches_of_tiny_products_match() {
    let random = &mut Random(3 << 32);
    for _ in 0..200 {
        let batch = random.pick(&[&[16][..], &[37], &[5, 7], &[900]]);
        let (sizes, dtype) = ([0; 3].map(|_| 1 + random.below(8)), random.pick(&[F32, BF16, F16, F64]));
        check(random, batch, sizes, dtype);
    }
}

/// Checks each operand both along and across memory.
fn check_transposes(random: &mut Random, batch: usize, [m, k, n]: [usize; 3], dtype: DType) {
    for (transpose_a, transpose_b) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut operand = |rows, columns, transposed| {
            let array = random.array(&if transposed { [batch, columns, rows] } else { [batch, rows, columns] }, dtype);
            array.view(array.layout().transpose(1, 1 + usize::from(transposed)))
        };
        let (a, b) = (operand(m, k, transpose_a), operand(k, n, transpose_b));
        check_operands(random, &a, &b);
    }
}

#[test]
fn thin_and_deep_products_match_in_each_float_type() {
    let random = &mut Random(4 << 32);
    let thin = [[1, 4200, 61], [2, 301, 530], [7, 130, 300], [300, 257, 3], [270, 40, 9], [3000, 5, 7], [50, 2, 1]];
    let deep = [[20, 2100, 70], [14, 4301, 33], [55, 1100, 66], [3, 9001, 5], [13, 130, 300], [100, 1026, 259]];
    for sizes in thin.into_iter().chain(deep) {
        for dtype in [F32, BF16, F16] {
            let batch = 1 + random.below(2);
            check_transposes(random, batch, sizes, dtype);
            check(random, &[], sizes, dtype);
        }
    }
    check_transposes(random, 1, [1100, 6, 530], BF16);
}

#[test]
fn a_batch_of_bfloat16_weights_need_not_be_aligned_alike() {
    let random = &mut Random(5 << 32);
    let b = random.array(&[3 * 321], BF16);
    let b = b.view(Layout { shape: [3, 64, 5][..].into(), strides: [321, 1, 64][..].into(), offset: 0 });
    let a = random.array(&[3, 2, 64], BF16);
    check_operands(random, &a, &b);
}

#[test]
fn an_epilogue_sees_each_element_once_and_when_it_is_final() {
    let random = &mut Random(7 << 32);
    let sizes = [[1, 300, 600, 70], [3, 70, 40, 90], [1, 2, 40, 40_000], [1, 400, 20, 600]];
    for ([batch, m, k, n], dtype) in sizes.into_iter().flat_map(|sizes| [F32, BF16].map(|dtype| (sizes, dtype))) {
        let [a, b] = [[batch, m, k], [batch, n, k]].map(|shape| random.array(&shape, dtype));
        let (b, c) = (b.view(b.layout().transpose(1, 2)), random.array(&[batch, m, n], dtype));
        let (seen, start) = (std::sync::Mutex::new(Vec::new()), address(&c));
        let bytes = |at: usize| {
            // SAFETY: an element of `c` that no thread writes any more.
            unsafe { std::slice::from_raw_parts((start + at * dtype.bytes()) as *const u8, dtype.bytes()) }.to_vec()
        };
        let epilogue = |runs: super::Runs| {
            let places = (0..runs.count).flat_map(|nth| runs.first.clone().map(move |at| at + nth * runs.step));
            seen.lock().unwrap().extend(places.map(|at| (at, bytes(at))));
        };
        assert!(super::run_with_epilogue(true, &[(&a).into(), (&b).into()], &[Some(&c)], Some(&epilogue)).unwrap());
        let mut seen = seen.into_inner().unwrap();
        seen.sort();
        assert!(seen.into_iter().eq((0..c.size()).map(|at| (at, bytes(at)))), "{dtype} {batch} {m} {k} {n}");
    }
}

/// `compile` counts on this when it folds an addition into a product.
#[test]
fn a_bias_and_an_accumulation_have_the_bits_of_separate_additions() {
    let random = &mut Random(6 << 32);
    for [batch, m, k, n] in [[1, 70, 30, 90], [1, 70, 600, 300], [1, 9, 3000, 20], [1, 500, 90, 2], [40, 3, 3, 3]] {
        let shapes = [&[batch, m, k][..], &[batch, k, n], &[n], &[batch, m, n]];
        let [a, b, bias, before] = shapes.map(|shape| random.array(shape, F32));
        let (terms, before) = (values(&bias), values(&before));
        with_each_level(|_| {
            let run = |bias, accumulate| values(&matmul(&a, &b, bias, array_of(&before, shapes[3], F32), accumulate));
            let plus = |sums: &[f64], terms: &[f64]| -> Vec<f64> {
                sums.iter().zip(terms.iter().cycle()).map(|(&sum, &term)| f64::from(sum as f32 + term as f32)).collect()
            };
            let plain = run(None, false);
            assert!(run(Some(&bias), false) == plus(&plain, &terms) && run(None, true) == plus(&plain, &before));
            assert!(run(Some(&bias), true) == plus(&plus(&plain, &terms), &before));
        });
    }
}

#[test]
fn large_products_match_across_blocks_and_threads() {
    let random = &mut Random(1 << 32);
    let sizes = [[1, 4200, 301], [5, 530, 777], [12, 200, 333], [900, 700, 1], [140, 1030, 270], [700, 9, 900]];
    for [m, k, n] in sizes.into_iter().chain([[1, 9000, 1], [13, 3, 9000], [300, 600, 10], [64, 512, 512]]) {
        check_transposes(random, 1, [m, k, n], F32);
        check(random, &[], [m, k, n], F32);
    }
    check(random, &[3], [70, 130, 90], F32);
    check(random, &[5, 5], [30, 40, 50], F32);
    check(random, &[2], [270, 40, 530], F64);
    check(random, &[], [270, 10, 270], I32);
}

#[test]
fn integers_wrap() {
    let large = array_of(&[65_537.0], &[1, 1], I32);
    assert_eq!(values(&matmul(&large, &large, None, array_of(&[0.0], &[1, 1], I32), false)), [131_073.0]);
}

#[test]
fn infinity_reaches_only_its_own_row() {
    let mut left = vec![1.0; 20 * 37];
    left[37] = f64::INFINITY;
    let (a, b) = (array_of(&left, &[20, 37], F32), array_of(&[1.0; 37 * 5], &[37, 5], F32));
    let expected: Vec<_> = positions([20, 5]).map(|[i, _]| if i == 1 { f64::INFINITY } else { 37.0 }).collect();
    let output = || array_of(&[0.0; 100], &[20, 5], F32);
    check_everywhere("infinity", &[&expected], 0.0, || vec![matmul(&a, &b, None, output(), false)]);
}

#[test]
fn half_floats_are_summed_in_float32() {
    let random = &mut Random(2 << 32);
    for dtype in [F16, BF16] {
        for _ in 0..60 {
            let (batch, sizes) =
                (random.pick(&[&[][..], &[3]]), [1 + random.below(20), random.below(40), 1 + random.below(40)]);
            check(random, batch, sizes, dtype);
        }
        // Summed in either 16-bit type, ones would stop counting by 2048.
        let ones = |shape: &[usize]| array_of(&[1.0; 4096], shape, dtype);
        let sum = matmul(&ones(&[1, 4096]), &ones(&[4096, 1]), None, array_of(&[0.0], &[1, 1], dtype), false);
        assert_eq!(values(&sum), [4096.0]);
    }
}
