//! The Ctc kernels. A task takes one sequence through time, with a lane for each state, in logarithms.

use super::math::{exp_flushed, log};
use super::memory::{Pointer, elements};
use super::rows::{Scratch, row};
use super::simd::vectorized;
use super::threads;
use crate::backend::{Input, Output};
use crate::error::Result;

const NEVER: f32 = f32::NEG_INFINITY;
/// States are taken in whole vectors of this many.
const LANES: usize = 16;

/// `log(exp(a) + exp(b) + exp(c))`.
#[inline(always)]
fn log_sum(a: f32, b: f32, c: f32) -> f32 {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    let shift = larger(larger(a, b), larger(c, f32::MIN));
    shift + log(exp_flushed(a - shift) + exp_flushed(b - shift) + exp_flushed(c - shift))
}

/// The log-probability of each state, summed over the paths that lead to it.
struct Paths<'a> {
    /// Two states that are never reached, and then the real ones.
    reached: &'a mut [f32],
    next: &'a mut [f32],
    /// 0 where a path may skip the state before, and else [`NEVER`].
    skips: &'a mut [f32],
}

impl<'a> Paths<'a> {
    fn room(states: usize) -> usize {
        3 * (states.next_multiple_of(LANES) + 2)
    }

    /// Before the first step, every path is at the first state.
    #[inline(always)]
    fn new(room: &'a mut [f32], states: usize, class_of: impl Fn(usize) -> i64) -> Paths<'a> {
        let width = states.next_multiple_of(LANES);
        room.fill(NEVER);
        let (reached, rest) = room.split_at_mut(width + 2);
        let (next, skips) = rest[..2 * width].split_at_mut(width);
        reached[2] = 0.0;
        (2..states).filter(|&state| class_of(state) != class_of(state - 2)).for_each(|state| skips[state] = 0.0);
        Paths { reached, next, skips }
    }

    /// Takes one step, and gives each state's log-probability on arrival. `leave` must follow.
    #[inline(always)]
    fn arrive(&mut self) -> &[f32] {
        let width = self.next.len();
        let (stay, advance, skip) = (&self.reached[2..][..width], &self.reached[1..][..width], &self.reached[..width]);
        for (state, (next, allowed)) in self.next.iter_mut().zip(&self.skips[..width]).enumerate() {
            *next = log_sum(stay[state], advance[state], skip[state] + allowed);
        }
        self.next
    }

    /// Adds each state's score at this step.
    #[inline(always)]
    fn leave<'b>(&mut self, classes: impl Iterator<Item = &'b i64>, scores: &[f32]) {
        for ((reached, arrived), &class) in self.reached[2..].iter_mut().zip(&*self.next).zip(classes) {
            *reached = arrived + scores[class as usize];
        }
    }
}

struct Sequence<'a> {
    number: usize,
    scores: &'a [f32],
    /// The scores' shape.
    shape: [usize; 3],
    classes: &'a [i64],
    steps: usize,
}

impl Sequence<'_> {
    /// The number of the row of scores at a step.
    #[inline(always)]
    fn row_at(&self, step: usize) -> usize {
        step * self.shape[1] + self.number
    }

    #[inline(always)]
    fn scores_at(&self, step: usize) -> &[f32] {
        row(self.scores, self.row_at(step), self.shape[2])
    }

    /// From the last step's paths. One ends on the last blank, or on the label before it.
    #[inline(always)]
    fn loss(&self, paths: &[f32]) -> f32 {
        let last = self.classes.len() - 1;
        match (self.steps, last) {
            (0, 0) => 0.0,
            (0, _) => f32::INFINITY,
            (_, 0) => -paths[0],
            _ => -log_sum(paths[last], paths[last - 1], NEVER),
        }
    }
}

