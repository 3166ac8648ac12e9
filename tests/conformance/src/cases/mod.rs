//! The cases, by subject.

use emb::Context;

/// One test.
pub struct Case {
    /// The name of its module.
    pub subject: &'static str,
    /// The name of its function.
    pub name: &'static str,
    pub(crate) body: fn(&Context),
}

macro_rules! cases {
    ($($(#[$condition:meta])* $name:ident,)+) => {
        pub(super) const CASES: &[(&str, fn(&Context))] = &[$($(#[$condition])* (stringify!($name), $name),)+];
    };
}

mod binding;
mod delayed;
pub mod destroy;
pub mod ipc;
pub mod memory;
mod misuse;
pub mod mutex;
mod notify;
pub mod scheduling;
pub mod sync;
#[cfg(emb_budgets)]
mod temporal;
#[cfg(not(emb_budgets))]
mod temporal {
    use super::Context;
    pub(super) const CASES: &[(&str, fn(&Context))] = &[];
}
mod threads;
pub mod time;
mod work;

/// Every case of this build.
pub fn cases() -> impl Iterator<Item = Case> {
    macro_rules! subjects {
        ($($subject:ident),+) => { const { &[$((stringify!($subject), $subject::CASES)),+] } };
    }
    let subjects = subjects!(
        notify, binding, work, delayed, misuse, scheduling, threads, time, mutex, sync, ipc,
        memory, destroy, temporal
    );
    subjects.iter().flat_map(|&(subject, cases)| {
        cases.iter().map(move |&(name, body)| Case {
            subject,
            name,
            body,
        })
    })
}
