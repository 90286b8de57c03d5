//! Connectionist temporal classification: the probability of a label sequence, summed over all its alignments.
//!
//! An alignment walks through states: the labels, with a blank before, between and after them. At each step it stays,
//! moves on, or skips a blank between labels that differ.

use super::create::positions;
use super::elementwise::{eq, masked_fill, maximum, sub};
use super::fused::{self, Fused, Inputs, empty_like, given, gradient_array, input};
use super::indexing::{gather, select_along};
use super::join::unbind;
use super::loss::Reduction;
use super::ordering::cumsum;
use super::prelude::*;
use super::rearrange::padded;
use super::reduce::{ReducedDims, max, require, sum};
use super::transfer::{item, widened};
use super::view::{expanded, narrowed, unsqueeze};
use crate::autograd::Backward;
use crate::backend::recording;

/// The logarithm of a probability of 0. An infinity would make the gradients NaN.
const NEVER: f64 = -1e30;

/// The inputs are log-probabilities `[time, n, classes]`, each state's class `[n, states]`, and both lengths.
struct Ctc;

/// `log(exp(a) + exp(b) + exp(c))`.
fn log_sum(a: &Tensor, b: &Tensor, c: Operand) -> Result<Tensor> {
    fn shifted(terms: [&Expr; 3]) -> (Expr, [Expr; 3]) {
        let largest = terms[0].max(terms[1]).max(terms[2]);
        (largest.clone(), terms.map(|term| (term - &largest).exp()))
    }
    compute!(Typing::FloatOnly, [a, b, c], |a, b, c| {
        let (largest, [a, b, c]) = shifted([a, b, c]);
        largest + (a + b + c).log()
    }, gradient: |_, g| {
        let (_, terms) = shifted([a, b, c]);
        terms.each_ref().map(|term| g * term / (&terms[0] + &terms[1] + &terms[2]))
    })
}

impl Fused for Ctc {
    fn kernel(&self) -> Kernel {
        Kernel::Ctc
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let [scores, states, steps, labels] = [0, 1, 2, 3].map(|index| given(inputs, index));
        let (&[time, n, _], count, float) = (scores.shape(), states.shape()[1], Typing::FloatOnly) else {
            unreachable!()
        };
        // Each state's predecessors, one and two before it.
        let before = |x: &Tensor, fill: Scalar| {
            padded(x, vec![(1, 2, 0)], fill).map(|x| [1, 0].map(|start| narrowed(&x, 1, start, count)))
        };
        let stays = eq(states, (&before(states, Scalar::Int(-1))?[1]).into())?;
        let emissions = gather(scores, 2, &expanded(states, &[time, n, count])?)?;
        let is_running = compute!(
            Typing::Predicate,
            [&positions(&[time, 1, 1], scores.device())?, &unsqueeze(steps, 1)?],
            |step, steps| step.lt(steps)
        )?;

        let first = &expanded(&positions(&[count], scores.device())?, &[n, count])?;
        let mut paths = compute!(Typing::Exactly(scores.dtype()), [first], |state| select(state, NEVER, 0.0))?;
        for (emission, is_running) in unbind(&maximum(&emissions, NEVER)?, 0)?.iter().zip(&unbind(&is_running, 0)?) {
            let [moved, skipped] = &before(&paths, Scalar::Number(NEVER))?;
            let arrived = log_sum(&paths, moved, (&masked_fill(skipped, &stays, NEVER.into())?).into())?;
            paths = compute!(float, [&arrived, emission, is_running, &paths], |arrived, emission, is_running, old| {
                select(is_running, arrived + emission, old)
            })?;
        }

        // A path ends on the last blank, or on the label before it.
        let last = &compute!(Typing::Promoted, [&unsqueeze(labels, 1)?], |labels| labels + labels)?;
        let on_label = gather(&before(&paths, Scalar::Number(NEVER))?[0], 1, last)?;
        let total = reshaped(&log_sum(&gather(&paths, 1, last)?, &on_label, NEVER.into())?, &[n])?;
        // PyTorch's gradient is that of the logits behind a log-softmax, which is larger by the probabilities.
        let over = ReducedDims::new(scores, Some(vec![0, 2]), false)?;
        let mass =
            total!(over, float, [scores, &is_running], |score, is_running| select(is_running, score.exp(), 0.0))?;
        compute!(float, [&total, &mass, f64::INFINITY, f64::NAN], |total, mass, infinity, _nan| {
            select(total.lt(NEVER / 2.0), infinity, 0.0 * mass - total)
        }, gradient: |_, g| {
            let g = select(total.lt(NEVER / 2.0) * g.ne(0.0), _nan, g);
            [-&g, g]
        })
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let (scores, states) = (given(inputs, 0), given(inputs, 1));
        let (time, n) = (scores.shape()[0], scores.shape()[1]);
        let (losses, paths) = (empty_like(scores, &[n])?, empty_like(scores, &[n, time, states.shape()[1]])?);
        dispatch(&self.kernel(), &[0, 1, 2, 3].map(|index| input(inputs, index)), &[Some(&losses), Some(&paths)])?;
        Ok((losses, vec![paths]))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let (dscores, paths) = (gradient_array(pass, 0)?, pass.statistic(0)?);
        let [scores, states, steps, labels] = [0, 1, 2, 3].map(|index| input(inputs, index));
        let operands = [scores, states, steps, labels, (&paths).into(), grad.into()];
        dispatch(&Kernel::CtcBackward, &operands, &[dscores.as_ref()])?;
        Ok(vec![dscores, None, None, None])
    }
}

