//! What optimizer steps share, SGD, and gradient clipping. An update is one Map: one pass over a parameter and its state.
#![expect(clippy::too_many_arguments, reason = "each step takes its optimizer's settings")]

use super::in_place::{mul_, needs_distinct_elements};
use super::join::stack;
use super::prelude::*;
use super::reduce::ReducedDims;
use super::statistics::norm;
use crate::autograd::{apart_from, mode};
use crate::backend::{Map, ReduceOp, recording, watch};
use crate::expr::Program;
use crate::program;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::collections::HashMap;

/// What an update rule reads and changes.
pub struct Update<const STATES: usize> {
    pub param: Expr,
    pub grad: Expr,
    /// The number of this step, from 1.
    pub step: Expr,
    /// The clock's running value, with this step in it.
    pub running: Expr,
    pub states: [Expr; STATES],
}

/// The 0-d state of each parameter, which moves on before its update.
pub struct Clock<'a> {
    pub steps: &'a [&'a Tensor],
    /// A float, and the program that gives its next value from it, the step and the rule's settings.
    pub running: Option<(&'a [&'a Tensor], &'static Program)>,
}

impl<'a> From<&'a [&'a Tensor]> for Clock<'a> {
    fn from(steps: &'a [&'a Tensor]) -> Self {
        Clock { steps, running: None }
    }
}

/// Applies `rule` to each parameter that has a gradient. An empty list of states is one that the rule leaves out.
/// `variant` must tell apart all the programs that `rule` can build, since they are cached by it.
/// `derive` turns the `given` numbers into the rule's settings; a compiled step calls it again for each replay.
pub fn step<'a, const STATES: usize, const GIVEN: usize, const SETTINGS: usize>(
    variant: (&'static str, [bool; 4]),
    params: &[&Tensor],
    clock: impl Into<Clock<'a>>,
    states: [&[&Tensor]; STATES],
    given: [f64; GIVEN],
    derive: impl Fn([f64; GIVEN]) -> [f64; SETTINGS] + 'static,
    rule: impl FnOnce(&mut Update<STATES>, &[Expr; SETTINGS]),
) -> Result<()> {
    thread_local!(static PROGRAMS: RefCell<HashMap<(&'static str, [bool; 4]), &'static Program>> = RefCell::default());
    let Clock { steps, running } = clock.into();
    let build = || {
        let [param, grad, step] = std::array::from_fn(Expr::input);
        let running = Expr::input(3 + STATES + SETTINGS);
        let mut update = Update { param, grad, step, running, states: std::array::from_fn(|i| Expr::input(3 + i)) };
        rule(&mut update, &std::array::from_fn(|i| Expr::input(3 + STATES + i)));
        let used = update.states.into_iter().zip(states).filter(|(_, list)| !list.is_empty()).map(|(state, _)| state);
        Program::intern(&used.chain([update.param]).collect::<Vec<_>>())
    };
    let settings = derive(given);
    let live = recording::live_numbers(GIVEN, move |given| derive(std::array::from_fn(|i| given[i])));
    if params.is_empty() {
        return Ok(());
    }
    let program = PROGRAMS.with_borrow_mut(|programs| *programs.entry(variant).or_insert_with(build));
    let is_parallel = steps.len() == params.len()
        && running.is_none_or(|(values, _)| values.len() == params.len())
        && states.iter().all(|list| list.is_empty() || list.len() == params.len());
    ensure!(is_parallel, "needs state for each of {} parameters, got lists of other lengths", params.len());

    let update = |(index, param): (usize, &&Tensor)| {
        let Some(grad) = param.grad() else { return Ok(()) };
        let grad = apart_from(param, &grad.into())?;
        let own_states = states.map(|list| list.get(index).map(|state| state.array()));
        let outputs: SmallVec<[_; 4]> = own_states.into_iter().flatten().chain([param.array()]).map(Some).collect();
        for output in outputs.iter().flatten() {
            has_shape("optimizer state", output, param.shape())?;
            needs_distinct_elements(output)?;
            output.storage().bump_version();
        }
        has_shape("a step count", steps[index], &[])?;
        let count = Input::Array(steps[index]);
        dispatch(&Kernel::Map(Map::new(program!(|count| [count + 1.0]), DType::I64)), &[count], &[Some(steps[index])])?;

        let mut inputs: SmallVec<[Input; 16]> = [Input::Array(param), Input::Array(&grad), count].into_iter().collect();
        inputs.extend(own_states.map(Input::from));
        let numbers = settings.map(|value| Input::Scalar(Scalar::Number(value)));
        inputs.extend(numbers);
        if let Some((values, next)) = running {
            let value = values[index];
            has_shape("a running value", value, &[])?;
            let operands: SmallVec<[Input; 16]> = [Input::Array(value), count].into_iter().chain(numbers).collect();
            let advance = Kernel::Map(Map::new(next, param.dtype().compute()));
            recording::with_live(live, 2..2 + SETTINGS, || dispatch(&advance, &operands, &[Some(value)]))?;
            inputs.push(Input::Array(value));
        }
        // The moments of a weight that gets no gradient decay through the denormal range.
        let map = Map { flush_denormals: true, ..Map::new(program, param.dtype().compute()) };
        recording::with_live(live, 3 + STATES..3 + STATES + SETTINGS, || dispatch(&Kernel::Map(map), &inputs, &outputs))
    };
    batched(params, || params.iter().enumerate().try_for_each(update))
}

/// Lets the parameters' device run the many small Maps of `work` in a few launches.
fn batched(params: &[&Tensor], mut work: impl FnMut() -> Result<()>) -> Result<()> {
    match params.first() {
        // The profiler times each kernel by itself.
        Some(param) if !watch::is_on() => param.device().backend().batch(&mut work),
        _ => work(),
    }
}

impl<const STATES: usize> Update<STATES> {
    pub fn prepare_grad(&mut self, maximize: bool, weight_decay: Option<&Expr>) {
        if maximize {
            self.grad = -&self.grad;
        }
        if let Some(decay) = weight_decay {
            self.grad = &self.grad + decay * &self.param;
        }
    }

    /// Like `prepare_grad`, but a `decoupled` decay is a factor on the parameter: see [`decay_setting`].
    pub fn prepare(&mut self, maximize: bool, decay: Option<&Expr>, decoupled: bool) {
        self.prepare_grad(maximize, decay.filter(|_| !decoupled));
        if let Some(factor) = decay.filter(|_| decoupled) {
            self.param = &self.param * factor;
        }
    }
}

pub fn decay_setting(lr: f64, decay: f64, decoupled: bool) -> f64 {
    if decoupled { 1.0 - lr * decay } else { decay }
}

/// 1 - beta^step, in a form that keeps its precision in float32.
pub fn bias_correction(step: &Expr, log_beta: &Expr) -> Expr {
    -(step * log_beta).expm1()
}

fn sgd_step(
    params: &[&Tensor],
    steps: &[&Tensor],
    velocities: &[&Tensor],
    lr: f64,
    momentum: f64,
    dampening: f64,
    decay: f64,
    nesterov: bool,
    maximize: bool,
) -> Result<()> {
    let (decays, has_momentum) = (decay != 0.0, !velocities.is_empty());
    let variant = ("sgd", [decays, has_momentum, nesterov, maximize]);
    step(
        variant,
        params,
        steps,
        [velocities],
        [lr, momentum, dampening, decay],
        |[lr, momentum, dampening, decay]| [lr, momentum, 1.0 - dampening, decay],
        |u, [lr, momentum, gain, decay]| {
            u.prepare_grad(maximize, decays.then_some(decay));
            let [velocity] = &mut u.states;
            if has_momentum {
                *velocity = momentum * &*velocity + select(u.step.eq(1.0), 1.0, gain) * &u.grad;
                u.grad = if nesterov { &u.grad + momentum * &*velocity } else { velocity.clone() };
            }
            u.param = &u.param - lr * &u.grad;
        },
    )
}

fn zero_grad(params: &[&Tensor]) -> Result<()> {
    params.iter().for_each(|param| param.set_grad(None));
    Ok(())
}

fn grads<'a>(params: &'a [&Tensor]) -> impl Iterator<Item = Tensor> + 'a {
    params.iter().filter_map(|param| param.grad().map(Tensor::from))
}

