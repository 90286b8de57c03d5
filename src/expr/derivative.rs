//! Symbolic derivatives, with PyTorch's choices at kinks and ties.

use super::{Binary, Expr, Node, Program, select};

impl Program {
    /// `seed` times the derivative of the only output by input `wrt`, or `None` if it does not depend on it.
    /// `values` holds an expression for each node's value.
    ///
    /// The seed is pushed forward from the input. Pulled back from the output, it would meet
    /// the infinities of a branch that was not selected, and make NaN.
    pub fn derivative(&self, wrt: usize, values: &[Expr], seed: &Expr) -> Option<Expr> {
        let mut tangents: Vec<Option<Expr>> = Vec::new();
        for (node, y) in self.nodes.iter().zip(values) {
            let tangent = |operand: usize| tangents[operand].as_ref();
            let or_zero = |operand: usize| tangent(operand).cloned().unwrap_or(0.0.into());
            let result = match *node {
                Node::Input(index) => (index == wrt).then(|| seed.clone()),
                Node::Constant(_) | Node::Position | Node::Random(_) => None,
                Node::Unary(op, x) => tangent(x).and_then(|t| op.tangent(&values[x], y, t)),
                Node::Binary(op, a, b) => {
                    let by_a = tangent(a).and_then(|t| by_left(op, &values[a], &values[b], t));
                    let by_b = tangent(b).and_then(|t| by_right(op, &values[a], &values[b], y, t));
                    by_a.into_iter().chain(by_b).reduce(|sum, term| sum + term)
                }
                Node::Select(condition, a, b) => {
                    tangent(a).or(tangent(b)).map(|_| select(&values[condition], or_zero(a), or_zero(b)))
                }
            };
            tangents.push(result);
        }
        tangents.swap_remove(self.outputs[0])
    }
}

/// The part of the tangent of `op(a, b)` that comes from the tangent `t` of `a`.
fn by_left(op: Binary, a: &Expr, b: &Expr, t: &Expr) -> Option<Expr> {
    Some(match op {
        Binary::FloorDiv | Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le => return None,
        Binary::BitAnd | Binary::BitOr | Binary::BitXor => return None,
        Binary::Copysign => t * (a.sign() * Expr::from(1.0).copysign(b)),
        Binary::Add | Binary::Sub | Binary::Remainder => t.clone(),
        Binary::Mul => t * b,
        Binary::Div => t / b,
        Binary::Pow => select(b.eq(0.0), 0.0, t * (b * a.pow(b - 1.0))),
        Binary::Atan2 => t * over_squared_radius(b, a, b),
        Binary::Max => select(a.lt(b), 0.0, select(a.eq(b), t * 0.5, t)),
        Binary::Min => select(a.gt(b), 0.0, select(a.eq(b), t * 0.5, t)),
    })
}

/// The part of the tangent of `y = op(a, b)` that comes from the tangent `t` of `b`.
fn by_right(op: Binary, a: &Expr, b: &Expr, y: &Expr, t: &Expr) -> Option<Expr> {
    Some(match op {
        Binary::Copysign => return None,
        Binary::Sub => -t,
        Binary::Div => -t * (a / b / b),
        Binary::Remainder => -t * a.floor_div(b),
        Binary::Pow => t * select(a.eq(0.0) * b.ge(0.0), 0.0, y * a.log()),
        Binary::Atan2 => -t * over_squared_radius(a, a, b),
        _ => return by_left(op, b, a, t),
    })
}

fn over_squared_radius(numerator: &Expr, a: &Expr, b: &Expr) -> Expr {
    let squared = a.square() + b.square();
    select(squared.eq(0.0), 0.0, numerator / squared)
}