/// Checks one length for each of `n` sequences.
fn lengths(name: &str, given: &Tensor, n: usize, most: usize) -> Result<Tensor> {
    ensure!(
        given.dtype().is_index() && given.dims() <= 1 && given.size() == n,
        "{name} must hold {n} integer(s), one for each sequence, got {} {:?}",
        given.dtype(),
        given.shape()
    );
    let lengths = reshaped(&cast(given, DType::I64)?, &[n])?;
    let fit = compute!(Typing::Predicate, [&lengths, most as i64], |length, most| length.ge(0.0) * length.le(most))?;
    require(&fit, &format!("{name} must be from 0 to {most}, got one that is not")).map(|()| lengths)
}

/// Each state's class. `targets` has a row for each sequence, or else holds them end to end.
fn states_of(targets: &Tensor, labels: &Tensor, blank: usize) -> Result<Tensor> {
    let (n, room, device) = (labels.size(), targets.shape()[targets.dims() - 1], targets.device());
    let starts = if targets.dims() == 2 {
        compute!(Typing::Promoted, [&positions(&[n], device)?, room as i64], |row, room| row * room)?
    } else {
        let message = format!("targetLengths must add up to the {room} labels of targets, and do not");
        require(&eq(&sum(labels, None, false)?, (room as i64).into())?, &message)?;
        sub(&cumsum(labels, 0)?, labels)?
    };
    // A replay's shapes cannot depend on values.
    let longest = if recording::is_on() { room } else { item(&max(labels, None, false)?)? as usize };
    // A blank is read from a place after all the labels.
    let size = targets.size();
    let table = padded(&reshaped(&cast(targets, DType::I64)?, &[size])?, vec![(0, 0, 1)], Scalar::Int(blank as i64))?;
    let places = compute!(
        Typing::Promoted,
        [&positions(&[2 * longest + 1], device)?, &unsqueeze(&starts, 1)?, &unsqueeze(labels, 1)?, size as i64],
        |state, start, labels, blank| {
            let nth = &state.floor_div(2.0);
            select(state.remainder(2.0) * nth.lt(labels), start + nth, blank)
        }
    )?;
    select_along(&table, 0, &places)
}

fn ctc_loss(
    scores: &Tensor,
    targets: &Tensor,
    input_lengths: &Tensor,
    target_lengths: &Tensor,
    blank: usize,
    reduction: Reduction,
    zero_infinity: bool,
) -> Result<Tensor> {
    needs_float(scores)?;
    let has_form = matches!(scores.dims(), 2 | 3) && scores.size() > 0;
    ensure!(has_form, "logProbs must be [time, batch?, classes] and not empty, got shape {:?}", scores.shape());
    let batched = &if scores.dims() == 2 { unsqueeze(scores, 1)? } else { scores.clone() };
    let &[time, n, classes] = batched.shape() else { unreachable!() };
    ensure!(blank < classes, "blank must be below the {classes} classes, got {blank}");
    ensure!(
        targets.dtype().is_index() && (targets.dims() == 1 || targets.dims() == 2 && targets.shape()[0] == n),
        "targets must be integers, in {n} padded row(s) or end to end, got {} {:?}",
        targets.dtype(),
        targets.shape()
    );
    // As in PyTorch, these may be on the host beside scores on a GPU.
    let [targets, steps, labels] =
        [targets, input_lengths, target_lengths].map(|x| convert(x, scores.device(), x.dtype()));
    let (targets, steps) = (targets?, lengths("inputLengths", &steps?, n, time)?);
    let labels = lengths("targetLengths", &labels?, n, targets.shape()[targets.dims() - 1])?;
    let states = states_of(&targets, &labels, blank)?;
    let known =
        compute!(Typing::Predicate, [&states, classes as i64], |label, classes| label.ge(0.0) * label.lt(classes))?;
    require(&known, &format!("targets must be from 0 to {} for {classes} classes, got one that is not", classes - 1))?;

    widened(batched, |batched| {
        let mut losses = fused::run(Ctc, &[Some(batched), Some(&states), Some(&steps), Some(&labels)])?;
        if zero_infinity {
            losses = masked_fill(&losses, &eq(&losses, f64::INFINITY.into())?, 0.into())?;
        }
        if reduction == Reduction::Mean {
            losses = compute!(Typing::FloatOnly, [&losses, &labels], |loss, labels| loss / labels.max(1.0))?;
        }
        reduction.apply(&reshaped(&losses, &scores.shape()[1..scores.dims() - 1])?)
    })
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity),
];
