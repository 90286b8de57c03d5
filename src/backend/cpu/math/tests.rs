use super::{LARGEST_ANGLE, double, single};

/// The distance in units of the last place. NaN, infinity and the sign must match exactly.
macro_rules! ulps {
    ($T:ty, $got:expr, $exact:expr) => {{
        let (got, exact): ($T, f64) = ($got, $exact);
        let nearest = exact as $T;
        if nearest.is_nan() || got.is_nan() {
            if nearest.is_nan() == got.is_nan() { 0.0 } else { f64::INFINITY }
        } else if nearest.is_sign_negative() != got.is_sign_negative() {
            f64::INFINITY
        } else if nearest.is_infinite() {
            if nearest == got { 0.0 } else { f64::INFINITY }
        } else {
            (got as f64 - exact).abs() / (nearest.abs().next_up() - nearest.abs()) as f64
        }
    }};
}

const EDGES: [f64; 14] =
    [0.0, 5e-324, 1e-45, 0.5, 1.0, 2.0, 3.0, 88.722_83, 88.722_84, 89.4, 709.78, 710.4, 1e30, f64::INFINITY];

/// Values of every size, many more of ordinary size, and the edges.
fn sweep(count: u64) -> Vec<f64> {
    let any_double = (0..count).map(|i| f64::from_bits(u64::MAX / count * i));
    let any_single = (0..count).map(|i| f32::from_bits((u64::from(u32::MAX) / count * i) as u32).into());
    let ordinary = (0..count).map(|i| (8.0 * i as f64 / count as f64 - 4.0).powi(5) / 1.3);
    any_double.chain(any_single).chain(ordinary).chain(EDGES.into_iter().flat_map(|x| [x, -x, f64::NAN])).collect()
}

/// Checks a function in both precisions against libm's float64 one, which is itself out by up to one place.
macro_rules! check {
    ($name:ident($($x:ident),+) in $inputs:expr, $exact:expr, [$single:expr, $double:expr]) => {
        for [$($x),+] in $inputs {
            let error = ulps!(f32, single::$name($($x as f32),+), $exact($(f64::from($x as f32)),+));
            assert!(error <= $single, "float32 {}{:?} is {error} ulp out", stringify!($name), [$($x),+]);
            let error = ulps!(f64, double::$name($($x),+), $exact($($x),+));
            assert!(error <= $double, "float64 {}{:?} is {error} ulp out", stringify!($name), [$($x),+]);
        }
    };
}

#[test]
fn functions_keep_their_bounds() {
    let inputs = sweep(100_003);
    let all = || inputs.iter().map(|&x| [x]);
    let angles = || all().filter(|[x]| x.abs() <= LARGEST_ANGLE || !x.is_finite());
    let sigmoid = |x: f64| if x < 0.0 { libm::exp(x) / (1.0 + libm::exp(x)) } else { 1.0 / (1.0 + libm::exp(-x)) };
    check!(exp(x) in all(), libm::exp, [1.5, 1.0]);
    check!(exp2(x) in all(), libm::exp2, [1.5, 1.0]);
    check!(expm1(x) in all(), libm::expm1, [2.0, 2.0]);
    check!(log(x) in all(), libm::log, [1.5, 1.0]);
    check!(log2(x) in all(), libm::log2, [2.5, 1.0]);
    check!(log10(x) in all(), libm::log10, [2.5, 1.0]);
    check!(log1p(x) in all(), libm::log1p, [2.0, 2.0]);
    check!(sin(x) in angles(), libm::sin, [1.0, 2.0]);
    check!(cos(x) in angles(), libm::cos, [1.0, 2.0]);
    check!(tan(x) in angles(), libm::tan, [3.0, 4.0]);
    check!(asin(x) in all(), libm::asin, [3.0, 3.0]);
    check!(acos(x) in all(), libm::acos, [3.0, 3.0]);
    check!(atan(x) in all(), libm::atan, [3.0, 3.0]);
    check!(sinh(x) in all(), libm::sinh, [3.0, 3.0]);
    check!(cosh(x) in all(), libm::cosh, [2.0, 2.0]);
    check!(tanh(x) in all(), libm::tanh, [3.0, 4.0]);
    check!(erf(x) in all(), libm::erf, [2.5, 4.0]);
    check!(erfc(x) in all(), libm::erfc, [8.0, 10.0]);
    check!(lgamma(x) in all().filter(|[x]| *x >= -0.5), libm::lgamma, [8.0, 8.0]);
    check!(sigmoid(x) in all(), sigmoid, [3.0, 4.0]);

    let few = sweep(211);
    let pairs = || few.iter().flat_map(|&x| few.iter().map(move |&y| [x, y]));
    check!(atan2(x, y) in pairs(), libm::atan2, [3.0, 3.0]);
    // The float64 error nears this only where the result nears the ends of the range.
    check!(pow(x, y) in pairs(), libm::pow, [0.75, 16.0]);
}

