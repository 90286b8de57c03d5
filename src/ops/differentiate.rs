//! The user's side of the tape: starting a backward pass, reading gradients, modes, and ops with rules of their own.

use super::argument::{Callback, Value, parse};
use super::create::{full, zeros};
use super::prelude::*;
use super::view::expanded;
use crate::autograd::{self, BackwardOptions, Gradients, mode};

fn root(output: &Tensor, gradient: Option<&Tensor>, option: &str) -> Result<(Tensor, Tensor)> {
    ensure!(
        output.requires_grad(),
        "needs a tensor that requires a gradient, got one that does not. Was it made under noGrad, or from no parameter?"
    );
    let gradient = match gradient {
        Some(gradient) => has_shape(option, gradient, output.shape()).map(|()| gradient.clone())?,
        None => {
            ensure!(
                output.size() == 1,
                "needs a scalar, or a {{ {option} }} of the output's shape, got shape {:?}",
                output.shape()
            );
            full(output.shape(), Scalar::Int(1), output.dtype(), output.device().clone())?
        }
    };
    Ok((output.clone(), gradient))
}

fn backward(output: &Tensor, gradient: Option<&Tensor>, retain_graph: bool) -> Result<()> {
    autograd::backward(vec![root(output, gradient, "gradient")?], retain_graph)
}

fn grad(
    outputs: &[&Tensor],
    inputs: &[&Tensor],
    given: Option<Vec<Option<&Tensor>>>,
    create_graph: bool,
    retain_graph: bool,
    allow_unused: bool,
) -> Result<Vec<Option<Tensor>>> {
    let given = given.unwrap_or_else(|| vec![None; outputs.len()]);
    ensure!(
        given.len() == outputs.len(),
        "needs a gradOutput for each of {} outputs, got {}",
        outputs.len(),
        given.len()
    );
    if let Some(number) = inputs.iter().position(|input| !input.requires_grad()) {
        bail!("input {number} must require a gradient, and does not. Call setRequiresGrad(true) before using it");
    }
    let roots =
        outputs.iter().zip(given).map(|(output, given)| root(output, given, "gradOutput")).collect::<Result<_>>()?;
    let found = autograd::gradients(roots, inputs, BackwardOptions { create_graph, retain_graph })?;
    if let Some(number) = found.iter().position(Option::is_none).filter(|_| !allow_unused) {
        bail!("the output does not depend on input {number}. Pass {{ allowUnused: true }} to get null for it");
    }
    // The user may write to a gradient, so each must have memory of its own.
    let own = |gradient: Tensor| if gradient.is_unshared() { Ok(gradient) } else { clone(&gradient) };
    let finish = || {
        let owned = found.into_iter().map(|gradient| gradient.map(own).transpose()).collect::<Result<_>>()?;
        if create_graph { depending_on(inputs, owned) } else { Ok(owned) }
    };
    mode::with(|mode| mode.grad_enabled = create_graph, finish)
}

/// Links each gradient to all the inputs with a derivative of zero, so that one that is constant in an input can still
/// be differentiated by it. `backward` adds those zeros to `grad` only for a gradient that is constant in everything:
/// a `grad` of zeros in place of none would make an optimizer step that parameter.
fn depending_on(inputs: &[&Tensor], gradients: Vec<Option<Tensor>>) -> Result<Vec<Option<Tensor>>> {
    let all: Vec<_> = inputs.iter().copied().map(Some).collect();
    let Some(first) = inputs.first() else { return Ok(gradients) };
    let zero_for = |pass: &autograd::Backward, input| expanded(&zeros(&[], pass.grad())?, pass.input_shape(input));
    // One node stands for all the inputs, which spares an edge from every gradient to every input.
    let hub = Record::new(&all).rule(Array::empty(&[], first.dtype(), first.device())?, zero_for);
    let link = |gradient: Tensor, input: &Tensor| {
        let is_constant = !gradient.requires_grad();
        Record::new(&[Some(&gradient), Some(&hub), is_constant.then_some(input)]).joint_rule(
            gradient.array().clone(),
            move |pass| {
                let is_due = |input: usize| pass.needed()[input] && pass.accumulates == (input == 2);
                let zeros = [1, 2].map(|input| is_due(input).then(|| zero_for(pass, input)).transpose());
                [Ok(Some(pass.grad().clone()))].into_iter().chain(zeros).collect::<Result<Gradients>>()
            },
        )
    };
    Ok(gradients.into_iter().zip(inputs).map(|(gradient, input)| gradient.map(|x| link(x, input))).collect())
}

fn set_requires_grad(x: &Tensor, required: bool) -> Result<()> {
    x.set_requires_grad(required)
}

fn retain_grad(x: &Tensor) -> Result<()> {
    x.retain_grad()
}

fn get_grad(x: &Tensor) -> Result<Option<Tensor>> {
    Ok(x.grad().map(Tensor::from).inspect(Tensor::mark_as_view))
}

fn set_grad(x: &Tensor, grad: Option<&Tensor>) -> Result<()> {
    let checked = |grad: &Tensor| {
        has_shape("the gradient", grad, x.shape())?;
        same_dtype(x, grad)?;
        let grad = convert(&grad.detach(), x.device(), x.dtype())?;
        Ok(if grad.layout().overlaps_itself() { clone(&grad)? } else { grad }.array().clone())
    };
    grad.map(checked).transpose().map(|grad| x.set_grad(grad))
}

fn set_grad_enabled(on: bool) -> Result<()> {
    mode::change(|mode| mode.grad_enabled = on);
    Ok(())
}

fn checkpoint(function: &Callback, inputs: &[&Tensor]) -> Result<()> {
    let function = function.clone();
    autograd::checkpoint::run(move |inputs| function(inputs).map(drop), inputs)
}

/// Puts `output` on the tape. `rule` gets the output's gradient, the output and the inputs.
fn custom_op(output: &Tensor, inputs: &[&Tensor], rule: &Callback) -> Result<Tensor> {
    let (rule, tensors) = (rule.clone(), inputs.iter().copied().map(Some).collect::<Vec<_>>());
    let record = Record::new(&tensors).save_inputs(0..inputs.len()).save_output(output);
    Ok(record.joint_rule(output.array().clone(), move |pass| {
        let seen = [pass.grad().clone(), pass.output()?].into_iter().chain(pass.inputs()?.into_iter().flatten());
        let returned: Value = rule(seen.map(|x| x.alias()).collect())?;
        let gradients: Vec<Option<&Tensor>> = parse(Some(&returned), "what a customOp's backward returns")?;
        let gradient = |(input, gradient): (usize, Option<&Tensor>)| {
            let gradient = gradient.filter(|_| pass.needed()[input]);
            if let Some(gradient) = gradient {
                let shape = pass.input_shape(input);
                ensure!(
                    crate::tensor::layout::broadcasts_to(shape, gradient.shape()),
                    "a customOp's backward must give a gradient of its input's shape {shape:?}, got {:?}",
                    gradient.shape()
                );
            }
            Ok(gradient.cloned())
        };
        gradients.into_iter().take(pass.needed().len()).enumerate().map(gradient).collect()
    }))
}

pub const OPS: &[Op] = ops![
    backward(output, gradient, retain_graph),
    grad(&output, &inputs, grad_output, create_graph, retain_graph, allow_unused),
    set_requires_grad(input, requires_grad),
    retain_grad(input),
    get_grad(input),
    set_grad(input, grad),
    set_grad_enabled(on),
    checkpoint(r#fn, &inputs),
    custom_op(output, &inputs, backward),
];
