//! Chooses attention's kernels: cuDNN's, ours for one query, ours on tensor cores, or the plain ones. All save the same
//! log-sum-exp, so any one's backward can follow another's forward.

pub mod cached;
pub mod flash;
pub mod one_query;
pub mod problem;
pub mod tiled;

use super::wanted;
use crate::backend::cuda::Gpu;
use crate::backend::cuda::cudnn::attention as cudnn;
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use problem::{Backward, Problem};

pub fn forward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (problem, y, log_sums) = (Problem::new(gpu, options, inputs), wanted(outputs, 0), wanted(outputs, 1));
    if problem.mask.is_none() && cudnn::forward(gpu, options, problem.qkv, y, log_sums)? {
        return Ok(());
    }
    on_own_kernels(gpu, &problem, y, Some(log_sums))
}

fn on_own_kernels(gpu: &Gpu, problem: &Problem, y: &Array, log_sums: Option<&Array>) -> Result<()> {
    if one_query::takes(problem) {
        one_query::forward(gpu, problem, y, log_sums)
    } else if flash::takes(gpu, problem, &[y])? {
        flash::forward(gpu, problem, y, log_sums)
    } else {
        tiled::forward(gpu, problem, y, log_sums)
    }
}

pub fn backward(gpu: &Gpu, options: &Attention, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (problem, saved) = (Problem::new(gpu, options, &inputs[1..]), [0, 5, 6].map(|index| inputs[index].array()));
    let gradients = [0, 1, 2].map(|index| wanted(outputs, index));
    if problem.mask.is_none() && cudnn::backward(gpu, options, problem.qkv, saved, gradients)? {
        return Ok(());
    }
    let pass = Backward { dy: saved[0], queries: &tiled::describe_queries(gpu, &problem, saved)?, gradients };
    match flash::takes(gpu, &problem, &gradients)? {
        true => flash::backward(gpu, &problem, &pass),
        false => tiled::backward(gpu, &problem, &pass),
    }
}
