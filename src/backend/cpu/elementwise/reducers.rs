//! The reductions, and the vector loops that run one along a row or across many columns.

use super::lane::Lane;
use crate::backend::cpu::simd::vectorized;
use crate::tensor::Element;
use std::hint::select_unpredictable;

/// Independent running values along a row, so that the loop vectorises.
pub const LANES: usize = 32;

/// A reduction's state is a value so far, and for argmax and argmin, the position that it came from.
pub trait Reducer<T>: Sized {
    type Value: Lane;
    type Position: Copy + Default + Send + Sync;
    type Out: Element;
    fn start() -> Self::Value;
    /// Takes in the element at a later position than any before.
    fn step(state: State<T, Self>, element: T, position: usize) -> State<T, Self>;
    /// Takes in another state, whose positions count from `offset`.
    fn merge(a: State<T, Self>, b: State<T, Self>, offset: usize) -> State<T, Self>;
    fn finish(state: State<T, Self>) -> Self::Out;
}

pub type State<T, R> = (<R as Reducer<T>>::Value, <R as Reducer<T>>::Position);

/// A reducer whose value is its result so far.
macro_rules! running {
    ($name:ident, $value:ty, $start:expr, $merge:ident) => {
        pub struct $name;
        impl<T: Lane> Reducer<T> for $name {
            type Value = $value;
            type Position = ();
            type Out = $value;
            #[inline(always)]
            fn start() -> $value {
                $start
            }
            #[inline(always)]
            fn step((value, ()): State<T, Self>, element: T, _: usize) -> State<T, Self> {
                (value.$merge(element.cast()), ())
            }
            #[inline(always)]
            fn merge(a: State<T, Self>, b: State<T, Self>, _: usize) -> State<T, Self> {
                (a.0.$merge(b.0), ())
            }
            #[inline(always)]
            fn finish((value, ()): State<T, Self>) -> $value {
                value
            }
        }
    };
}

running!(Sum, T::Wide, Lane::ZERO, plus);
running!(Product, T::Wide, Element::from_i64(1), times);
running!(Max, T, T::LOWEST, larger);
running!(Min, T, T::HIGHEST, smaller);

pub struct Arg<const LARGEST: bool>;

impl<const LARGEST: bool> Arg<LARGEST> {
    #[inline(always)]
    fn beats<T: Lane>(a: T, b: T) -> bool {
        (if LARGEST { a > b } else { a < b }) | (a.is_nan() & !b.is_nan())
    }
}

impl<T: Lane, const LARGEST: bool> Reducer<T> for Arg<LARGEST> {
    type Value = T;
    type Position = usize;
    type Out = i64;
    #[inline(always)]
    fn start() -> T {
        if LARGEST { T::LOWEST } else { T::HIGHEST }
    }
    #[inline(always)]
    fn step((best, at): (T, usize), element: T, position: usize) -> (T, usize) {
        let wins = Self::beats(element, best);
        (select_unpredictable(wins, element, best), select_unpredictable(wins, position, at))
    }
    #[inline(always)]
    fn merge(a: (T, usize), (value, at): (T, usize), offset: usize) -> (T, usize) {
        let wins = Self::beats(value, a.0) | (!Self::beats(a.0, value) & (at + offset < a.1));
        (select_unpredictable(wins, value, a.0), select_unpredictable(wins, at + offset, a.1))
    }
    #[inline(always)]
    fn finish((_, at): (T, usize)) -> i64 {
        at as i64
    }
}

/// Many states side by side. Values and positions lie apart, so that loops over them vectorise.
pub struct States<'a, T, R: Reducer<T>> {
    pub values: &'a mut [R::Value],
    pub positions: &'a mut [R::Position],
}

impl<T: Lane, R: Reducer<T>> States<'_, T, R> {
    #[inline(always)]
    pub fn first(&mut self, count: usize) -> States<'_, T, R> {
        States { values: &mut self.values[..count], positions: &mut self.positions[..count] }
    }

    #[inline(always)]
    pub fn split_at(&mut self, at: usize) -> [States<'_, T, R>; 2] {
        let (values, positions) = (self.values.split_at_mut(at), self.positions.split_at_mut(at));
        [States { values: values.0, positions: positions.0 }, States { values: values.1, positions: positions.1 }]
    }

    pub fn reset(&mut self) {
        self.values.fill(R::start());
        self.positions.fill(Default::default());
    }

    /// Gives each state its element of a row, which lies at `position`.
    #[inline(always)]
    pub fn step(&mut self, row: &[T], position: usize) {
        let states = self.values.iter_mut().zip(self.positions.iter_mut());
        vectorized(
            #[inline(always)]
            move || {
                for ((value, at), &element) in states.zip(row) {
                    (*value, *at) = R::step((*value, *at), element, position);
                }
            },
        );
    }

    /// Gives the first [`LANES`] states a long run of elements in turn, keeping them in registers meanwhile.
    pub fn step_lanes(&mut self, elements: &[T], first: usize) {
        let (groups, rest) = elements.as_chunks::<LANES>();
        let values = self.values.first_chunk_mut::<LANES>().expect("there is a state for each lane");
        let positions = self.positions.first_chunk_mut::<LANES>().expect("there is a state for each lane");
        vectorized(
            #[inline(always)]
            move || {
                let (mut own, mut at) = (*values, *positions);
                for (number, group) in groups.iter().enumerate() {
                    for lane in 0..LANES {
                        (own[lane], at[lane]) = R::step((own[lane], at[lane]), group[lane], first + number * LANES);
                    }
                }
                (*values, *positions) = (own, at);
            },
        );
        if !rest.is_empty() {
            self.step(rest, first + groups.len() * LANES);
        }
    }

    /// Merges each of `other` into the state at its index.
    #[inline(always)]
    pub fn merge(&mut self, other: &Self, offset: usize) {
        let others = other.values.iter().zip(other.positions.iter());
        for ((value, at), (&other, &other_at)) in self.values.iter_mut().zip(self.positions.iter_mut()).zip(others) {
            (*value, *at) = R::merge((*value, *at), (other, other_at), offset);
        }
    }

    pub fn results(&self) -> impl Iterator<Item = R::Out> {
        self.values.iter().zip(self.positions.iter()).map(|(&value, &at)| R::finish((value, at)))
    }
}
