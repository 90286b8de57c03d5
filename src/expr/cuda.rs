//! Prints a program as CUDA C++. kernels/nodes.cuh has a function for each core node, under the node's own name.

use super::{Node, Program};

impl Program {
    /// The function `evaluate`, which computes one element in the type `C`.
    pub fn to_cuda(&self) -> String {
        let Program { nodes, outputs, .. } = self.with_gpu_nodes();
        let nodes = nodes.iter().enumerate().map(|(i, node)| format!("  const C v{i} = {};\n", expression(node)));
        let outputs = outputs.iter().enumerate().map(|(i, node)| format!("  out[{i}] = v{node};\n"));
        let body: String = nodes.chain(outputs).collect();
        format!("INLINE void evaluate(const C* in, C* out, i64 position, u64 key, Fault* fault) {{\n{body}}}\n")
    }

    /// Whether it can fail on integers.
    pub fn divides(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node, Node::Binary(op, ..) if can_fail(*op)))
    }
}

fn can_fail(op: super::Binary) -> bool {
    matches!(op, super::Binary::FloorDiv | super::Binary::Remainder)
}

fn expression(node: &Node<usize>) -> String {
    match *node {
        Node::Input(index) => format!("in[{index}]"),
        // By its bits, since C++ has no literal for infinity or NaN.
        Node::Constant(bits) => {
            format!("convert<C>(__longlong_as_double({bits:#x}ull)) /* {} */", f64::from_bits(bits))
        }
        Node::Position => "convert<C>(position)".into(),
        Node::Random(draw) => format!("uniform<C>(key, position + ({draw}ull << 56))"),
        Node::Unary(op, a) => format!("node::{op:?}(v{a})"),
        Node::Binary(op, a, b) if can_fail(op) => format!("node::{op:?}(v{a}, v{b}, fault)"),
        Node::Binary(op, a, b) => format!("node::{op:?}(v{a}, v{b})"),
        Node::Select(condition, a, b) => format!("v{condition} != 0 ? v{a} : v{b}"),
    }
}