/// Calls `task`, vectorised and on any thread, with each sequence and room for its [`Paths`].
#[inline(always)]
fn for_sequences(inputs: &[Input], task: impl Fn(Sequence, &mut [f32]) + Sync) -> Result<()> {
    let (scores, states) = (inputs[0].array(), inputs[1].array().shape()[1]);
    let shape @ [_, count, _] = scores.shape().try_into().expect("scores have three dims");
    let mut scratch = Scratch::<f32>::new(count * Paths::room(states), scores.device())?;
    let (scores, rooms) = (elements(scores), Pointer(scratch.as_mut_ptr()));
    let [classes, steps, labels] = [1, 2, 3].map(|index| elements::<i64>(inputs[index].array()));
    threads::for_each(count, &|number| {
        let classes = &row(classes, number, states)[..2 * labels[number] as usize + 1];
        let sequence = Sequence { number, scores, shape, classes, steps: steps[number] as usize };
        // SAFETY: each sequence has its own room.
        let room = unsafe { rooms.slice_mut(number * Paths::room(states), Paths::room(states)) };
        vectorized(
            #[inline(always)]
            || task(sequence, room),
        );
    });
    Ok(())
}

pub fn forward(inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [losses, all_paths] = [0, 1].map(|index| Pointer::<f32>::of(outputs[index].expect("both are wanted")));
    let states = inputs[1].array().shape()[1];
    for_sequences(
        inputs,
        #[inline(always)]
        |sequence, room| {
            let Sequence { number, classes, steps, shape: [time, ..], .. } = sequence;
            // SAFETY: each sequence has its own loss and paths.
            let (loss, kept) =
                unsafe { (losses.slice_mut(number, 1), all_paths.slice_mut(number * time * states, time * states)) };
            let mut paths = Paths::new(room, classes.len(), |state| classes[state]);
            kept.fill(NEVER);
            for step in 0..steps {
                paths.arrive();
                paths.leave(classes.iter(), sequence.scores_at(step));
                kept[step * states..][..classes.len()].copy_from_slice(&paths.reached[2..][..classes.len()]);
            }
            loss[0] = sequence.loss(&paths.reached[2..]);
        },
    )
}

/// Walks the same paths from their end. Both ways together give the share of the paths that pass through each state.
pub fn backward(inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let dscores = Pointer::<f32>::of(outputs[0].expect("the gradient is wanted"));
    let [all_paths, dlosses] = [4, 5].map(|index| elements::<f32>(inputs[index].array()));
    let states = inputs[1].array().shape()[1];
    for_sequences(
        inputs,
        #[inline(always)]
        |sequence, room| {
            let Sequence { number, classes, steps, shape: [time, _, width], .. } = sequence;
            let (kept, dloss) = (row(all_paths, number, time * states), dlosses[number]);
            let loss = sequence.loss(row(kept, steps.saturating_sub(1), states));
            let mut paths = Paths::new(room, classes.len(), |state| classes[classes.len() - 1 - state]);
            let mut shares = vec![0.0; classes.len()];
            for step in (0..time).rev() {
                // SAFETY: each sequence has its own row at each step.
                let dscores = unsafe { dscores.slice_mut(sequence.row_at(step) * width, width) };
                if step >= steps || loss == f32::INFINITY {
                    dscores.fill(if step >= steps || dloss == 0.0 { 0.0 } else { f32::NAN });
                    continue;
                }
                let (scores, from_start) = (sequence.scores_at(step), row(kept, step, states));
                let to_end = &paths.arrive()[..classes.len()];
                for ((share, from_start), to_end) in shares.iter_mut().zip(from_start).zip(to_end.iter().rev()) {
                    *share = dloss * exp_flushed(from_start + to_end + loss);
                }
                paths.leave(classes.iter().rev(), scores);
                for (dscore, &score) in dscores.iter_mut().zip(scores) {
                    *dscore = dloss * exp_flushed(score);
                }
                for (&class, share) in classes.iter().zip(&shares) {
                    dscores[class as usize] -= share;
                }
            }
        },
    )
}
