//! Mixed precision: which ops run in 16 bits under `autocast`, and which need float32.

use super::argument::Value;
use super::prelude::*;

/// Products gain speed and lose little, since they accumulate in float32.
const LOWERED: &[&str] =
    &["matmul", "linear", "einsum", "conv1d", "conv2d", "convTranspose2d", "scaledDotProductAttention"];

/// These need range or precision, as does every loss.
const WIDENED: &[&str] = &[
    "softmax",
    "logSoftmax",
    "layerNorm",
    "rmsNorm",
    "groupNorm",
    "sum",
    "prod",
    "cumsum",
    "cumprod",
    "logsumexp",
    "norm",
    "normalize",
    "cosineSimilarity",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "pow",
    "reciprocal",
    "rsqrt",
    "softplus",
];

/// The casts are recorded, so gradients reach each input in its own dtype. float64 is left alone.
pub fn cast_arguments(op: &str, arguments: &mut [Value], lowered: DType) -> Result<()> {
    match op {
        _ if LOWERED.contains(&op) => cast_floats(arguments, lowered),
        // It gives a float32 loss by itself, without a float32 copy of the logits.
        "crossEntropyLoss" => Ok(()),
        _ if WIDENED.contains(&op) || op.ends_with("Loss") => cast_floats(arguments, DType::F32),
        _ => Ok(()),
    }
}

fn cast_floats(values: &mut [Value], dtype: DType) -> Result<()> {
    for value in values {
        match value {
            Value::Tensor(x) if x.dtype().compute() == DType::F32 => *x = cast(x, dtype)?,
            Value::List(items) => cast_floats(items, dtype)?,
            _ => {}
        }
    }
    Ok(())
}
