//! Each fast path is taken, passes its trial, and agrees with the CPU.

use super::case::{Case, whole_numbers};
use super::{Bench, at_baseline, fast_cases, other_cases};
use crate::backend::warning;
use crate::backend::webgpu::discovery::MatrixUnit;
use crate::tensor::DType;
use std::cell::RefCell;

/// Checks the cases, and that they have put these paths on trial. A path that fails one would warn.
fn check(bench: &Bench, cases: &[Case], paths: &[&str]) {
    warning::set_listener(|message| panic!("{message}"));
    cases.iter().for_each(|case| case.check(&bench.device));
    for path in paths {
        assert_eq!(bench.gpu().trials.verdict(&format!("WebGPU's {path}")), Some(true), "{path}");
    }
}

/// With all that the adapter has but its matrix units, and with nothing.
fn check_both_ways(cases: &[Case], paths: &[&str]) {
    check(&Bench::new(|choice| choice.matrix_units.clear()), cases, paths);
    check(&Bench::new(at_baseline), cases, paths);
}

#[test]
fn matrices_times_vectors() {
    let paths = [
        "float32 matrix-vector product (rows by columns)",
        "float32 matrix-vector product (rows by rows)",
        "bfloat16 matrix-vector product (rows by columns)",
        "float16 matrix-vector product (unaligned rows by rows)",
        "float16 product with a few vectors (unaligned rows by columns)",
        "float32 product with a few vectors (rows by unaligned rows)",
        "bfloat16 product with a few vectors (unaligned rows by rows)",
    ];
    check_both_ways(&fast_cases::vector_products(), &paths);
}

#[test]
fn packed_matrices_times_vectors() {
    let paths = ["Q8_0 matrix-vector product", "Q4_K product with a few vectors", "F16 matrix-vector product"];
    check(&Bench::new(at_baseline), &fast_cases::quantized_products(), &paths);
}

#[test]
fn wide_products() {
    let paths = [
        "float32 wide product (rows by rows)",
        "float16 wide product (columns by columns)",
        "bfloat16 wide product (unaligned columns by columns)",
    ];
    check(&Bench::new(at_baseline), &fast_cases::wide_products(), &paths);
}

#[test]
#[ignore = "needs cooperative matrices, which the lavapipe of Mesa 26 has"]
fn cooperative_products() {
    let bench = Bench::new(|_| {});
    let units = &bench.gpu().choice.matrix_units;
    assert!(!units.is_empty());
    for dtype in units.iter().map(|unit| unit.operands) {
        let paths = ["rows by rows", "columns by unaligned rows", "rows by columns"]
            .map(|operands| format!("{dtype} cooperative product ({operands})"));
        check(&bench, &fast_cases::cooperative_products(dtype), &paths.each_ref().map(String::as_str));
    }
}

#[test]
fn attention_for_a_few_queries() {
    let paths = [
        "float32 attention for one query (many keys)",
        "bfloat16 attention for one query (few keys, unaligned)",
        "float16 attention for one query (many keys)",
    ];
    check_both_ways(&fast_cases::few_queries(), &paths);
}

#[test]
fn attention_over_a_cache() {
    let paths = [
        "float32 attention for one query (cached, many keys, unaligned)",
        "float16 attention for one query (cached, few keys)",
        "bfloat16 attention for one query (cached, few keys, unaligned)",
    ];
    check(&Bench::new(at_baseline), &fast_cases::cached_steps(), &paths);
}

#[test]
fn a_text_outside_the_cache_is_an_error() {
    let bench = Bench::new(at_baseline);
    let mut case = fast_cases::cached([70, 70, 200], [DType::F32; 2], true);
    // The ends, the counts and the lanes.
    for (input, numbers) in [(3, [201, 71]), (3, [-1, 71]), (4, [70, 71]), (4, [0, 1]), (5, [0, 3])] {
        let usual = case.inputs[input].replace(whole_numbers(&numbers));
        case.run(&bench.device);
        assert!(bench.gpu().synchronize().unwrap_err().to_string().contains("out of range"));
        case.inputs[input] = usual;
    }
}

#[test]
fn group_and_batch_norm() {
    let paths = [
        "float32 batch norm (forward)",
        "float32 batch norm (backward)",
        "bfloat16 batch norm (backward)",
        "float32 group norm (forward)",
        "float32 group norm (backward)",
        "float16 group norm (forward)",
    ];
    check(&Bench::new(at_baseline), &fast_cases::channel_norms(), &paths);
}

#[test]
fn fused_kernels_take_16_bits_as_they_are() {
    let cases = [
        other_cases::along_rows(1031, DType::BF16, false),
        other_cases::on_images(DType::F16),
        other_cases::tiled_attention(DType::BF16, Some(DType::Bool), true),
    ];
    let bench = Bench::new(at_baseline);
    for case in cases.iter().flatten() {
        case.check(&bench.device);
    }
    let supports =
        |case: &Case| [DType::F16, DType::BF16].map(|dtype| bench.device.backend().supports(&case.kernel, dtype));
    let mut forward = cases.iter().flatten().filter(|case| !case.kernel.name().contains("Backward"));
    assert!(forward.all(|case| supports(case) == [true; 2]));
}

#[test]
fn a_path_that_does_not_compile_warns_once_and_gives_way_to_the_next() {
    thread_local!(static WARNINGS: RefCell<Vec<String>> = RefCell::default());
    warning::set_listener(|message| WARNINGS.with_borrow_mut(|all| all.push(message.into())));
    let bench =
        Bench::with(at_baseline, |choice| choice.matrix_units.push(MatrixUnit { operands: DType::F32, side: 8 }));
    let case = &fast_cases::wide_products()[0];
    (0..2).for_each(|_| case.check(&bench.device));
    let [warning] = &WARNINGS.take()[..] else { panic!("there was not one warning") };
    assert!(warning.starts_with("WebGPU's float32 cooperative product (rows by rows) failed"), "{warning}");
    assert_eq!(bench.gpu().trials.verdict("WebGPU's float32 wide product (rows by rows)"), Some(true));
}
