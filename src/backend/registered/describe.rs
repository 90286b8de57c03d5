//! A launch as JSON, in the protocol that lib/backend/protocol.ts types and docs/backends.md documents.
//!
//! What JSON cannot hold is a string `kind:text`, which lib/backend/description.ts turns back.

use crate::backend::{Array, Attention, Input, Kernel, Map, Norm, Output, ReduceOp, Window};
use crate::expr::Node;
use crate::tensor::layout::broadcast_shapes;
use crate::tensor::{DType, Layout, Scalar, Shape};
use serde_json::{Value, json};
use std::fmt::Debug;

/// A variant's name in camelCase, such as `floorDiv`.
fn name_of(variant: &impl Debug) -> String {
    let mut name: String = format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
    name[..1].make_ascii_lowercase();
    name
}

pub fn kernel_name(kernel: &Kernel) -> String {
    name_of(kernel)
}

/// `None` for a launch that the protocol cannot express.
pub fn describe(kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Option<Value> {
    let named = |mut settings: Value| {
        let (contract, arrays): (_, Vec<_>) = (kernel.contract(), inputs.iter().map(Input::as_array).collect());
        for (operands, given) in [(contract.inputs, &arrays[..]), (contract.outputs, outputs)] {
            for (index, operand) in operands.iter().enumerate() {
                settings[operand.name] = given.get(index).copied().flatten().map(whole).into();
            }
        }
        Some(settings)
    };
    match *kernel {
        Kernel::Map(map) => {
            let outputs: Vec<_> = outputs.iter().copied().flatten().collect();
            let results: Vec<_> = outputs.iter().copied().map(whole).collect();
            elementwise(json!({ "outputs": results }), map, outputs[0].shape(), inputs)
        }
        Kernel::Reduce { map, op, dims } => {
            let mut arrays = inputs.iter().filter_map(Input::as_array);
            let shape = arrays.try_fold(Shape::new(), |shape, x| broadcast_shapes(&shape, x.shape())).ok()?;
            let dims: Vec<_> = (0..shape.len()).filter(|dim| dims >> dim & 1 == 1).collect();
            elementwise(json!({ "op": reduction(op), "dims": dims, "out": outputs[0].map(whole) }), map, &shape, inputs)
        }
        Kernel::Matmul { accumulate } => named(json!({ "accumulate": accumulate })),
        Kernel::Gather { dim } => named(json!({ "dim": dim })),
        Kernel::Scatter { dim, add } => named(json!({ "dim": dim, "add": add })),
        Kernel::Scan { op } => named(json!({ "op": reduction(op) })),
        Kernel::Sort { descending } => named(json!({ "descending": descending })),
        Kernel::Softmax { log } | Kernel::SoftmaxBackward { log } => named(json!({ "log": log })),
        Kernel::CrossEntropy { ignore_index } | Kernel::CrossEntropyBackward { ignore_index } => {
            named(json!({ "ignoreIndex": ignore_index }))
        }
        Kernel::Norm { norm, eps } => named(with(norm_kind(norm), "eps", number(eps))),
        Kernel::NormBackward { norm } => named(norm_kind(norm)),
        Kernel::Conv { window, groups }
        | Kernel::ConvBackwardInput { window, groups }
        | Kernel::ConvBackwardWeight { window, groups } => named(with(sliding(window), "groups", groups)),
        Kernel::MaxPool { window } | Kernel::MaxPoolBackward { window } => named(sliding(window)),
        Kernel::AvgPool { window, count_padding } | Kernel::AvgPoolBackward { window, count_padding } => {
            named(with(sliding(window), "countPadding", count_padding))
        }
        Kernel::Attention(options) | Kernel::AttentionBackward(options) => named(attending(options)),
        _ => None,
    }
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

fn number(value: f64) -> String {
    format!("number:{}", Scalar::Number(value))
}

/// The scalar as a program of this compute type sees it.
fn converted(scalar: Scalar, compute: DType) -> String {
    match compute {
        DType::F32 => number(scalar.to::<f32>().into()),
        DType::F64 => number(scalar.to()),
        _ => format!("bigint:{}", scalar.to::<i64>()),
    }
}

fn operand(array: &Array, layout: &Layout) -> Value {
    json!({
        "buffer": format!("buffer:{}", array.storage().buffer().address),
        "dtype": array.dtype().name(),
        "shape": layout.shape[..],
        "strides": layout.strides[..],
        "offset": layout.offset,
    })
}

fn whole(array: &Array) -> Value {
    operand(array, array.layout())
}

/// Adds what Map and Reduce share. Inputs are broadcast here, which spares every back end from doing it.
fn elementwise(mut settings: Value, map: Map, shape: &[usize], inputs: &[Input]) -> Option<Value> {
    let input = |input: &Input| match input {
        Input::Array(array) => operand(array, &array.layout().expand(shape)),
        Input::Scalar(scalar) => converted(*scalar, map.compute).into(),
        Input::Absent => converted(Scalar::Int(0), map.compute).into(),
    };
    let node = |node: &Node<usize>| match *node {
        Node::Input(index) => Some(json!({ "op": "input", "index": index })),
        Node::Constant(bits) => {
            Some(json!({ "op": "constant", "value": converted(Scalar::Number(f64::from_bits(bits)), map.compute) }))
        }
        Node::Position => Some(json!({ "op": "position" })),
        Node::Random(draw) => Some(json!({ "op": "random", "draw": draw })),
        Node::Unary(op, a) => Some(json!({ "op": name_of(&op), "args": [a] })),
        Node::Binary(op, a, b) => Some(json!({ "op": name_of(&op), "args": [a, b] })),
        Node::Select(condition, a, b) => Some(json!({ "op": "select", "args": [condition, a, b] })),
    };
    let program = map.program.with_core_nodes();
    let nodes: Vec<_> = program.nodes.iter().map(node).collect::<Option<_>>()?;
    let program = json!({ "compute": map.compute.name(), "nodes": nodes, "outputs": program.outputs });
    settings["program"] = format!("program:{program}").into();
    settings["shape"] = shape.into();
    settings["inputs"] = inputs.iter().map(input).collect();
    settings["key"] = json!(map.stream.map(|stream| stream.0));
    Some(settings)
}

fn reduction(op: ReduceOp) -> String {
    name_of(&op).to_lowercase()
}

fn norm_kind(norm: Norm) -> Value {
    match norm {
        Norm::Layer | Norm::Rms | Norm::Batch => json!({ "kind": name_of(&norm), "groups": null }),
        Norm::Group { groups } => json!({ "kind": "group", "groups": groups }),
    }
}

fn sliding(Window { size, stride, padding, dilation }: Window) -> Value {
    json!({ "window": { "size": size, "stride": stride, "padding": padding, "dilation": dilation } })
}

fn attending(Attention { scale, causal, dropout }: Attention) -> Value {
    let dropout = dropout.map(|(rate, stream)| json!({ "rate": rate, "key": stream.0 }));
    json!({ "scale": number(scale), "causal": causal, "dropout": dropout })
}
