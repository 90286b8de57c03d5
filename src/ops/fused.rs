//! Fused ops: a kernel that a back end may have, and a decomposition into ops that every back end has.
//!
//! The decomposition also gives the higher-order gradients. A kernel's saved statistics are constants to the tape,
//! so differentiating its backward would be silently wrong.

use super::prelude::*;
use crate::autograd::{self, Backward, BackwardOptions, Gradients, mode};

/// An op's inputs; `None` is an optional one that is absent.
pub type Inputs = [Option<Tensor>];

pub trait Fused: 'static {
    fn kernel(&self) -> Kernel;

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor>;

    /// Runs the kernel. Gives the output, and the statistics that `backward` reads.
    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)>;

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>>;

    /// Puts an input, or the output's gradient, in a layout that the kernels take.
    fn arrange(&self, x: &Tensor) -> Result<Tensor> {
        contiguous(x)
    }

    /// Whether the kernel can serve these inputs at all.
    fn suits(&self, _inputs: &Inputs) -> bool {
        true
    }

    /// Whether `backward` reads the output.
    const SAVES_OUTPUT: bool = false;

    /// Whether the inputs after the first are small parameters, which stay float32 beside a 16-bit first input.
    const WIDE_PARAMETERS: bool = false;

    /// The result's dtype, from the first input's.
    fn result_dtype(dtype: DType) -> DType {
        dtype
    }
}

/// An input that the op requires.
pub fn given(inputs: &Inputs, index: usize) -> &Tensor {
    inputs[index].as_ref().expect("this input is required")
}

pub fn input(inputs: &Inputs, index: usize) -> Input<'_> {
    inputs[index].as_ref().map(Tensor::array).into()
}

pub fn empty_like(x: &Array, shape: &[usize]) -> Result<Array> {
    Array::empty(shape, x.dtype(), x.device())
}

/// An array for sums over `x`, which 16 bits would hold too coarsely.
pub fn statistic_array(x: &Array, shape: &[usize]) -> Result<Array> {
    Array::empty(shape, x.dtype().compute(), x.device())
}

/// An array for the gradient of an input, if that is needed.
pub fn gradient_array(pass: &Backward, index: usize) -> Result<Option<Array>> {
    pass.needed()[index].then(|| empty_like(pass.grad(), pass.input_shape(index))).transpose()
}

/// The dtype that `kernel` runs in for inputs of `dtype`, and whether the device has it.
pub fn working_dtype(kernel: &Kernel, device: &Device, dtype: DType) -> (DType, bool) {
    let supports = |dtype| device.backend().supports(kernel, dtype);
    let dtype = if dtype.is_half() && !supports(dtype) { DType::F32 } else { dtype };
    (dtype, dtype.is_float() && supports(dtype))
}

pub fn run(op: impl Fused, inputs: &[Option<&Tensor>]) -> Result<Tensor> {
    Ok(run_with_statistics(op, inputs)?.0)
}

/// The statistics are there only if the kernel ran.
pub fn run_with_statistics<F: Fused>(op: F, inputs: &[Option<&Tensor>]) -> Result<(Tensor, Vec<Array>)> {
    let first = inputs[0].expect("the first input is required");
    let floats = inputs.iter().flatten().map(|x| x.dtype()).filter(|dtype| dtype.is_float());
    let promoted = floats.fold(first.dtype(), DType::promote);
    let stays_narrow = F::WIDE_PARAMETERS && first.dtype().is_half() && promoted != DType::F64;
    let wanted = if stays_narrow { first.dtype() } else { promoted };
    let (dtype, supported) = working_dtype(&op.kernel(), first.device(), wanted);
    let mut inputs =
        cast_floats(
            inputs.iter().copied(),
            |index| {
                if F::WIDE_PARAMETERS && index > 0 { dtype.compute() } else { dtype }
            },
        )?;
    let result_dtype = F::result_dtype(first.dtype());
    if !supported || inputs.iter().flatten().any(|x| x.size() == 0) || !op.suits(&inputs) {
        return Ok((cast(&decompose_widened(&op, &inputs)?, result_dtype)?, Vec::new()));
    }
    for x in inputs.iter_mut().flatten() {
        *x = op.arrange(x)?;
    }
    let (output, statistics) = op.forward(&inputs)?;
    let inputs: Vec<_> = inputs.iter().map(Option::as_ref).collect();
    let record = Record::new(&inputs).save_inputs(0..inputs.len()).save_statistics(&statistics);
    let record = if F::SAVES_OUTPUT { record.save_output(&output) } else { record };
    let result = record.joint_rule(output, move |pass| {
        if mode::get().grad_enabled {
            return differentiate(pass, |inputs| decompose_widened(&op, inputs));
        }
        let gradients = op.backward(pass, &pass.inputs()?, op.arrange(pass.grad())?.array())?;
        Ok(gradients.into_iter().map(|gradient| gradient.map(Tensor::from)).collect())
    });
    Ok((cast(&result, result_dtype)?, statistics))
}

/// Gives each float input the dtype that goes with its position.
fn cast_floats<'a>(
    inputs: impl Iterator<Item = Option<&'a Tensor>>,
    dtype_at: impl Fn(usize) -> DType,
) -> Result<Vec<Option<Tensor>>> {
    let convert = |index, x: &Tensor| if x.dtype().is_float() { cast(x, dtype_at(index)) } else { Ok(x.clone()) };
    inputs.enumerate().map(|(index, x)| x.map(|x| convert(index, x)).transpose()).collect()
}

/// Like a kernel, a decomposition works on 16-bit floats in float32.
fn decompose_widened(op: &impl Fused, inputs: &Inputs) -> Result<Tensor> {
    let dtype = given(inputs, 0).dtype();
    if !dtype.is_half() {
        return op.decompose(inputs);
    }
    op.decompose(&cast_floats(inputs.iter().map(Option::as_ref), |_| DType::F32)?)
}

/// The gradients of `decomposition`, run again on the saved inputs. They can be differentiated in turn.
pub fn differentiate(pass: &Backward, decomposition: impl FnOnce(&Inputs) -> Result<Tensor>) -> Result<Gradients> {
    // Each input gets a node of its own to stop at. Otherwise one that was made from another would be counted twice.
    let own_node = |x: Option<Tensor>| x.map(|x| passing_gradient(&x, x.array().clone()));
    let inputs: Vec<_> = pass.inputs()?.into_iter().map(own_node).collect();
    let wanted = (0..inputs.len()).filter(|&index| pass.needed()[index]);
    let targets: Vec<_> = wanted.map(|index| given(&inputs, index)).collect();
    let roots = vec![(cast(&decomposition(&inputs)?, pass.grad().dtype())?, pass.grad().clone())];
    let mut found =
        autograd::gradients(roots, &targets, BackwardOptions { create_graph: true, retain_graph: true })?.into_iter();
    Ok(pass.needed().iter().map(|&needed| if needed { found.next().flatten() } else { None }).collect())
}
