//! The product with a packed weight, and its gradients.

use super::Weight;
use crate::autograd::mode;
use crate::backend::WeightFormat;
use crate::ops::elementwise::add;
use crate::ops::matmul::linear;
use crate::ops::prelude::*;
use crate::ops::view::narrowed;

/// So many weights are floats at a time.
const SLAB: usize = 1 << 21;

impl Weight {
    /// `x weightᵀ`, or with `backwards` `x weight`, from the exact values. Each is the other's gradient.
    fn product(&self, x: &Tensor, backwards: bool) -> Result<Tensor> {
        let width = if backwards { self.columns } else { self.rows };
        let output = Array::empty(&[x.shape()[0], width], x.dtype(), x.device())?;
        let constant = x.detach();
        for (start, slab) in self.slabs(SLAB) {
            let weights = cast(&slab.unpacked(None)?, x.dtype())?;
            if backwards {
                let share = narrowed(&constant, 1, start, slab.rows);
                let inputs = [Input::Array(&share), Input::Array(&weights), Input::Absent];
                dispatch(&Kernel::Matmul { accumulate: start > 0 }, &inputs, &[Some(&output)])?;
            } else {
                let columns = output.view(output.layout().slice(1, start, slab.rows, 1));
                store(Input::Array(linear(&constant, &weights, None)?.array()), &columns)?;
            }
        }
        let inputs: Vec<_> = [x].into_iter().chain(&self.parts).map(Some).collect();
        let (format, rows, columns, parts) = (self.format, self.rows, self.columns, 1..inputs.len());
        Ok(Record::new(&inputs).save_inputs(parts.clone()).rule(output, move |pass, _| {
            let parts = parts.clone().map(|part| pass.input(part)).collect::<Result<_>>()?;
            Weight { format, rows, columns, parts }.product(pass.grad(), !backwards)
        }))
    }

    fn linear(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let kernel = Kernel::QuantizedMatmul { format: self.format };
        // The kernel may round x. Even where x needs no gradient, that would spoil those of the layers after it.
        let is_exact = mode::get().grad_enabled || x.dtype() != DType::F32 || x.size() == 0;
        if is_exact || !x.device().backend().supports(&kernel, DType::F32) {
            let y = self.product(x, false)?;
            return bias.map_or(Ok(y.clone()), |bias| add(&y, bias));
        }
        let output = Array::empty(&[x.shape()[0], self.rows], DType::F32, x.device())?;
        let (x, bias, [values, scales, factors]) = (contiguous(x)?, bias.map(contiguous).transpose()?, self.inputs());
        let inputs = [Input::Array(&x), values, scales, factors, bias.as_ref().map(Tensor::array).into()];
        dispatch(&kernel, &inputs, &[Some(&output)])?;
        Ok(output.into())
    }
}

/// `linear` with a packed weight. It computes in float32 or float64, and gives the dtype that `linear` would.
pub fn quantized_linear(
    x: &Tensor,
    parts: &[&Tensor],
    format: WeightFormat,
    shape: &[usize],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let weight = Weight::checked(parts, format, shape)?;
    needs_float(x)?;
    ensure!(
        x.shape().last() == Some(&weight.columns),
        "the input's last size must be {} to match weight {shape:?}, got {:?}",
        weight.columns,
        x.shape()
    );
    bias.map_or(Ok(()), |bias| needs_float(bias).and(has_shape("bias", bias, &shape[..1])))?;
    // The op has no autocast rule, which would convert the scales too.
    let wide = x.dtype().compute();
    let dtype = mode::get().autocast.filter(|_| wide == DType::F32).unwrap_or(x.dtype());
    let rows = reshaped(&cast(x, wide)?, &[x.size() / weight.columns, weight.columns])?;
    let y = weight.linear(&rows, bias.map(|bias| cast(bias, wide)).transpose()?.as_ref())?;
    reshaped(&cast(&y, dtype)?, &resized(x.shape(), x.dims() - 1, weight.rows))
}
