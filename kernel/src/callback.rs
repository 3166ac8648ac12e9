//! A function and the state that it works on, without a type parameter.
#![allow(unsafe_code)]

use core::{mem, ptr};

use crate::Context;

/// The handler of a work item or a timer.
#[derive(Clone, Copy)]
pub(crate) struct Callback {
    /// The application's own function, which is what a debugger names.
    pub(crate) function: *const (),
    state: *const (),
    takes: Takes,
}

/// The parameters of the function. Each constructor pairs this with what it stores.
#[derive(Clone, Copy)]
enum Takes {
    Context,
    StateAndContext,
    Nothing,
    State,
}

// SAFETY: it holds a function and a `&'static T` where `T: Sync`, and never changes.
unsafe impl Sync for Callback {}

impl Callback {
    const fn new(function: *const (), state: *const (), takes: Takes) -> Self {
        Self {
            function,
            state,
            takes,
        }
    }

    pub(crate) const fn in_thread(function: fn(&Context)) -> Self {
        Self::new(function as _, ptr::null(), Takes::Context)
    }

    pub(crate) const fn in_thread_with<T: Sync>(
        state: &'static T,
        function: fn(&'static T, &Context),
    ) -> Self {
        Self::new(
            function as _,
            ptr::from_ref(state).cast(),
            Takes::StateAndContext,
        )
    }

    pub(crate) const fn anywhere(function: fn()) -> Self {
        Self::new(function as _, ptr::null(), Takes::Nothing)
    }

    pub(crate) const fn anywhere_with<T: Sync>(
        state: &'static T,
        function: fn(&'static T),
    ) -> Self {
        Self::new(function as _, ptr::from_ref(state).cast(), Takes::State)
    }

    /// Calls it. Without a context, one that needs a thread does nothing.
    #[inline(always)]
    pub(crate) fn call(&self, cx: Option<&Context>) {
        type Pointer = *const ();
        let (function, state) = (self.function, self.state);
        // SAFETY: each arm has the type that the function had, but for a thin pointer in place of
        // `&'static T`. The language guarantees that the two are passed alike.
        unsafe {
            if let (Takes::Context, Some(cx)) = (self.takes, cx) {
                return mem::transmute::<Pointer, fn(&Context)>(function)(cx);
            }
            core::hint::cold_path();
            match (self.takes, cx) {
                (Takes::StateAndContext, Some(cx)) => {
                    mem::transmute::<Pointer, fn(Pointer, &Context)>(function)(state, cx)
                }
                (Takes::Nothing, _) => mem::transmute::<Pointer, fn()>(function)(),
                (Takes::State, _) => mem::transmute::<Pointer, fn(Pointer)>(function)(state),
                (Takes::Context | Takes::StateAndContext, _) => {}
            }
        }
    }
}
