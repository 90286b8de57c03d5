//! Prints a program as WGSL. shaders/numbers/ has a function for each core node, under the node's own name.

use super::{Node, Program};
use crate::tensor::{DType, Scalar};

impl Program {
    /// Statements that end by returning the results. `input` and `position` give the expressions for those nodes.
    pub fn to_wgsl(&self, compute: DType, input: impl Fn(usize) -> String, position: &str) -> String {
        let expression = |node: &Node<usize>| match *node {
            Node::Input(index) => input(index),
            // By its bits, since WGSL has no literal for infinity or NaN.
            Node::Constant(bits) => {
                let [low, high] = Scalar::Number(f64::from_bits(bits)).words(compute);
                format!("from_words(Int({low:#x}u, {high:#x}u))")
            }
            Node::Position => format!("from_int(Int({position}, 0u))"),
            Node::Random(draw) => format!("Random(Int({position}, {draw}u << 24u))"),
            Node::Unary(op, a) => format!("opaque({op:?}(v{a}))"),
            Node::Binary(op, a, b) => format!("opaque({op:?}(v{a}, v{b}))"),
            Node::Select(condition, a, b) => format!("select(v{b}, v{a}, is_true(v{condition}))"),
        };
        let Program { nodes, outputs, .. } = self.with_gpu_nodes();
        let nodes: String =
            nodes.iter().enumerate().map(|(i, node)| format!("  let v{i} = {};\n", expression(node))).collect();
        let results: String = outputs.iter().map(|node| format!("v{node}, ")).collect();
        format!("{nodes}  return array<Number, {}>({results});\n", outputs.len())
    }
}
