//! What ops tell a recording besides their kernels: numbers that change between replays, how to word a failure,
//! and what cannot be replayed. `compile` reads it. Outside a recording, none of it has any effect.

use super::watch;
use crate::error::{Error, Result};
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

/// Turns some of the numbers that the host supplies for a replay into live operands.
pub struct Derivation {
    pub takes: usize,
    pub derive: Box<Derive>,
}

pub type Derive = dyn Fn(&[f64], &mut Vec<f64>);
/// The error for an index that is out of range for a size.
pub type IndexError = Rc<dyn Fn(i64, usize) -> Error>;

/// What applies to the kernels that are being dispatched just now.
#[derive(Clone, Default)]
pub struct Annotations {
    /// The inputs that are live operands, and the number of the first.
    pub live: Option<(Range<usize>, usize)>,
    pub index_error: Option<IndexError>,
}

#[derive(Default)]
struct State {
    annotations: Annotations,
    derivations: Vec<Derivation>,
    live_count: usize,
}

thread_local! {
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

#[inline]
fn with<R>(work: impl FnOnce(&mut State) -> R) -> Option<R> {
    if watch::is_on() { STATE.with_borrow_mut(|state| state.as_mut().map(work)) } else { None }
}

pub fn begin() {
    STATE.set(Some(State::default()));
}

pub fn end() -> Vec<Derivation> {
    STATE.take().unwrap_or_default().derivations
}

pub fn annotations() -> Annotations {
    STATE.with_borrow(|state| state.as_ref().map(|state| state.annotations.clone()).unwrap_or_default())
}

#[inline]
pub fn is_on() -> bool {
    with(|_| ()).is_some()
}

/// Throws in a recording. `what` cannot be replayed.
pub fn refuse(what: &str, remedy: &str) -> Result<()> {
    if is_on() { Err(refusal(what, remedy)) } else { Ok(()) }
}

/// lib/compile knows a refusal by these words, and adds the user's line.
pub fn refusal(what: &str, remedy: &str) -> Error {
    invalid!("cannot {what} inside compile(). {remedy}")
}

/// The number of the first live operand that `derive` makes. The host supplies `takes` numbers for it in each replay.
pub fn live_numbers<const N: usize>(takes: usize, derive: impl Fn(&[f64]) -> [f64; N] + 'static) -> Option<usize> {
    with(|state| {
        let derive = Box::new(move |given: &[f64], into: &mut Vec<f64>| into.extend(derive(given)));
        state.derivations.push(Derivation { takes, derive });
        state.live_count += N;
        state.live_count - N
    })
}

/// Runs `launch`, a Map whose `inputs` are the live operands from `first` on.
pub fn with_live(first: Option<usize>, inputs: Range<usize>, launch: impl FnOnce() -> Result<()>) -> Result<()> {
    annotated(|annotations| annotations.live = first.map(|first| (inputs, first)), launch)
}

/// Runs `work`. An index out of range in it is reported as `error`, now and in a replay.
pub fn with_index_error<R>(
    error: impl Fn(i64, usize) -> Error + Clone + 'static,
    work: impl FnOnce() -> Result<R>,
) -> Result<R> {
    annotated(|annotations| annotations.index_error = Some(Rc::new(error.clone())), work)
        .map_err(|found| if let Error::OutOfRange { index, size } = found { error(index, size) } else { found })
}

fn annotated<R>(edit: impl FnOnce(&mut Annotations), work: impl FnOnce() -> R) -> R {
    let outer = with(|state| (state.annotations.clone(), edit(&mut state.annotations)).0);
    let result = work();
    outer.and_then(|outer| with(|state| state.annotations = outer));
    result
}