#[test]
fn whole_results_are_exact() {
    for (base, power) in (2..200u64).flat_map(|base| (0..64).map(move |power| (base, power))) {
        let Some(whole) = base.checked_pow(power).filter(|&whole| whole < 1 << 53) else { continue };
        assert_eq!(double::pow(base as f64, power.into()), whole as f64, "{base}^{power}");
        assert!(whole > 1 << 24 || single::pow(base as f32, power as f32) == whole as f32, "{base}^{power}");
    }
    for power in 0..=10 {
        assert_eq!([single::log10(10f32.powi(power)), single::log2(2f32.powi(power))], [power as f32; 2]);
        assert_eq!([double::log10(10f64.powi(power)), double::log2(2f64.powi(power))], [f64::from(power); 2]);
    }
}

#[test]
fn exp_flushed_differs_from_exp_only_below_the_normal_range() {
    use single::{exp, exp_flushed};
    for x in sweep(100_003).into_iter().map(|x| x as f32).filter(|&x| x <= 88.0) {
        assert!(exp_flushed(x) == exp(x) || exp(x).max(exp_flushed(x)) < f32::MIN_POSITIVE, "{x}");
    }
    assert!(exp_flushed(f32::NAN).is_nan() && exp_flushed(f32::NEG_INFINITY) == 0.0);
}

#[test]
fn functions_saturate_exactly() {
    macro_rules! ones {
        ($math:ident) => {
            [
                $math::exp(0.0),
                $math::tanh(20.0),
                $math::erf(6.0),
                $math::sigmoid(40.0),
                $math::cos(0.0),
                $math::cosh(0.0),
            ]
        };
    }
    assert_eq!((ones!(single), ones!(double)), ([1.0; 6], [1.0; 6]));
    assert_eq!((single::log(1.0), double::log(1.0)), (0.0, 0.0));
}

#[test]
fn erfinv_undoes_erf_and_erfc() {
    for x in sweep(10_007).into_iter().filter(|x| (1e-30..1.0).contains(&(*x as f32))) {
        let error = |x: f64, y: f64| {
            let miss = if x < 0.5 { libm::erf(y) - x } else { 1.0 - x - libm::erfc(y) };
            (miss * libm::exp(y * y) / y).abs()
        };
        assert!(error(x, double::erfinv(x)) < 8.0 * f64::EPSILON, "{x}");
        assert!(error((x as f32).into(), single::erfinv(x as f32).into()) < 8.0 * f64::from(f32::EPSILON), "{x}");
    }
}

#[test]
fn later_nodes_agree_with_their_expansions() {
    use crate::backend::{Array, Device, Input, Kernel, Map, dispatch};
    use crate::expr::Program;
    use crate::program;
    use crate::tensor::Element;

    /// The results of a program and of its expansion, for each pair of values.
    fn both<T: Element>(program: &'static Program, values: &[T]) -> Vec<(T, T)> {
        let (count, cpu) = (values.len(), &Device::cpu());
        let [a, b] = [[count, 1], [1, count]].map(|shape| Array::from_slice(values, &shape, cpu).unwrap());
        let [own, expanded] = [program, program.with_core_nodes()].map(|program| {
            let (output, kernel) = (Array::empty(&[count, count], T::DTYPE, cpu).unwrap(), Map::new(program, T::DTYPE));
            dispatch(&Kernel::Map(kernel), &[Input::Array(&a), Input::Array(&b)], &[Some(&output)]).unwrap();
            crate::backend::cpu::memory::elements::<T>(&output).to_vec()
        });
        own.into_iter().zip(expanded).collect()
    }

    let edges = [0.0, -0.0, 1e-200, 1.0 - 1e-15, 26.3, 1e200, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let floats: Vec<_> = (-72..80).map(|n| f64::from(n) / 8.0).chain(edges).collect();
    let unary = [program!(|x, _y| [x.erfc()]), program!(|x, _y| [x.erfinv()]), program!(|x, _y| [x.lgamma()])];
    let simple = [program!(|x, _y| [x.logit()]), program!(|x, y| [x.hardsigmoid() + y.hardswish()])];
    for program in unary.into_iter().chain(simple).chain([program!(|x, y| [x.frac().copysign(y)])]) {
        for (own, expanded) in both(program, &floats) {
            let is_close = own == expanded || (own - expanded).abs() < 1e-13 * own.abs();
            assert!(is_close || (own.is_nan() && expanded.is_nan()), "{own} and {expanded}");
        }
    }
    let integers = [0, 1, -1, 6, -77, 0x5a5a_1234_5678_9abc, -0x1234_5678_9abc_def1, i64::MAX, i64::MIN];
    for program in [program!(|a, b| [a.bit_and(b)]), program!(|a, b| [a.bit_or(b)]), program!(|a, b| [a.bit_xor(b)])] {
        both(program, &integers).into_iter().for_each(|(own, expanded)| assert_eq!(own, expanded));
    }
}
