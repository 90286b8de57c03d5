//! Programs that are one loop from inputs to output. They need no tiles, so they run a whole row at a time.

use super::lane::{Lane, Side, each_pair, loops};
use super::launch::Launch;
use crate::backend::cpu::simd::vectorized;
use crate::expr::{Binary, Node, Program};
use crate::tensor::DType;
use half::bf16;
use std::hint::select_unpredictable;

/// Computes steps `start..start + length`, which lie in one row. `None` if the program or its layouts do not suit.
///
/// # Safety
/// The program must have one output, which it does not read, and no other thread may touch these elements of it.
pub unsafe fn run<T: Lane>(launch: &Launch<T>, program: &Program, start: usize, length: usize) -> Option<()> {
    let (walk, last) = (&launch.walk, *program.nodes.last()?);
    if let (Some(out), DType::F32) = (walk.in_place(&walk.tracks[0], start, length), T::DTYPE) {
        // SAFETY: the elements lie side by side, and the caller has them to itself.
        return in_bfloat16(launch, last, start, unsafe { std::slice::from_raw_parts_mut(out, length) });
    }
    // SAFETY: as above.
    let out = unsafe { std::slice::from_raw_parts_mut(walk.in_place(&walk.tracks[0], start, length)?, length) };
    let ready = |node| launch.ready(node, start, length);
    match last {
        Node::Binary(op, a, b) => launch.binary(op, ready(a)?, ready(b)?, out),
        Node::Unary(op, x) => match ready(x)? {
            Side::Tile(x) => T::unary(op, x, out),
            Side::Uniform(_) => return None,
        },
        Node::Select(condition, a, b) => match program.nodes[condition] {
            Node::Binary(Binary::Lt, x, y) => {
                choose_by([ready(x)?, ready(y)?, ready(a)?, ready(b)?], out, |x, y| x < y)
            }
            Node::Binary(Binary::Le, x, y) => {
                choose_by([ready(x)?, ready(y)?, ready(a)?, ready(b)?], out, |x, y| x <= y)
            }
            _ => return None,
        },
        _ => return None,
    }
    Some(())
}

/// Widening and narrowing in passes of their own would be most of the work of such a node.
fn in_bfloat16<T: Lane>(launch: &Launch<T>, node: Node<usize>, start: usize, out: &mut [bf16]) -> Option<()> {
    let Node::Binary(op, a, b) = node else { return None };
    let [a, b] = [a, b].map(|node| launch.stored::<bf16>(node, start, out.len()).map(Side::Tile));
    let (a, b) = (a?, b?);
    // A bfloat16 is the upper half of a float32.
    let wide = |x: bf16| f32::from_bits(u32::from(x.to_bits()) << 16);
    loops!(op, Binary, each_pair(a, b, out) {
        Add => |a, b| bf16::from_f32(wide(a) + wide(b)),
        Sub => |a, b| bf16::from_f32(wide(a) - wide(b)),
        Mul => |a, b| bf16::from_f32(wide(a) * wide(b)),
    } else return None);
    Some(())
}

/// `if holds(x, y) { a } else { b }`. One loop serves every mix of tiles and uniform values.
#[inline(always)]
fn choose_by<T: Lane>(sides: [Side<T>; 4], out: &mut [T], holds: impl Fn(T, T) -> bool + Copy) {
    const RUN: usize = 16;
    let length = out.len();
    vectorized(
        #[inline(always)]
        move || {
            // A uniform side is one run, which a mask of 0 keeps reading from its start.
            let (mut spread, mut starts) = ([[T::ZERO; RUN]; 4], [(std::ptr::null(), 0); 4]);
            for ((side, spread), start) in sides.iter().zip(&mut spread).zip(&mut starts) {
                *start = match *side {
                    Side::Tile(tile) => (tile[..length].as_ptr(), usize::MAX),
                    Side::Uniform(value) => {
                        *spread = [value; RUN];
                        (spread.as_ptr(), 0)
                    }
                };
            }
            let at = |side: usize, index: usize| starts[side].0.wrapping_add(index & starts[side].1);
            let (runs, rest) = out.as_chunks_mut::<RUN>();
            // SAFETY: a tile is as long as the output, and a uniform side has a whole run.
            unsafe {
                for (number, out) in runs.iter_mut().enumerate() {
                    let run = |side: usize| *at(side, number * RUN).cast::<[T; RUN]>();
                    let (x, y, a, b) = (run(0), run(1), run(2), run(3));
                    for lane in 0..RUN {
                        out[lane] = select_unpredictable(holds(x[lane], y[lane]), a[lane], b[lane]);
                    }
                }
                for (out, i) in rest.iter_mut().zip(runs.len() * RUN..) {
                    *out = if holds(*at(0, i), *at(1, i)) { *at(2, i) } else { *at(3, i) };
                }
            }
        },
    );
}
