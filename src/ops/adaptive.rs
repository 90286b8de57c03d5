//! The steps of the optimizers that give each element a rate of its own, from the squares of its gradients.
#![expect(clippy::too_many_arguments, reason = "each step takes its optimizer's settings")]

use super::optimizer::{Clock, bias_correction, decay_setting, step};
use super::prelude::*;
use crate::program;

fn adam_step(
    params: &[&Tensor],
    steps: &[&Tensor],
    means: &[&Tensor],
    squares: &[&Tensor],
    largest: &[&Tensor],
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    decay: f64,
    decoupled: bool,
    maximize: bool,
) -> Result<()> {
    let (decays, amsgrad) = (decay != 0.0, !largest.is_empty());
    let variant = ("adam", [decays, decoupled, amsgrad, maximize]);
    let derive = move |[lr, beta1, beta2, eps, decay]: [f64; 5]| {
        [lr, 1.0 - beta1, beta2, 1.0 - beta2, beta1.ln(), beta2.ln(), eps, decay_setting(lr, decay, decoupled)]
    };
    step(
        variant,
        params,
        steps,
        [means, squares, largest],
        [lr, beta1, beta2, eps, decay],
        derive,
        |u, [lr, gain1, beta2, gain2, log1, log2, eps, decay]| {
            u.prepare(maximize, decays.then_some(decay), decoupled);
            let [mean, square, largest] = &mut u.states;
            *mean = &*mean + gain1 * (&u.grad - &*mean);
            *square = beta2 * &*square + gain2 * u.grad.square();
            *largest = largest.max(&*square);
            let [correction1, correction2] = [log1, log2].map(|log| bias_correction(&u.step, log));
            let scale = if amsgrad { largest } else { square }.sqrt() * (1.0 / correction2.sqrt()) + eps;
            u.param = &u.param - (lr / correction1) * (&*mean / scale);
        },
    )
}

fn rmsprop_step(
    params: &[&Tensor],
    steps: &[&Tensor],
    squares: &[&Tensor],
    means: &[&Tensor],
    velocities: &[&Tensor],
    lr: f64,
    alpha: f64,
    eps: f64,
    decay: f64,
    momentum: f64,
    maximize: bool,
) -> Result<()> {
    let (decays, centered, has_momentum) = (decay != 0.0, !means.is_empty(), !velocities.is_empty());
    let variant = ("rmsprop", [decays, centered, has_momentum, maximize]);
    step(
        variant,
        params,
        steps,
        [squares, means, velocities],
        [lr, alpha, eps, decay, momentum],
        |[lr, alpha, eps, decay, momentum]| [lr, alpha, 1.0 - alpha, eps, decay, momentum],
        |u, [lr, alpha, gain, eps, decay, momentum]| {
            u.prepare_grad(maximize, decays.then_some(decay));
            let [square, mean, velocity] = &mut u.states;
            *square = alpha * &*square + gain * u.grad.square();
            *mean = &*mean + gain * (&u.grad - &*mean);
            let scaled = &u.grad / (if centered { &*square - mean.square() } else { square.clone() }.sqrt() + eps);
            *velocity = if has_momentum { momentum * &*velocity + scaled } else { scaled };
            u.param = &u.param - lr * &*velocity;
        },
    )
}

fn adagrad_step(
    params: &[&Tensor],
    steps: &[&Tensor],
    sums: &[&Tensor],
    lr: f64,
    lr_decay: f64,
    eps: f64,
    decay: f64,
    maximize: bool,
) -> Result<()> {
    let decays = decay != 0.0;
    step(
        ("adagrad", [decays, maximize, false, false]),
        params,
        steps,
        [sums],
        [lr, lr_decay, eps, decay],
        |given| given,
        |u, [lr, lr_decay, eps, decay]| {
            u.prepare_grad(maximize, decays.then_some(decay));
            let [sum] = &mut u.states;
            *sum = &*sum + u.grad.square();
            u.param = &u.param - lr / (1.0 + (&u.step - 1.0) * lr_decay) * (&u.grad / (sum.sqrt() + eps));
        },
    )
}

