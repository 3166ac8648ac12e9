//! A function and the state that it works on, without a type parameter.
#![allow(unsafe_code)]

use core::{mem, ptr};

use crate::Context;

/// The handler of a work item or a timer.
pub(crate) struct Callback {
    /// The application's own function, which is what a debugger names.
    pub(crate) function: *const (),
    state: *const (),
    /// Gives the two pointers their types back. Each constructor pairs it with what it stores.
    invoke: fn(&Callback, Option<&Context>),
}

// SAFETY: it holds a function and a `&'static T` where `T: Sync`, and never changes.
unsafe impl Sync for Callback {}

impl Callback {
    pub(crate) const fn in_thread(function: fn(&Context)) -> Self {
        let invoke = |this: &Self, cx: Option<&Context>| {
            // SAFETY: this is the type that `function` had.
            let function = unsafe { mem::transmute::<*const (), fn(&Context)>(this.function) };
            if let Some(cx) = cx {
                function(cx);
            }
        };
        Self {
            function: function as *const (),
            state: ptr::null(),
            invoke,
        }
    }

    pub(crate) const fn in_thread_with<T: Sync>(
        state: &'static T,
        function: fn(&'static T, &Context),
    ) -> Self {
        let invoke = |this: &Self, cx: Option<&Context>| {
            // SAFETY: this is the type that `function` had.
            let function =
                unsafe { mem::transmute::<*const (), fn(&'static T, &Context)>(this.function) };
            if let Some(cx) = cx {
                // SAFETY: `state` was a `&'static T`.
                function(unsafe { &*this.state.cast() }, cx);
            }
        };
        Self {
            function: function as *const (),
            state: ptr::from_ref(state).cast(),
            invoke,
        }
    }

    pub(crate) const fn anywhere(function: fn()) -> Self {
        // SAFETY: this is the type that `function` had.
        let invoke = |this: &Self, _: Option<&Context>| unsafe {
            mem::transmute::<*const (), fn()>(this.function)()
        };
        Self {
            function: function as *const (),
            state: ptr::null(),
            invoke,
        }
    }

    pub(crate) const fn anywhere_with<T: Sync>(
        state: &'static T,
        function: fn(&'static T),
    ) -> Self {
        // SAFETY: these are the types that `function` and `state` had.
        let invoke = |this: &Self, _: Option<&Context>| unsafe {
            mem::transmute::<*const (), fn(&'static T)>(this.function)(&*this.state.cast())
        };
        Self {
            function: function as *const (),
            state: ptr::from_ref(state).cast(),
            invoke,
        }
    }

    /// Calls it. Without a context, one that needs a thread does nothing.
    #[inline(always)]
    pub(crate) fn call(&self, cx: Option<&Context>) {
        (self.invoke)(self, cx);
    }
}
