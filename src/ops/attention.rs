//! Scaled dot-product attention.

use super::elementwise::{add, masked_fill, mul, r#where};
use super::fused::{self, Fused, Inputs, given, input, statistic_array};
use super::matmul::{matmul, matrix_transpose};
use super::prelude::*;
use super::random::drop_with;
use super::rearrange::{above_diagonal, repeat_each};
use super::reduce::ReducedDims;
use super::statistics::exp_shift;
use super::view::{expanded, regrouped};
use crate::autograd::Backward;
use crate::backend::{Attention, next_stream};
use crate::tensor::layout::{broadcast_shapes, broadcasts_to};

/// An array of `shape` whose heads and positions lie in the order of `like`'s.
/// Heads that were split out of a `[batch, time, width]` tensor then merge back without a copy.
fn ordered_like(like: &Array, shape: &[usize]) -> Result<Array> {
    let order = if like.strides()[1] < like.strides()[2] { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
    Array::with_layout(Layout::dense(shape, order.into_iter()), like.dtype(), like.device())
}

/// The inputs are q, k, v and the mask, which is not yet broadcast.
impl Fused for Attention {
    const SAVES_OUTPUT: bool = true;

    fn kernel(&self) -> Kernel {
        Kernel::Attention(*self)
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let [q, k, v] = [0, 1, 2].map(|index| given(inputs, index));
        let for_each_head = |x: &Tensor| {
            if x.shape()[1] == q.shape()[1] { Ok(x.clone()) } else { repeat_each(x, 1, q.shape()[1] / x.shape()[1]) }
        };
        let hidden = Operand::from(f64::NEG_INFINITY);
        let mut scores = mul(&matmul(q, &matrix_transpose(&for_each_head(k)?))?, self.scale)?;
        if self.causal {
            scores = masked_fill(&scores, &above_diagonal(q.shape()[2], k.shape()[2], 0, q.device())?, hidden)?;
        }
        if let Some(mask) = &inputs[3] {
            scores = if mask.dtype() == DType::Bool {
                r#where((&scores).into(), mask, hidden)?
            } else {
                add(&scores, mask)?
            };
        }
        // A softmax in which a row that is all hidden gives zeros.
        let row = ReducedDims::new(&scores, Some(vec![-1]), true)?;
        let powers =
            compute!(Typing::FloatOnly, [&scores, &exp_shift(&scores, row)?], |score, shift| (score - shift).exp())?;
        let weights = compute!(Typing::FloatOnly, [&powers, &row.sum(&powers)?], |power, total| power
            / select(total.eq(0.0), 1.0, total))?;
        let weights =
            self.dropout.iter().try_fold(weights, |weights, &(rate, stream)| drop_with(&weights, rate, stream))?;
        matmul(&weights, &for_each_head(v)?)
    }

    fn suits(&self, inputs: &Inputs) -> bool {
        !Record::new(&[inputs[3].as_ref()]).is_active() && self.dropout.is_none_or(|(rate, _)| rate < 1.0)
    }

    fn arrange(&self, x: &Tensor) -> Result<Tensor> {
        if x.strides()[3] == 1 || x.shape()[3] == 1 { Ok(x.clone()) } else { contiguous(x) }
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let (q, mask) = (given(inputs, 0), broadcast_mask(inputs));
        let y = ordered_like(q, &resized(q.shape(), 3, given(inputs, 2).shape()[3]))?;
        let log_sums = statistic_array(q, &q.shape()[..3])?;
        let operands = [input(inputs, 0), input(inputs, 1), input(inputs, 2), mask.as_ref().into()];
        dispatch(&self.kernel(), &operands, &[Some(&y), Some(&log_sums)])?;
        Ok((y, vec![log_sums]))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let gradient = |index| ordered_like(given(inputs, index), given(inputs, index).shape()).map(Some);
        let gradients = (0..3).map(gradient).collect::<Result<Vec<_>>>()?;
        let (mask, y, log_sums) = (broadcast_mask(inputs), pass.output()?, pass.statistic(0)?);
        let [q, k, v] = [0, 1, 2].map(|index| input(inputs, index));
        let operands = [grad.into(), q, k, v, mask.as_ref().into(), y.array().into(), (&log_sums).into()];
        dispatch(&Kernel::AttentionBackward(*self), &operands, &[0, 1, 2].map(|index| gradients[index].as_ref()))?;
        Ok(gradients)
    }
}

fn broadcast_mask(inputs: &Inputs) -> Option<Array> {
    let scores = resized(given(inputs, 0).shape(), 3, given(inputs, 1).shape()[2]);
    inputs[3].as_ref().map(|mask| mask.view(mask.layout().expand(&scores)))
}

#[expect(clippy::too_many_arguments, reason = "PyTorch's signature")]
fn scaled_dot_product_attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    dropout: f64,
    causal: bool,
    scale: Option<f64>,
    grouped: bool,
) -> Result<Tensor> {
    needs_float(q)?;
    probability("dropoutP", dropout)?;
    [q, k, v].into_iter().try_for_each(|x| at_least_dims(x, 2).and(same_dtype(q, x)))?;
    let dims = q.dims().max(k.dims()).max(v.dims());
    // Seen with the same number of dims, each is [..batch, heads, positions, features].
    let split = dims.max(4) - 3;
    let padded = |x: &Array| regrouped(x.shape(), 0..0, &vec![1; (split + 3).saturating_sub(x.dims())]);
    let [query, key, value] = [q, k, v].map(|x| padded(x));
    let mismatch =
        |what: &str| invalid!("{what}, got query {:?}, key {:?} and value {:?}", q.shape(), k.shape(), v.shape());
    if query[split + 2] != key[split + 2] || key[split + 1] != value[split + 1] {
        return Err(mismatch("query and key must have the same last size, and key and value the same length"));
    }
    let unmatched = |_| mismatch("batch and head dims must match or broadcast (for fewer key heads pass enableGqa)");
    let key_front = broadcast_shapes(&key[..=split], &value[..=split]).map_err(unmatched)?;
    let key_heads = key_front[split];
    let shares_heads = grouped && key_heads > 0 && query[split].is_multiple_of(key_heads);
    let front =
        broadcast_shapes(&query[..=split], &resized(&key_front, split, if shares_heads { 1 } else { key_heads }))
            .map_err(unmatched)?;
    let batch: usize = front[..split].iter().product();
    let fold_batch = |x: &Tensor, tail: &[usize]| {
        reshaped(&expanded(x, &[&front[..split], tail].concat())?, &[&[batch], tail].concat())
    };

    let scores = [&front[..], &[query[split + 1], key[split + 1]]].concat();
    let fold_mask = |mask: &Tensor| {
        ensure!(
            mask.dtype() == DType::Bool || mask.dtype().is_float(),
            "attnMask must be bool or float, got {}",
            mask.dtype()
        );
        ensure!(
            broadcasts_to(mask.shape(), &scores),
            "attnMask must broadcast to the scores' shape {scores:?}, got {:?}",
            mask.shape()
        );
        let shape = padded(mask);
        let is_shared = shape[..split].iter().all(|&size| size == 1);
        if is_shared { reshaped(mask, &shape[split - 1..]) } else { fold_batch(mask, &shape[split..]) }
    };
    let mask = mask.map(fold_mask).transpose()?;
    let q = fold_batch(q, &[front[split], query[split + 1], query[split + 2]])?;
    let k = fold_batch(k, &[key_heads, key[split + 1], key[split + 2]])?;
    let v = fold_batch(v, &[key_heads, value[split + 1], value[split + 2]])?;
    let scale = scale.unwrap_or(1.0 / (query[split + 2].max(1) as f64).sqrt());
    let op = Attention { scale, causal, dropout: (dropout > 0.0).then(|| (dropout, next_stream())) };
    let y = fused::run(op, &[Some(&q), Some(&k), Some(&v), mask.as_ref()])?;
    reshaped(&y, &resized(&scores, split + 2, value[split + 2])[split + 3 - dims..])
}

pub const OPS: &[Op] = ops![
    #[autocast(Lower)]
    scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa),
];
