//! Special functions in core nodes. A program has no types, so each is written to float64's precision.
//!
//! The polynomials, lowest power first, are Chebyshev fits. src/backend/cpu/math has the CPU's loops for them.

use super::{Expr, select};
use std::f64::consts::PI;

/// `(a + 3) exp(a²) erfc a` in powers of `(a - 3) / (a + 3)`, for `0 ≤ a ≤ 28`.
pub const ERFC: [f64; 24] = [
    1.0740069070883398,
    -0.8833944531698836,
    0.5902283571041004,
    -0.31046726190056895,
    0.11952776128737923,
    -0.026827234624444758,
    -0.0012124166293401592,
    0.0030340620007842096,
    -0.0005483096658230857,
    -0.00027677784236761167,
    0.00010756130541432936,
    3.0398131531705096e-05,
    -1.7469791783261855e-05,
    -4.7490449967214865e-06,
    2.7633121860981447e-06,
    9.982347111963357e-07,
    -4.044795167557508e-07,
    -2.3200952307384297e-07,
    4.258760629644634e-08,
    4.847499642982965e-08,
    7.494898005683233e-10,
    -6.678153558520387e-09,
    -1.0989118043482426e-09,
    1.970555337384127e-10,
];
/// `erfinv x / (x s)` in powers of `8 / s - 2.25`, where `s = √(6 - ln(1 - x²))`.
pub const ERFINV: [f64; 36] = [
    0.6783682089013673,
    -0.303807649462045,
    -0.08325618586003904,
    0.024497875045665578,
    0.062352983392668315,
    0.03701071076413838,
    -0.03264913348433178,
    -0.05365183286404307,
    0.007302162467098062,
    0.051075754551317964,
    0.009024007389638912,
    -0.03877234482891606,
    -0.01689501826068632,
    0.02296541061642129,
    0.01868324168951812,
    -0.008242914001749571,
    -0.016834832292827846,
    -0.002484270883516089,
    0.013124660444520287,
    0.00822392363482919,
    -0.008782768021646103,
    -0.00962364753118656,
    0.004822196093298518,
    0.008203215339409917,
    -0.001995878760423665,
    -0.005589816286277925,
    0.0005100929539097748,
    0.003054025128258942,
    -8.551096272963317e-06,
    -0.0012904422736249453,
    -4.986092699525223e-05,
    0.00039356669469772657,
    1.8019682299052934e-05,
    -7.652736373880372e-05,
    -2.2882828189630967e-06,
    7.0783149590860435e-06,
];
/// `ln Γ(2 + z) / z` for `|z| ≤ ½`.
pub const LGAMMA: [f64; 18] = [
    0.42278433509846713,
    0.3224670334241132,
    -0.06735230105319563,
    0.02058080842778338,
    -0.007385551028935545,
    0.002890510330865901,
    -0.0011927539009983087,
    0.0005096695196526673,
    -0.00022315497746292723,
    9.945761692157133e-05,
    -4.4923727564247656e-05,
    2.050601970174762e-05,
    -9.45628851510172e-06,
    4.3828545383846665e-06,
    -1.9743106888421067e-06,
    9.242852225162277e-07,
    -5.811277768921246e-07,
    2.7475390051909663e-07,
];
/// The tail of Stirling's series, times `a`, in powers of `1 / a²`.
pub const STIRLING: [f64; 7] =
    [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360360.0, 1.0 / 156.0];

pub fn polynomial(x: &Expr, coefficients: &[f64]) -> Expr {
    let terms = coefficients.iter().rev().map(|&coefficient| Expr::from(coefficient));
    terms.reduce(|sum, coefficient| sum * x + coefficient).expect("a polynomial has a term")
}

pub(super) fn erfc(x: &Expr) -> Expr {
    let a = &x.abs().min(28.0);
    // The exponential would magnify the rounding of a². The square of a's leading digits is exact.
    let head = &((a * 16.0).floor() * 0.0625);
    let bell = (-head.square()).exp() * ((head - a) * (head + a)).exp();
    let tail = &(polynomial(&((a - 3.0) / (a + 3.0)), &ERFC) / (a + 3.0) * bell);
    select(x.lt(0.0), 2.0 - tail, tail)
}

pub(super) fn erfinv(x: &Expr) -> Expr {
    let s = &(6.0 - ((1.0 - x) * (1.0 + x)).log()).sqrt();
    x * s * select(x.abs().eq(1.0), 1.0, polynomial(&(8.0 / s - 2.25), &ERFINV))
}

/// Γ(a + 1) = a Γ(a) brings a small `a` to `2 + z`. A large one takes Stirling's series, and a negative one is reflected.
pub(super) fn lgamma(x: &Expr) -> Expr {
    let is_reflected = &x.lt(-0.5);
    let a = &select(is_reflected, -x, x);
    let (n, z) = (&a.round(), &(a - a.round()));
    let factors = (2..8).map(f64::from).map(|k| select(n.gt(k), z + k, 1.0));
    let product = factors.fold(select(n.eq(0.0), a.abs() * (a + 1.0), select(n.eq(1.0), a, 1.0)), |all, one| all * one);
    let small = z * polynomial(z, &LGAMMA) + select(n.lt(2.0), -product.log(), product.log());
    let tail = polynomial(&(1.0 / a).square(), &STIRLING) / a;
    let large = (a - 0.5) * (a.log() - 1.0) + (0.5 * (2.0 * PI).ln() - 0.5) + tail;
    let direct = &select(n.le(8.0), small, large);
    let reflected = (PI / (a * (PI * z).sin()).abs()).log() - direct;
    select(a.eq(f64::INFINITY), a, select(is_reflected, reflected, direct))
}

/// ψ(a + 1) = ψ(a) + 1 / a carries the argument to where the asymptotic series holds. This is no node of its own,
/// so its symbolic derivatives are the polygamma functions.
pub fn digamma(x: &Expr) -> Expr {
    const STEPS: u8 = 10;
    let a = &select(x.lt(0.0), 1.0 - x, x);
    let far = &(a + f64::from(STEPS));
    let (r, series) = (&(1.0 / far), std::array::from_fn::<_, 7, _>(|k| STIRLING[k] * (2 * k + 1) as f64));
    let asymptote = far.log() - r * (0.5 + r * polynomial(&r.square(), &series));
    let direct = &((1..STEPS).rev().fold(asymptote, |sum, k| sum - 1.0 / (a + f64::from(k))) - 1.0 / a);
    let angle = &(PI * (x - x.round()));
    select(x.lt(0.0), select(angle.eq(0.0), f64::NAN, direct - PI * angle.cos() / angle.sin()), direct)
}

/// Bit by bit. The top one counts as negative.
pub(super) fn bit_and(a: &Expr, b: &Expr) -> Expr {
    let bit = |x: &Expr, value: f64| x.floor_div(value).remainder(2.0);
    let values = (0..63).map(|place| 2f64.powi(place));
    values.fold(a.lt(0.0) * b.lt(0.0) * i64::MIN as f64, |sum, value| sum + bit(a, value) * bit(b, value) * value)
}
