//! Counts the tasks that ordinary ops, and their gradients, would give a laptop's 16 threads.

use crate::autograd::{self, BackwardOptions, Tensor};
use crate::backend::cpu::testing::Random;
use crate::backend::cpu::threads::TASKS_FOR_SIXTEEN;
use crate::backend::{Array, Device};
use crate::ops::argument::Value::{self, Absent, List};
use crate::ops::definition::Returned;
use crate::tensor::{DType, Scalar};

fn floats(shape: &[usize]) -> Value {
    let tensor = Tensor::from(Random(0).array(shape, DType::F32));
    tensor.set_requires_grad(true).unwrap();
    Value::Tensor(tensor)
}

fn indices(count: usize, limit: i64) -> Value {
    let values: Vec<_> = (0..count as i64).map(|i| i * 7919 % limit).collect();
    Value::Tensor(Array::from_slice(&values, &[count], &Device::cpu()).unwrap().into())
}

fn int(value: i64) -> Value {
    Value::Scalar(Scalar::Int(value))
}

fn text(value: &str) -> Value {
    Value::Text(value.into())
}

const NO: Value = Value::Scalar(Scalar::Bool(false));
const EPS: Value = Value::Scalar(Scalar::Number(1e-5));

/// The number of tasks in each job of the op and of its backward.
fn jobs_of(name: &str, arguments: &mut [Value]) -> Vec<usize> {
    TASKS_FOR_SIXTEEN.set(Some(Vec::new()));
    let result = match super::all().iter().find(|op| op.name == name).unwrap().call(arguments).unwrap() {
        Returned::Tensor(result) => result,
        Returned::Tensors(mut results) => results.swap_remove(0).unwrap(),
        _ => panic!("{name} gives no tensor"),
    };
    let inputs: Vec<_> =
        arguments.iter().filter_map(|x| if let Value::Tensor(x) = x { Some(x) } else { None }).collect();
    let options = BackwardOptions { create_graph: false, retain_graph: false };
    autograd::gradients(vec![(result.clone(), result.detach())], &inputs, options).unwrap();
    TASKS_FOR_SIXTEEN.take().unwrap()
}

#[test]
fn every_family_keeps_sixteen_threads_busy() {
    let conv =
        |x, weight, stride, groups| vec![floats(x), floats(weight), Absent, int(stride), int(1), int(1), int(groups)];
    let state = List(vec![floats(&[32, 256]), floats(&[32, 256])]);
    let (matrix, images) = (&[1024, 1000], &[16, 64, 32, 32]);
    let mut uneven = Vec::new();
    for (name, mut arguments) in [
        ("silu", vec![floats(matrix)]),
        ("sum", vec![floats(matrix), int(0), NO]),
        ("sum", vec![floats(matrix), Absent, NO]),
        ("cumsum", vec![floats(matrix), int(0)]),
        ("softmax", vec![floats(images), int(1)]),
        ("layerNorm", vec![floats(matrix), floats(&[1000]), Absent, EPS]),
        ("groupNorm", vec![floats(images), int(8), Absent, Absent, EPS]),
        ("embedding", vec![indices(16_000, 20_000), floats(&[20_000, 64]), Absent]),
        ("argsort", vec![floats(matrix), int(1), NO]),
        ("nonzero", vec![floats(matrix)]),
        ("interpolate", vec![floats(images), int(64), Absent, text("bilinear"), Absent]),
        ("conv2d", conv(images, &[64, 64, 3, 3], 1, 1)),
        ("conv2d", conv(&[16, 256, 8, 8], &[256, 256, 3, 3], 1, 1)),
        ("conv2d", conv(images, &[128, 64, 3, 3], 2, 1)),
        ("conv2d", conv(images, &[64, 1, 3, 3], 1, 64)),
        ("recurrentLayer", vec![text("lstm"), floats(&[16, 32, 1024]), state, floats(&[1024, 256]), Absent, NO]),
    ] {
        // A job's tasks are about equal, so its time is that of its rounds. Packing weights makes the few small jobs.
        let jobs = jobs_of(name, &mut arguments);
        let large = jobs.iter().filter(|&&tasks| tasks > 8);
        let rounds: usize = large.clone().map(|tasks| tasks.div_ceil(16)).sum();
        let speed_up = large.sum::<usize>() as f64 / rounds.max(1) as f64;
        if speed_up < 13.0 {
            uneven.push(format!("{name} gains {speed_up:.1} from {jobs:?}"));
        }
    }
    assert!(uneven.is_empty(), "{uneven:#?}");
}
