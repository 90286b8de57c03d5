//! Writing expressions as ordinary Rust arithmetic.

use super::{Binary, Node};
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Clone)]
pub struct Expr(Rc<Node<Expr>>);

impl From<f64> for Expr {
    fn from(value: f64) -> Expr {
        Expr::new(Node::Constant(value.to_bits()))
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

/// `a` where `condition` is not 0, else `b`.
pub fn select(condition: impl Into<Expr>, a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    Expr::new(Node::Select(condition.into(), a.into(), b.into()))
}

impl Expr {
    pub fn new(node: Node<Expr>) -> Expr {
        Expr(Rc::new(node))
    }

    pub fn input(index: usize) -> Expr {
        Expr::new(Node::Input(index))
    }

    pub fn position() -> Expr {
        Expr::new(Node::Position)
    }

    pub fn random(draw: u8) -> Expr {
        Expr::new(Node::Random(draw))
    }

    pub fn gt(&self, other: impl Into<Expr>) -> Expr {
        other.into().lt(self)
    }

    pub fn ge(&self, other: impl Into<Expr>) -> Expr {
        other.into().le(self)
    }

    pub fn square(&self) -> Expr {
        self * self
    }

    pub fn sign(&self) -> Expr {
        self.gt(0.0) - self.lt(0.0)
    }

    pub fn is_nan(&self) -> Expr {
        self.ne(self)
    }

    /// Computes a value for each of `roots` from the leaves up, visiting a shared subexpression once.
    pub(super) fn fold<T: Clone>(roots: &[Expr], mut combine: impl FnMut(Node<T>) -> T) -> Vec<T> {
        type Seen<T> = HashMap<*const Node<Expr>, T>;
        fn visit<T: Clone>(expr: &Expr, seen: &mut Seen<T>, combine: &mut impl FnMut(Node<T>) -> T) -> T {
            if let Some(value) = seen.get(&Rc::as_ptr(&expr.0)) {
                return value.clone();
            }
            let node = expr.0.map(|operand| visit(operand, seen, combine));
            seen.entry(Rc::as_ptr(&expr.0)).or_insert(combine(node)).clone()
        }
        let mut seen = HashMap::new();
        roots.iter().map(|root| visit(root, &mut seen, &mut combine)).collect()
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),+) => {$(
        operators!(@for $op $method: impl<B: Into<Expr>> Expr, B);
        operators!(@for $op $method: impl<B: Into<Expr>> &Expr, B);
        operators!(@for $op $method: impl<> f64, Expr);
        operators!(@for $op $method: impl<> f64, &Expr);
    )+};
    (@for $op:ident $method:ident: impl<$($B:ident: $bound:path)?> $left:ty, $right:ty) => {
        impl<$($B: $bound)?> std::ops::$op<$right> for $left {
            type Output = Expr;
            fn $method(self, other: $right) -> Expr {
                Expr::new(Node::Binary(Binary::$op, self.into(), other.into()))
            }
        }
    };
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for &Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        self.negated()
    }
}

impl std::ops::Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        -&self
    }
}
