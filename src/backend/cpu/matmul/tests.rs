use crate::backend::cpu::testing::{Random, array_of, check_everywhere, positions, values};
use crate::backend::{Array, Kernel, dispatch};
use crate::tensor::DType;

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
        DType::F64 => 1e-13,
        DType::F32 => 2e-5,
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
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
        let dtype = random.pick(&[DType::F32, DType::F32, DType::F32, DType::F64, DType::I64, DType::I32, DType::U8]);
        check(random, batch, sizes, dtype);
    }
}

#[test]
fn large_products_match_across_blocks_and_threads() {
    let random = &mut Random(1 << 32);
    let sizes = [[1, 4200, 301], [5, 530, 777], [12, 200, 333], [900, 700, 1], [140, 1030, 270], [700, 9, 900]];
    for [m, k, n] in sizes.into_iter().chain([[1, 9000, 1], [13, 3, 9000], [300, 600, 10], [64, 512, 512]]) {
        for (transpose_a, transpose_b) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut operand = |rows, columns, transposed| {
                let array = random.array(&if transposed { [columns, rows] } else { [rows, columns] }, DType::F32);
                array.view(array.layout().transpose(0, usize::from(transposed)))
            };
            let (a, b) = (operand(m, k, transpose_a), operand(k, n, transpose_b));
            check_operands(random, &a, &b);
        }
        check(random, &[], [m, k, n], DType::F32);
    }
    check(random, &[3], [70, 130, 90], DType::F32);
    check(random, &[5, 5], [30, 40, 50], DType::F32);
    check(random, &[2], [270, 40, 530], DType::F64);
    check(random, &[], [270, 10, 270], DType::I32);
}

#[test]
fn integers_wrap() {
    let large = array_of(&[65_537.0], &[1, 1], DType::I32);
    assert_eq!(values(&matmul(&large, &large, None, array_of(&[0.0], &[1, 1], DType::I32), false)), [131_073.0]);
}

#[test]
fn infinity_reaches_only_its_own_row() {
    let mut left = vec![1.0; 20 * 37];
    left[37] = f64::INFINITY;
    let (a, b) = (array_of(&left, &[20, 37], DType::F32), array_of(&[1.0; 37 * 5], &[37, 5], DType::F32));
    let expected: Vec<_> = positions([20, 5]).map(|[i, _]| if i == 1 { f64::INFINITY } else { 37.0 }).collect();
    let output = || array_of(&[0.0; 100], &[20, 5], DType::F32);
    check_everywhere("infinity", &[&expected], 0.0, || vec![matmul(&a, &b, None, output(), false)]);
}

#[test]
fn half_floats_are_summed_in_float32() {
    let random = &mut Random(2 << 32);
    for dtype in [DType::F16, DType::BF16] {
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
