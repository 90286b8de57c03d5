//! Finds out whether an int64 program gives the same results in narrower lanes, of which a vector holds more.

use crate::backend::Input;
use crate::expr::{Binary, Node, Program, Unary};
use crate::tensor::{DType, Element};
use smallvec::SmallVec;

/// The least and greatest value of a node. `None` if it may have wrapped, so that only its low bits are right.
type Bounds = Option<(i64, i64)>;

pub fn narrowest_lane(program: &Program, inputs: &[Input], outputs: impl IntoIterator<Item = DType> + Clone) -> DType {
    let suffices = |lane: &DType| {
        let is_stored_right = |bounds: Bounds, output: DType| match bounds {
            // Byte lanes are a bool's own storage, so nothing converts them.
            Some((_, high)) => (*lane, output) != (DType::U8, DType::Bool) || high <= 1,
            None => output.category() == 1 && output.bytes() <= lane.bytes(),
        };
        bounds_in(*lane, program, inputs).is_some_and(|bounds| {
            program.outputs.iter().zip(outputs.clone()).all(|(&node, output)| is_stored_right(bounds[node], output))
        })
    };
    [DType::U8, DType::I32].into_iter().find(suffices).unwrap_or(DType::I64)
}

/// Each node's bounds, or `None` if some node would go wrong in `lane`.
fn bounds_in(lane: DType, program: &Program, inputs: &[Input]) -> Option<SmallVec<[Bounds; 16]>> {
    let limits = |dtype: DType| (dtype.range().0 as i64, dtype.range().1 as i64);
    let fitting = |(low, high)| (low >= limits(lane).0 && high <= limits(lane).1).then_some((low, high));
    let union = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
    let mut bounds = SmallVec::<[Bounds; 16]>::new();
    for node in &program.nodes {
        bounds.push(match node.map(|&operand| bounds[operand]) {
            Node::Input(index) => Some(fitting(match inputs[index] {
                Input::Array(array) => limits(array.dtype()),
                Input::Scalar(scalar) => (scalar.to(), scalar.to()),
                Input::Absent => (0, 0),
            })?),
            Node::Constant(bits) => Some(fitting((f64::from_bits(bits).cast(), f64::from_bits(bits).cast()))?),
            // These keep the low bits right even when they wrap.
            Node::Unary(Unary::Neg, a) => a.and_then(|a| fitting((-a.1, -a.0))),
            Node::Binary(Binary::Add, a, b) => a.zip(b).and_then(|(a, b)| fitting((a.0 + b.0, a.1 + b.1))),
            Node::Binary(Binary::Sub, a, b) => a.zip(b).and_then(|(a, b)| fitting((a.0 - b.1, a.1 - b.0))),
            Node::Binary(Binary::Mul, a, b) => a.zip(b).and_then(|(a, b)| {
                let corners = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
                fitting(corners.into_iter().map(|corner| (corner, corner)).reduce(union)?)
            }),
            Node::Binary(Binary::BitAnd | Binary::BitOr | Binary::BitXor, a, b) => {
                a.zip(b).map(|(a, b)| if union(union(a, b), (0, 1)) == (0, 1) { (0, 1) } else { limits(lane) })
            }
            Node::Unary(Unary::Abs, a) => a.map(|a| fitting((0, a.1.max(-a.0))))?,
            Node::Binary(Binary::Max | Binary::Min, a, b) => Some(union(a?, b?)),
            Node::Binary(Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le, Some(_), Some(_)) => Some((0, 1)),
            Node::Select(Some(_), a, b) => a.zip(b).map(|(a, b)| union(a, b)),
            _ => return None,
        });
    }
    Some(bounds)
}
