//! Gradient hooks that call the host's functions.

use super::argument::{Callback, parse};
use super::prelude::*;
use crate::autograd::hooks::{self, Accumulation, Hook, Hooks};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

thread_local! {
    /// Where each of the users' hooks is, by its key, so that it can be removed after its tensor has gone.
    static REGISTERED: RefCell<HashMap<u64, Weak<Hooks>>> = Default::default();
}

/// Gives a key for [`remove_hook`].
fn register_hook(x: &Tensor, hook: &Callback) -> Result<f64> {
    let (hook, key) = (hook.clone(), hooks::next_key());
    let call = move |gradient: &Tensor| {
        // The hook may write to what it gets, and one buffer can be the gradient of several tensors.
        let own = clone(gradient)?;
        let returned = hook(vec![own.clone()])?;
        Ok(Some(parse::<Option<&Tensor>>(Some(&returned), "what a hook returns")?.cloned().unwrap_or(own)))
    };
    let hooks = x.hooks()?;
    hooks.set(key, Some(Hook::Gradient(Rc::new(call))));
    REGISTERED.with_borrow_mut(|registered| {
        if registered.len() == registered.capacity() {
            registered.retain(|_, hooks| hooks.strong_count() > 0);
        }
        registered.insert(key, Rc::downgrade(hooks));
    });
    Ok(key as f64)
}

fn remove_hook(key: usize) -> Result<()> {
    let hooks = REGISTERED.with_borrow_mut(|registered| registered.remove(&(key as u64))?.upgrade());
    hooks.inspect(|hooks| hooks.set(key as u64, None));
    Ok(())
}

/// Has `backward` show `observer` the gradient, in place of an earlier observer with the same key.
fn observe_grad(x: &Tensor, key: usize, observer: &Callback) -> Result<()> {
    // Counting down keeps these keys apart from all others.
    let (key, observer) = (u64::MAX - key as u64, observer.clone());
    // A leaf outlives the forward pass that was observed, so its observer sees one gradient only.
    let once = if x.is_leaf() { Rc::downgrade(x.hooks()?) } else { Weak::new() };
    let observe = move |_: &mut Accumulation, gradient: Option<&Tensor>| {
        let Some(gradient) = gradient else { return Ok(false) };
        once.upgrade().inspect(|hooks| hooks.set(key, None));
        observer(vec![gradient.detach()]).map(|_| false)
    };
    x.hooks().map(|hooks| hooks.set(key, Some(Hook::Accumulation(Rc::new(observe)))))
}

pub const OPS: &[Op] = ops![register_hook(input, hook), remove_hook(key), observe_grad(input, key, observer)];
