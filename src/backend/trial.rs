//! Checks a fast path against the plain one at its first use, and turns it off if they differ.
//!
//! It is for code that leans on hardware or a library that the tests cannot reach. Both paths run on the user's own
//! operands, so the very variant that they need is the one that is checked.

use super::{Array, Output, host_vec, store, warning, watch};
use crate::error::{Error, Result};
use crate::tensor::{DType, Element, Layout};
use crate::with_element;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

/// How many values are compared at each end of an output.
const SAMPLE: usize = 1 << 20;

/// Fills a kernel's outputs.
pub type Path<'a> = &'a dyn Fn() -> Result<()>;

/// What one device has learnt about its fast paths.
#[derive(Default)]
pub struct Trials {
    verdicts: RefCell<HashMap<String, bool>>,
    is_paused: Cell<bool>,
}

impl Trials {
    /// Runs `fast`, or `plain` if that has failed its trial. `name` reads as the subject of a sentence.
    pub fn run(&self, name: &str, outputs: &[Output], fast: Path, plain: Path) -> Result<()> {
        match self.verdict(name) {
            Some(true) => fast(),
            None if !self.is_paused.get() => watch::unwatched(|| self.try_out(name, outputs, fast, plain)),
            _ => plain(),
        }
    }

    /// Whether it has passed, or `None` before its trial.
    pub fn verdict(&self, name: &str) -> Option<bool> {
        self.verdicts.borrow().get(name).copied()
    }

    /// Holds no trial during `work`, as when launches are being captured and nothing can be read.
    pub fn paused<R>(&self, work: impl FnOnce() -> R) -> R {
        let was_paused = self.is_paused.replace(true);
        let result = work();
        self.is_paused.set(was_paused);
        result
    }

    #[cold]
    fn try_out(&self, name: &str, outputs: &[Output], fast: Path, plain: Path) -> Result<()> {
        let outputs: Vec<&Array> = outputs.iter().copied().flatten().filter(|output| output.size() > 0).collect();
        // A kernel may add to its output, or have an input there.
        let before = outputs.iter().map(|output| copy_of(output)).collect::<Result<Vec<_>>>()?;
        let restore = || before.iter().zip(&outputs).try_for_each(|(values, output)| store(values.into(), output));
        let samples = || outputs.iter().map(|output| sample(output)).collect::<Result<Vec<_>>>();

        plain()?;
        let expected = samples()?;
        if expected.iter().flatten().all(|value| !value.is_normal()) {
            // Agreeing on zeros or NaNs would show nothing, so the next use is a trial again.
            return Ok(());
        }
        restore()?;
        // Sums of 16-bit operands may be float32, and still have only the operands' precision.
        let is_coarse = outputs.iter().any(|output| output.dtype().is_half());
        let tolerance = if is_coarse { 0.05 } else { 0.005 };
        let problem = match fast() {
            Ok(()) => samples()?.iter().zip(&expected).find_map(|(got, expected)| difference(got, expected, tolerance)),
            Err(Error::Invalid(reason)) => Some(format!("failed ({reason})")),
            Err(error) => return Err(error),
        };
        self.verdicts.borrow_mut().insert(name.into(), problem.is_none());
        let Some(problem) = problem else { return Ok(()) };
        warning::once(name, || {
            format!(
                "{name} {problem}, so it is turned off and a slower kernel runs. \
                 Please report this, with the output of `npx weft doctor --test`"
            )
        });
        restore().and_then(|()| plain())
    }
}

fn copy_of(array: &Array) -> Result<Array> {
    let copy = Array::empty(array.shape(), array.dtype(), array.device())?;
    store(array.into(), &copy)?;
    Ok(copy)
}

/// The first and the last values of `array`, as they lie in memory.
fn sample(array: &Array) -> Result<Vec<f64>> {
    let dense = if array.layout().is_dense() { array.clone() } else { copy_of(array)? };
    let (span, mut values) = (dense.layout().span(), Vec::new());
    let middle = span.end.min(span.start + SAMPLE);
    for part in [span.start..middle, middle.max(span.end.saturating_sub(SAMPLE))..span.end] {
        if !part.is_empty() {
            values.extend(read(&dense.view(Layout { offset: part.start, ..Layout::contiguous(&[part.len()]) }))?);
        }
    }
    Ok(values)
}

fn read(array: &Array) -> Result<Vec<f64>> {
    let mut bytes = host_vec::<u8>(array.size() * array.dtype().bytes())?;
    array.read_bytes(&mut bytes)?;
    let dtype = if array.dtype() == DType::Bool { DType::U8 } else { array.dtype() };
    let values = bytes.chunks(dtype.bytes());
    Ok(with_element!(dtype, T => values.map(|value| bytemuck::pod_read_unaligned::<T>(value).cast()).collect()))
}

/// Describes the first value that is off by more than a share of its own size, or of the size of a typical one.
fn difference(got: &[f64], expected: &[f64], tolerance: f64) -> Option<String> {
    let finite = || expected.iter().filter(|value| value.is_finite());
    let typical = (finite().map(|value| value * value).sum::<f64>() / finite().count().max(1) as f64).sqrt();
    let agree = |(got, expected): &(&f64, &f64)| match expected.is_finite() {
        true => (*got - *expected).abs() <= tolerance * (expected.abs() + typical) + f64::from(f32::EPSILON),
        false => !got.is_finite(),
    };
    let (got, expected) = got.iter().zip(expected).find(|pair| !agree(pair))?;
    Some(format!("gave {got:.6} where the plain kernel gives {expected:.6}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::testing::{array_of, values};

    /// Runs two paths that add to an output of ones, three times. Gives the result, and how often each has run.
    fn outcome(fast_terms: Option<[f64; 3]>, plain_terms: [f64; 3]) -> (Vec<f64>, [usize; 2]) {
        let (trials, output, runs) = (Trials::default(), array_of(&[1.0; 3], &[3], DType::F32), Cell::new([0; 2]));
        let add = |path: usize, terms: Option<[f64; 3]>| {
            runs.set(std::array::from_fn(|i| runs.get()[i] + usize::from(i == path)));
            let terms = terms.ok_or_else(|| invalid!("it does not compile"))?;
            let sums: Vec<_> = values(&output).iter().zip(terms).map(|(value, term)| value + term).collect();
            store((&array_of(&sums, &[3], DType::F32)).into(), &output)
        };
        for _ in 0..3 {
            trials.run("It", &[Some(&output)], &|| add(0, fast_terms), &|| add(1, Some(plain_terms))).unwrap();
        }
        (values(&output), runs.get())
    }

    #[test]
    fn a_path_that_agrees_is_checked_once() {
        assert_eq!(outcome(Some([1.0, 2.0, 3.0]), [1.0, 2.0, 3.0]), (vec![4.0, 7.0, 10.0], [3, 1]));
    }

    #[test]
    fn a_path_that_differs_or_fails_is_turned_off_and_leaves_no_trace() {
        for fast in [Some([1.0, 2.0, 3.5]), Some([f64::NAN, 2.0, 3.0]), None] {
            assert_eq!(outcome(fast, [1.0, 2.0, 3.0]), (vec![4.0, 7.0, 10.0], [1, 4]));
        }
    }

    #[test]
    fn zeros_prove_nothing() {
        assert_eq!(outcome(Some([-1.0; 3]), [-1.0; 3]), (vec![-2.0; 3], [2, 2]));
    }
}