fn scale_grads(params: &[&Tensor], factor: Operand) -> Result<()> {
    mode::no_grad(|| batched(params, || grads(params).try_for_each(|grad| mul_(&grad, factor).map(drop))))
}

/// The norm of all the gradients, as if they were one vector.
fn grad_norm(params: &[&Tensor], ord: f64) -> Result<Tensor> {
    let own_norm = |grad: Tensor| match ord {
        // Squares as it sums, with no temporary.
        2.0 => {
            let total = ReducedDims::new(&grad, None, false)?.run(
                ReduceOp::Sum,
                program!(|x| [x.square()]),
                &grad,
                grad.dtype().compute(),
            )?;
            super::elementwise::sqrt(&Tensor::from(total))
        }
        _ => norm(&cast(&grad, grad.dtype().compute())?, ord, None, false),
    };
    let norms = grads(params).filter(|grad| grad.size() > 0).map(own_norm).collect::<Result<Vec<_>>>()?;
    if norms.is_empty() {
        return super::create::full(&[], Scalar::Int(0), DType::F32, Device::current());
    }
    norm(&stack(&norms.iter().collect::<Vec<_>>(), 0)?, ord, None, false)
}

fn clip_grad_norm(params: &[&Tensor], max: f64, ord: f64) -> Result<Tensor> {
    ensure!(max >= 0.0, "max must be 0 or more, got {max}");
    let total = grad_norm(params, ord)?;
    let factor = compute!(Typing::FloatOnly, [&total, max], |total, max| (max / (total + 1e-6)).min(1.0))?;
    scale_grads(params, (&factor).into())?;
    Ok(total)
}

pub const OPS: &[Op] = ops![
    sgd_step(&params, &steps, &state, lr, momentum, dampening, weight_decay, nesterov, maximize),
    zero_grad(&params),
    scale_grads(&params, factor),
    grad_norm(&params, ord),
    clip_grad_norm(&params, max, ord),
];
