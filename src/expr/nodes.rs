//! The operations that an expression is made of.

use super::{Expr, Node, select, special};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

/// Each row is a variant, its method on [`Expr`], and the tangent of `y = op(x)` for a tangent `t` of `x`.
///
/// Every back end has the core nodes, and registered ones are promised no others. So a later node gives an expansion
/// in core nodes, which serves wherever it has no code of its own.
macro_rules! unary_nodes {
    (|$x:ident, $y:ident, $t:ident| $($(#[$doc:meta])* $op:ident $method:ident $(=> $tangent:expr)? $(, or $expansion:expr)?;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Unary { $($(#[$doc])* $op),+ }

        impl Expr {
            $(pub fn $method(&self) -> Expr {
                Expr::new(Node::Unary(Unary::$op, self.clone()))
            })+
        }

        impl Unary {
            pub const ALL: &[Unary] = &[$(Unary::$op),+];

            /// `None` where it is zero.
            pub(super) fn tangent(self, $x: &Expr, $y: &Expr, $t: &Expr) -> Option<Expr> {
                match self { $(Unary::$op => None $(.or(Some($tangent)))?),+ }
            }

            pub(super) fn expansion(self, $x: &Expr) -> Option<Expr> {
                match self { $(Unary::$op => None $(.or(Some($expansion)))?),+ }
            }

            pub fn is_core(self) -> bool {
                self.expansion(&Expr::input(0)).is_none()
            }
        }
    };
}

unary_nodes! { |x, y, t|
    Neg negated => -t;
    Abs abs => t * x.sign();
    Floor floor;
    Ceil ceil;
    /// Halves go to the even neighbour.
    Round round;
    Trunc trunc;
    Sqrt sqrt => t / (2.0 * y);
    Exp exp => t * y;
    Expm1 expm1 => t * (y + 1.0);
    Log log => t / x;
    Log1p log1p => t / (x + 1.0);
    Log2 log2 => t / (x * LN_2);
    Log10 log10 => t / (x * LN_10);
    Sin sin => t * x.cos();
    Cos cos => -t * x.sin();
    Tan tan => t * (1.0 + y.square());
    Asin asin => t / (1.0 - x.square()).sqrt();
    Acos acos => -t / (1.0 - x.square()).sqrt();
    Atan atan => t / (1.0 + x.square());
    Sinh sinh => t * x.cosh();
    Cosh cosh => t * x.sinh();
    Tanh tanh => t * (1.0 - y.square());
    Sigmoid sigmoid => t * (y * (1.0 - y));
    Erf erf => t * FRAC_2_SQRT_PI * (-x.square()).exp();
    Exp2 exp2 => t * y * LN_2, or Expr::from(2.0).pow(x);
    Erfc erfc => t * -FRAC_2_SQRT_PI * (-x.square()).exp(), or special::erfc(x);
    Erfinv erfinv => t * (1.0 / FRAC_2_SQRT_PI) * y.square().exp(), or special::erfinv(x);
    Lgamma lgamma => t * special::digamma(x), or special::lgamma(x);
    Frac frac => t.clone(), or x - x.trunc();
    Logit logit => t / (x * (1.0 - x)), or (x / (1.0 - x)).log();
    /// Rises from 0 at -3 to 1 at 3.
    Hardsigmoid hardsigmoid => select(x.abs().lt(3.0), t * (1.0 / 6.0), 0.0), or (x + 3.0).max(0.0).min(6.0) * (1.0 / 6.0);
    Hardswish hardswish => select(x.le(-3.0), 0.0, select(x.lt(3.0), t * (x * (1.0 / 3.0) + 0.5), t)),
        or x * ((x + 3.0).max(0.0).min(6.0) * (1.0 / 6.0));
}

/// Each row is a variant, and its method on [`Expr`] unless an operator makes it. derivative.rs has their tangents.
macro_rules! binary_nodes {
    ($($(#[$doc:meta])* $op:ident $($method:ident)?),+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Binary { $($(#[$doc])* $op),+ }

        impl Binary {
            pub const ALL: &[Binary] = &[$(Binary::$op),+];
        }

        impl Expr {
            $($(pub fn $method(&self, other: impl Into<Expr>) -> Expr {
                Expr::new(Node::Binary(Binary::$op, self.clone(), other.into()))
            })?)+
        }
    };
}

binary_nodes! {
    Add, Sub, Mul, Div, FloorDiv floor_div,
    /// Has the sign of the divisor.
    Remainder remainder,
    Pow pow, Atan2 atan2,
    /// NaN if either side is, as is `Min`.
    Max max,
    Min min, Eq eq, Ne ne, Lt lt, Le le,
    Copysign copysign,
    /// Of integers, as are the next two.
    BitAnd bit_and,
    BitOr bit_or, BitXor bit_xor
}

impl Binary {
    /// A later node in core nodes, for registered back ends. The GPUs have their own code for these.
    pub(super) fn expansion(self, a: &Expr, b: &Expr) -> Option<Expr> {
        Some(match self {
            // The angle tells -0 from 0.
            Binary::Copysign => select(b.atan2(-1.0).lt(0.0), -a.abs(), a.abs()),
            Binary::BitAnd => special::bit_and(a, b),
            Binary::BitOr => a + b - special::bit_and(a, b),
            Binary::BitXor => a + b - 2.0 * special::bit_and(a, b),
            _ => return None,
        })
    }

    pub fn is_core(self) -> bool {
        self.expansion(&Expr::input(0), &Expr::input(1)).is_none()
    }
}
