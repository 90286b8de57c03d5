//! Gradient hooks: functions that backward calls with a tensor's gradient, once all of it has arrived.

use super::{GradSlot, Tensor};
use crate::error::Result;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

#[derive(Clone)]
pub enum Hook {
    /// Runs in every backward pass, and may give another gradient to go on with.
    Gradient(Rc<GradientHook>),
    /// Runs after those, in a pass that adds to `grad`. If it answers true, writing `grad` is left to it.
    /// On a leaf it runs as early as it can, and with `None` if the pass reaches the leaf but no gradient does.
    Accumulation(Rc<AccumulationHook>),
}

type GradientHook = dyn Fn(&Tensor) -> Result<Option<Tensor>>;
type AccumulationHook = dyn Fn(&mut Accumulation, Option<&Tensor>) -> Result<bool>;

/// One tensor's hooks, which run in the order of their keys.
#[derive(Default)]
pub struct Hooks {
    by_key: RefCell<BTreeMap<u64, Hook>>,
    fingerprint: Cell<u64>,
}

thread_local! {
    static KEYS_TAKEN: Cell<u64> = const { Cell::new(0) };
    static HAS_ACCUMULATION_HOOKS: Cell<bool> = const { Cell::new(false) };
}

/// A key that no hook has yet.
pub fn next_key() -> u64 {
    KEYS_TAKEN.replace(KEYS_TAKEN.get() + 1)
}

/// Until this thread has had one, backward is spared the search for leaves.
pub(super) fn has_accumulation_hooks() -> bool {
    HAS_ACCUMULATION_HOOKS.get()
}

impl Hooks {
    /// Adds, replaces or removes the hook with this key.
    pub fn set(&self, key: u64, hook: Option<Hook>) {
        HAS_ACCUMULATION_HOOKS.set(has_accumulation_hooks() || matches!(hook, Some(Hook::Accumulation(_))));
        let mut by_key = self.by_key.borrow_mut();
        let _old = if let Some(hook) = hook { by_key.insert(key, hook) } else { by_key.remove(&key) };
        let hash = |key| BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        self.fingerprint.set(by_key.keys().map(hash).fold(0, u64::wrapping_add));
    }

    /// Equal for equal sets of keys, and 0 for none.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint.get()
    }

    /// A copy, since a hook may add or remove others while it runs.
    fn list(&self) -> Vec<Hook> {
        self.by_key.borrow().values().cloned().collect()
    }

    pub(super) fn transform(&self, gradient: &mut Tensor) -> Result<()> {
        for hook in self.list() {
            let Hook::Gradient(hook) = hook else { continue };
            let Some(new) = hook(gradient)? else { continue };
            let describe = |x: &Tensor| format!("{} {:?} on {}", x.dtype(), x.shape(), x.device());
            let (needed, given) = (describe(gradient), describe(&new));
            ensure!(needed == given, "a hook must return a tensor like its gradient, {needed}, got {given}");
            *gradient = new;
        }
        Ok(())
    }

    /// Whether a hook has taken the gradient over.
    pub(super) fn offer(&self, pass: &mut Accumulation, gradient: Option<&Tensor>) -> Result<bool> {
        self.list().into_iter().try_fold(false, |is_taken, hook| match hook {
            Hook::Accumulation(hook) => Ok(hook(pass, gradient)? || is_taken),
            Hook::Gradient(_) => Ok(is_taken),
        })
    }
}

/// One `backward` call, as its accumulation hooks see it.
#[derive(Default)]
pub struct Accumulation {
    /// The leaves that it reaches.
    pub leaves: Vec<Rc<GradSlot>>,
    states: Vec<Box<dyn PassState>>,
}

/// What several hooks share for the length of a pass. If the pass throws, it is dropped unfinished.
pub trait PassState: Any {
    fn finish(self: Box<Self>) -> Result<()>;
}

impl Accumulation {
    /// The pass's one `T`, which the first hook to ask makes with `begin`.
    pub fn state<T: PassState>(&mut self, begin: impl FnOnce(&Self) -> Result<T>) -> Result<&mut T> {
        if !self.states.iter().any(|state| (&**state as &dyn Any).is::<T>()) {
            self.states.push(Box::new(begin(self)?));
        }
        Ok(self
            .states
            .iter_mut()
            .find_map(|state| (&mut **state as &mut dyn Any).downcast_mut())
            .expect("it was added"))
    }

    pub(super) fn finish(self) -> Result<()> {
        self.states.into_iter().try_for_each(PassState::finish)
    }
}
