//! The reductions, and the vector loops that run one along a row or across many columns.

use super::lane::Lane;
use crate::backend::cpu::simd::vectorized;
use crate::tensor::Element;
use std::hint::select_unpredictable;

/// Independent running values, so that a loop vectorises.
pub const LANES: usize = 16;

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

    /// One element that stands for two, where there is one. Steps wait for each other, and these do not.
    #[inline(always)]
    fn pair(_: T, _: T) -> Option<T> {
        None
    }
}

pub type State<T, R> = (<R as Reducer<T>>::Value, <R as Reducer<T>>::Position);

/// A reducer whose value is its result so far.
macro_rules! running {
    ($name:ident, $value:ty, $start:expr, $merge:ident, pairs: $pairs:expr) => {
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
            #[inline(always)]
            fn pair(a: T, b: T) -> Option<T> {
                if $pairs { Some(a.$merge(b)) } else { None }
            }
        }
    };
}

// Floats are added four at a time before they are widened, which rounds twice however long the sum is.
running!(Sum, T::Wide, Lane::ZERO, plus, pairs: T::DTYPE.is_float());
running!(Product, T::Wide, Element::from_i64(1), times, pairs: false);
running!(Max, T, T::LOWEST, larger, pairs: true);
running!(Min, T, T::HIGHEST, smaller, pairs: true);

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

/// The states of [`LANES`] neighbouring columns, in registers.
struct Lanes<T, R: Reducer<T>>([R::Value; LANES], [R::Position; LANES]);

impl<T: Lane, R: Reducer<T>> Lanes<T, R> {
    /// Takes in `count` rows, `step` elements apart. Row `i` is at position `first + i * spacing`.
    #[inline(always)]
    fn take(&mut self, elements: &[T], [count, step]: [usize; 2], [first, spacing]: [usize; 2]) {
        assert!(count == 0 || (count - 1) * step + LANES <= elements.len());
        // SAFETY: the last row was just checked.
        let row = |i: usize| unsafe { elements.as_ptr().add(i * step).cast::<[T; LANES]>().read() };
        // Integers may be taken in any order, and the compiler would vectorise across the rows, with gathers.
        let opaque = |i: usize| if T::DTYPE.is_float() { i } else { std::hint::black_box(i) };
        let in_fours = if R::pair(T::ZERO, T::ZERO).is_some() { count / 4 } else { 0 };
        for i in (0..in_fours).map(|four| opaque(4 * four)) {
            let (a, b, c, d) = (row(i), row(i + 1), row(i + 2), row(i + 3));
            let pair = |a, b| R::pair(a, b).unwrap_or(a);
            for lane in 0..LANES {
                let four = pair(pair(a[lane], b[lane]), pair(c[lane], d[lane]));
                (self.0[lane], self.1[lane]) = R::step((self.0[lane], self.1[lane]), four, 0);
            }
        }
        for i in (4 * in_fours..count).map(opaque) {
            for (lane, element) in row(i).into_iter().enumerate() {
                (self.0[lane], self.1[lane]) = R::step((self.0[lane], self.1[lane]), element, first + i * spacing);
            }
        }
    }

    #[inline(always)]
    fn fold<const HALF: usize>(&mut self) {
        for lane in 0..HALF {
            let later = (self.0[lane + HALF], self.1[lane + HALF]);
            (self.0[lane], self.1[lane]) = R::merge((self.0[lane], self.1[lane]), later, HALF);
        }
    }
}

/// Reduces adjacent elements, the first of which is at position 0. Call it from vectorised code.
#[inline(always)]
pub fn along<T: Lane, R: Reducer<T>>(elements: &[T]) -> State<T, R> {
    let (count, mut lanes) = (elements.len() / LANES, Lanes::<T, R>([R::start(); LANES], [Default::default(); LANES]));
    lanes.take(elements, [count, LANES], [0, LANES]);
    // Seeing the tree below, the compiler would cut the loop above into narrow vectors to match it.
    let mut lanes = std::hint::black_box(lanes);
    lanes.fold::<8>();
    lanes.fold::<4>();
    lanes.fold::<2>();
    lanes.fold::<1>();
    let rest = elements[count * LANES..].iter().zip(count * LANES..);
    rest.fold((lanes.0[0], lanes.1[0]), |state, (&element, at)| R::step(state, element, at))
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

    /// Gives each state its element of each row. Row `i` is at position `first + i * spacing`, and the last may be short.
    pub fn step(&mut self, elements: &[T], [first, spacing]: [usize; 2]) {
        let (values, positions) = (&mut *self.values, &mut *self.positions);
        let (width, count) = (values.len(), elements.len() / values.len());
        vectorized(
            #[inline(always)]
            move || {
                // With several rows, a strip of states stays in registers for them all.
                let strips = if count > 1 { width / LANES } else { 0 };
                let in_strips = values.as_chunks_mut().0.iter_mut().zip(positions.as_chunks_mut().0).take(strips);
                for (strip, (values, positions)) in in_strips.enumerate() {
                    let mut lanes = Lanes::<T, R>(*values, *positions);
                    lanes.take(&elements[strip * LANES..], [count, width], [first, spacing]);
                    (*values, *positions) = (lanes.0, lanes.1);
                }
                for (i, row) in elements.chunks(width).enumerate() {
                    let from = if i < count { strips * LANES } else { 0 };
                    for ((value, at), &element) in
                        values[from..].iter_mut().zip(&mut positions[from..]).zip(&row[from..])
                    {
                        (*value, *at) = R::step((*value, *at), element, first + i * spacing);
                    }
                }
            },
        );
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
