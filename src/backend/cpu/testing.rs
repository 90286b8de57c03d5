//! What the tests of the compute-bound kernels share: random strided operands, and a check on every configuration.

use super::memory::Pointer;
use super::{simd, threads};
use crate::backend::{Array, Device, Stream};
use crate::expr::random::uniform_f64;
use crate::tensor::{DType, Element, Layout};
use crate::with_element;
use std::sync::{Mutex, PoisonError};

pub struct Random(pub u64);

impl Random {
    pub fn uniform(&mut self) -> f64 {
        self.0 += 1;
        uniform_f64(Stream([1, 2]), self.0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.uniform() * limit as f64) as usize
    }

    pub fn flip(&mut self) -> bool {
        self.below(2) == 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Contiguous, with floats in (-1, 1) or small whole numbers.
    pub fn array(&mut self, shape: &[usize], dtype: DType) -> Array {
        let scale = if dtype.is_float() { 1.0 } else { 3.0 };
        let values: Vec<_> = (0..shape.iter().product()).map(|_| (2.0 * self.uniform() - 1.0) * scale).collect();
        array_of(&values, shape, dtype)
    }

    /// A view whose first `loose` dims may be permuted, sliced, stepped, reversed or, if allowed, broadcast.
    pub fn view(&mut self, shape: &[usize], dtype: DType, loose: usize, broadcast: bool) -> Array {
        let steps: &[isize] = if broadcast { &[1, 1, 1, 1, 1, 1, 2, -1, 0] } else { &[1, 1, 1, 2, -1] };
        let steps: Vec<_> = (0..shape.len()).map(|dim| if dim < loose { self.pick(steps) } else { 1 }).collect();
        let roomy = |(&size, step): (&usize, &isize)| size.max(1) * step.unsigned_abs().max(1) + self.pick(&[0, 0, 1]);
        let whole: Vec<_> = shape.iter().zip(&steps).map(roomy).collect();
        let mut order: Vec<_> = (0..shape.len()).collect();
        (1..loose).for_each(|dim| order.swap(dim, self.below(dim + 1)));
        let mut layout = Layout::dense(&whole, order.into_iter());
        for (dim, (&size, &step)) in shape.iter().zip(&steps).enumerate() {
            layout = layout.slice(dim, if step < 0 { whole[dim] - 1 } else { 0 }, size, step);
        }
        self.array(&whole, dtype).view(layout)
    }
}

pub fn array_of(values: &[f64], shape: &[usize], dtype: DType) -> Array {
    with_element!(dtype, T => {
        let values: Vec<_> = values.iter().map(|&value| T::from_f64(value)).collect();
        Array::from_slice(&values, shape, &Device::cpu()).unwrap()
    })
}

/// A float32 output, full of NaN so that an element that is never written shows.
pub fn unwritten(shape: &[usize]) -> Array {
    array_of(&vec![f64::NAN; shape.iter().product()], shape, DType::F32)
}

/// Every position in `shape`, in row-major order.
pub fn positions<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |mut index: usize| {
        let mut position = [0; N];
        for dim in (0..N).rev() {
            (position[dim], index) = (index % shape[dim], index / shape[dim]);
        }
        position
    })
}

/// The elements of any view, in row-major order.
pub fn values(array: &Array) -> Vec<f64> {
    let mut offsets = vec![0];
    for (&size, &stride) in array.shape().iter().zip(array.strides()) {
        offsets = offsets.iter().flat_map(|offset| (0..size as isize).map(move |i| offset + i * stride)).collect();
    }
    // SAFETY: these are the offsets of the array's own elements.
    with_element!(array.dtype(), T => offsets.iter().map(|&at| unsafe { *Pointer::<T>::of(array).at(at) }.cast()).collect())
}

/// Runs `check` with each instruction set in turn. That choice belongs to the whole process, so tests take turns.
pub fn with_each_level(check: impl Fn(simd::Level)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    for level in simd::available() {
        simd::force(level.name()).unwrap();
        check(level);
    }
}

/// Checks `compute` against `expected` with every instruction set, and that the thread count changes no bit.
pub fn check_everywhere(case: &str, expected: &[&[f64]], tolerance: f64, compute: impl Fn() -> Vec<Array>) {
    with_each_level(|level| {
        let usual_threads = threads::count();
        let [alone, two, three] = [1, 2, 3].map(|count| {
            threads::set_count(count);
            compute().iter().map(values).collect::<Vec<_>>()
        });
        let bits = |outputs: &[Vec<f64>]| outputs.iter().flatten().map(|value| value.to_bits()).collect::<Vec<_>>();
        assert!(bits(&alone) == bits(&two) && bits(&alone) == bits(&three), "{case}: {level:?} depends on threads");
        assert_eq!(alone.len(), expected.len());
        for (output, (got, expected)) in alone.iter().zip(expected).enumerate() {
            assert_eq!(got.len(), expected.len());
            for (i, (&got, &want)) in got.iter().zip(*expected).enumerate() {
                let close = got == want || (got - want).abs() <= tolerance || (got.is_nan() && want.is_nan());
                assert!(close, "{case}: {level:?} gives {got} for {want} at {i} of output {output}");
            }
        }
        threads::set_count(usual_threads);
    });
}