fn radam_step(
    params: &[&Tensor],
    steps: &[&Tensor],
    means: &[&Tensor],
    squares: &[&Tensor],
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    decay: f64,
    decoupled: bool,
    maximize: bool,
) -> Result<()> {
    let decays = decay != 0.0;
    let derive = move |[lr, beta1, beta2, eps, decay]: [f64; 5]| {
        let (limit, decay) = (2.0 / (1.0 - beta2) - 1.0, decay_setting(lr, decay, decoupled));
        [lr, 1.0 - beta1, 1.0 - beta2, beta1.ln(), beta2.ln(), limit, limit + 2.0 / beta2.ln(), eps, decay]
    };
    step(
        ("radam", [decays, decoupled, maximize, false]),
        params,
        steps,
        [means, squares],
        [lr, beta1, beta2, eps, decay],
        derive,
        |u, [lr, gain1, gain2, log1, log2, limit, offset, eps, decay]| {
            u.prepare(maximize, decays.then_some(decay), decoupled);
            let [mean, square] = &mut u.states;
            *mean = &*mean + gain1 * (&u.grad - &*mean);
            *square = &*square + gain2 * (u.grad.square() - &*square);
            // How many steps the average of squares is worth. Early on that is a small difference of large numbers,
            // which float32 would lose, so it comes from a series.
            let (t, age) = (&u.step, -(&u.step * log2));
            let early = offset + t - t * &age * (1.0 / 6.0 - age.square() * (1.0 / 360.0 - age.square() / 15120.0));
            let length = select(age.lt(0.1), early, limit - 2.0 * t / age.expm1());
            let precision = |length: &Expr| (length - 4.0) * (length - 2.0) / length;
            let rectifier = (precision(&length) / precision(limit) * bias_correction(t, log2)).sqrt();
            let scale = select(length.gt(5.0), rectifier / (square.sqrt() + eps), 1.0);
            u.param = &u.param - (lr / bias_correction(t, log1)) * &*mean * scale;
        },
    )
}

fn nadam_step(
    params: &[&Tensor],
    steps: &[&Tensor],
    products: &[&Tensor],
    means: &[&Tensor],
    squares: &[&Tensor],
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    decay: f64,
    momentum_decay: f64,
    decoupled: bool,
    maximize: bool,
) -> Result<()> {
    fn momentum(step: &Expr, beta1: &Expr, warming: &Expr) -> Expr {
        beta1 * (1.0 - 0.5 * (step * warming).exp())
    }
    let decays = decay != 0.0;
    let derive = move |[lr, beta1, beta2, eps, decay, momentum_decay]: [f64; 6]| {
        let (warming, decay) = (momentum_decay * 0.96f64.ln(), decay_setting(lr, decay, decoupled));
        [beta1, warming, lr, 1.0 - beta1, 1.0 - beta2, beta2.ln(), eps, decay]
    };
    let next_product = program!(|product, step, beta1, warming| [product * momentum(step, beta1, warming)]);
    step(
        ("nadam", [decays, decoupled, maximize, false]),
        params,
        Clock { steps, running: Some((products, next_product)) },
        [means, squares],
        [lr, beta1, beta2, eps, decay, momentum_decay],
        derive,
        |u, [beta1, warming, lr, gain1, gain2, log2, eps, decay]| {
            u.prepare(maximize, decays.then_some(decay), decoupled);
            let [mean, square] = &mut u.states;
            *mean = &*mean + gain1 * (&u.grad - &*mean);
            *square = &*square + gain2 * (u.grad.square() - &*square);
            let [now, next] = [&u.step, &(&u.step + 1.0)].map(|step| momentum(step, beta1, warming));
            let ahead = (1.0 - now) / (1.0 - &u.running) * &u.grad + &next / (1.0 - &u.running * &next) * &*mean;
            u.param = &u.param - lr * ahead / ((&*square / bias_correction(&u.step, log2)).sqrt() + eps);
        },
    )
}

fn adadelta_step(
    params: &[&Tensor],
    steps: &[&Tensor],
    squares: &[&Tensor],
    moves: &[&Tensor],
    lr: f64,
    rho: f64,
    eps: f64,
    decay: f64,
    maximize: bool,
) -> Result<()> {
    let decays = decay != 0.0;
    step(
        ("adadelta", [decays, maximize, false, false]),
        params,
        steps,
        [squares, moves],
        [lr, rho, eps, decay],
        |[lr, rho, eps, decay]| [lr, rho, 1.0 - rho, eps, decay],
        |u, [lr, rho, gain, eps, decay]| {
            u.prepare_grad(maximize, decays.then_some(decay));
            let [square, moved] = &mut u.states;
            *square = rho * &*square + gain * u.grad.square();
            let delta = (&*moved + eps).sqrt() / (&*square + eps).sqrt() * &u.grad;
            *moved = rho * &*moved + gain * delta.square();
            u.param = &u.param - lr * delta;
        },
    )
}

pub const OPS: &[Op] = ops![
    adam_step(&params, &steps, &means, &squares, &largest, lr, beta1, beta2, eps, weight_decay, decoupled, maximize),
    rmsprop_step(&params, &steps, &squares, &means, &velocities, lr, alpha, eps, weight_decay, momentum, maximize),
    adagrad_step(&params, &steps, &state, lr, lr_decay, eps, weight_decay, maximize),
    radam_step(&params, &steps, &means, &squares, lr, beta1, beta2, eps, weight_decay, decoupled, maximize),
    nadam_step(&params, &steps, &products, &means, &squares, lr, beta1, beta2, eps, decay, warmup, decoupled, maximize),
    adadelta_step(&params, &steps, &squares, &moves, lr, rho, eps, weight_decay, maximize),
];
