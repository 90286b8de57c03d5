//! Ops that let TypeScript keep a changing number, or a decision, out of a recording's fixed steps.

use super::recorder;
use crate::backend::recording;
use crate::ops::prelude::*;

/// A 0-d tensor of the widest float. In a replay it holds the number that the host supplies then.
fn live_scalar(value: f64, device: Device) -> Result<Tensor> {
    let output = Array::empty(&[], device.backend().widest_float(), &device)?;
    let live = recording::live_numbers(1, |given| [given[0]]);
    recording::with_live(live, 0..1, || store(Input::Scalar(Scalar::Number(value)), &output))?;
    Ok(output.into())
}

fn write_only_if(condition: Option<&Tensor>) -> Result<()> {
    condition.map_or(Ok(()), |condition| has_shape("the condition", condition, &[]))?;
    recorder::write_only_if(condition);
    Ok(())
}

pub const OPS: &[Op] = ops![live_scalar(value, device), write_only_if(condition)];
