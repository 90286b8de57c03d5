//! The expression IR: a flat list of nodes, each reading earlier ones.
//!
//! A program has no types. A launch picks one compute type for all its nodes, and truth is 1 or 0 in that type.

use super::{Binary, Expr, Unary};
use std::collections::{HashMap, HashSet};
use std::sync::{LazyLock, Mutex, PoisonError};

/// One operation, whose operands are referred to by `R`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node<R> {
    /// An array's element, or a scalar given at launch.
    Input(usize),
    /// The bits of an f64.
    Constant(u64),
    /// The element's row-major position.
    Position,
    /// A uniform draw from the launch's stream at counter `position + (n << 56)`, for the program's `n`th draw.
    Random(u8),
    Unary(Unary, R),
    Binary(Binary, R, R),
    /// The second operand where the first is not 0, else the third.
    Select(R, R, R),
}

impl<R> Node<R> {
    pub fn map<S>(&self, mut convert: impl FnMut(&R) -> S) -> Node<S> {
        match self {
            Node::Input(index) => Node::Input(*index),
            Node::Constant(bits) => Node::Constant(*bits),
            Node::Position => Node::Position,
            Node::Random(draw) => Node::Random(*draw),
            Node::Unary(op, a) => Node::Unary(*op, convert(a)),
            Node::Binary(op, a, b) => Node::Binary(*op, convert(a), convert(b)),
            Node::Select(condition, a, b) => Node::Select(convert(condition), convert(a), convert(b)),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub nodes: Vec<Node<usize>>,
    /// The node that gives each output.
    pub outputs: Vec<usize>,
    /// A register for each node's value. One is reused once its value has been read for the last time.
    pub registers: Vec<usize>,
    pub register_count: usize,
    /// Whether a result depends on where its element is.
    pub reads_position: bool,
}

static INTERNED: LazyLock<Mutex<HashSet<&'static Program>>> = LazyLock::new(Mutex::default);

impl Program {
    /// Every program that has been built so far.
    #[cfg(test)]
    pub fn all() -> Vec<&'static Program> {
        INTERNED.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect()
    }

    /// Flattens `outputs`, computing each repeated subexpression once. Equal programs are one object.
    pub fn intern(outputs: &[Expr]) -> &'static Program {
        let program = Program::flatten(outputs);
        let mut interned = INTERNED.lock().unwrap_or_else(PoisonError::into_inner);
        interned.get(&program).copied().unwrap_or_else(|| {
            let leaked: &'static Program = Box::leak(Box::new(program));
            interned.insert(leaked);
            leaked
        })
    }

    fn flatten(outputs: &[Expr]) -> Program {
        let (mut nodes, mut numbers) = (Vec::new(), HashMap::new());
        let outputs = Expr::fold(outputs, |node| {
            *numbers.entry(node).or_insert_with(|| {
                nodes.push(node);
                nodes.len() - 1
            })
        });
        let registers = assign_registers(&nodes, &outputs);
        let register_count = registers.iter().max().map_or(0, |last| last + 1);
        let reads_position = nodes.iter().any(|node| matches!(node, Node::Position | Node::Random(_)));
        Program { nodes, outputs, registers, register_count, reads_position }
    }

    /// Every node as an expression again, with `input` giving what stands for each input.
    pub fn expressions(&self, input: impl Fn(usize) -> Expr) -> Vec<Expr> {
        let mut built: Vec<Expr> = Vec::new();
        for node in &self.nodes {
            built.push(match node {
                Node::Input(index) => input(*index),
                _ => Expr::new(node.map(|&operand| built[operand].clone())),
            });
        }
        built
    }

    /// The same program in the nodes that every back end has.
    pub fn with_core_nodes(&self) -> &'static Program {
        self.expanded(true)
    }

    /// The same program in the nodes that the GPUs have: the core ones, and every binary one.
    pub(super) fn with_gpu_nodes(&self) -> &'static Program {
        self.expanded(false)
    }

    fn expanded(&self, expands_binary: bool) -> &'static Program {
        let mut built: Vec<Expr> = Vec::new();
        for node in &self.nodes {
            let node = node.map(|&operand| built[operand].clone());
            let expansion = match &node {
                Node::Unary(op, x) => op.expansion(x),
                Node::Binary(op, a, b) if expands_binary => op.expansion(a, b),
                _ => None,
            };
            built.push(expansion.unwrap_or_else(|| Expr::new(node)));
        }
        Program::intern(&self.outputs.iter().map(|&node| built[node].clone()).collect::<Vec<_>>())
    }

    /// The inputs that it reads, in order of first use.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter_map(|node| if let Node::Input(index) = node { Some(*index) } else { None })
    }
}

fn assign_registers(nodes: &[Node<usize>], outputs: &[usize]) -> Vec<usize> {
    let mut last_read = vec![0; nodes.len()];
    for (reader, node) in nodes.iter().enumerate() {
        node.map(|&operand| last_read[operand] = reader);
    }
    outputs.iter().for_each(|&output| last_read[output] = usize::MAX);
    let mut busy_until: Vec<usize> = Vec::new();
    let assign = |node| {
        let register = busy_until.iter().position(|&until| until < node).unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(register + 1), 0);
        busy_until[register] = last_read[node];
        register
    };
    (0..nodes.len()).map(assign).collect()
}

/// The interned program of a closure from input expressions to an array of outputs, built on first use.
#[macro_export]
macro_rules! program {
    (|$($input:ident),*| $outputs:expr) => {{
        static PROGRAM: std::sync::LazyLock<&'static $crate::expr::Program> = std::sync::LazyLock::new(|| {
            let [$($input),*] = &std::array::from_fn($crate::expr::Expr::input);
            $crate::expr::Program::intern(&$outputs)
        });
        *PROGRAM
    }};
}
