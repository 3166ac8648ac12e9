//! What a system call needs of an object that it is given: the words of `#[gate(...)]`.

use emb_trace_format::Rights;

use super::gate::Answer;
use super::kinds::{Kind, Kinds};

#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(super) right: Rights,
    pub(super) kinds: Kinds,
    pub(super) callers: Callers,
    /// A call that cannot return an error goes to the restarted object. To fault it instead would
    /// let one partition's crash bring down another.
    pub(super) refuses_stale: bool,
}

/// Who may make the call on an object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callers {
    Any,
    /// The partition that the object belongs to, or for the kernel's objects, privileged code.
    Owner,
    OwnerOrPrivileged,
    Privileged,
}

pub(crate) const NOTHING: Need = Need::right(Rights::NONE);
pub(crate) const INSPECT: Need = Need::right(Rights::INSPECT);
pub(crate) const SEND: Need = Need::right(Rights::SEND);
pub(crate) const RECEIVE: Need = Need::right(Rights::RECEIVE);
pub(crate) const NOTIFY: Need = Need::right(Rights::NOTIFY);
pub(crate) const BIND: Need = Need::right(Rights::BIND);
pub(crate) const CONTROL: Need = Need::right(Rights::CONTROL);
pub(crate) const SUBMIT: Need = Need::right(Rights::SUBMIT);
pub(crate) const LOCK: Need = Need::right(Rights::LOCK);
pub(crate) const DESTROY: Need = Need::right(Rights::DESTROY);
/// Reading a thread's account, which outlives its partition's stops and restarts.
pub(crate) const ACCOUNT: Need = Need {
    refuses_stale: false,
    ..INSPECT
};
/// Giving back a lock or memory, which works whatever rights were dropped meanwhile.
pub(crate) const HELD: Need = NOTHING;
/// Choosing the code that a thread runs.
pub(crate) const OWN: Need = CONTROL.from(Callers::Owner);
/// Setting one of the kernel's bits.
pub(crate) const WAKE: Need = NOTHING.from(Callers::OwnerOrPrivileged);
pub(crate) const PRIVILEGED: Need = NOTHING.from(Callers::Privileged);

pub(crate) const THREAD: Kind = Kind::Thread;
pub(crate) const TIMER: Kind = Kind::Timer;
pub(crate) const MUTEX: Kind = Kind::Mutex;
pub(crate) const QUEUE: Kind = Kind::MessageQueue;
pub(crate) const PIPE: Kind = Kind::Pipe;
pub(crate) const POOL: Kind = Kind::Pool;
pub(crate) const ARENA: Kind = Kind::Arena;

impl Need {
    const fn right(right: Rights) -> Self {
        Self {
            right,
            kinds: Kinds::ALL,
            callers: Callers::Any,
            refuses_stale: true,
        }
    }

    const fn from(self, callers: Callers) -> Self {
        Self { callers, ..self }
    }

    /// Only of this kind, where the parameter's type allows several.
    pub(crate) const fn on(self, kind: Kind) -> Self {
        self.among(Kinds::of(&[kind]))
    }

    pub(super) const fn among(self, kinds: Kinds) -> Self {
        Self {
            kinds: self.kinds.and(kinds),
            ..self
        }
    }

    pub(crate) const fn answering<A: Answer>(self) -> Self {
        Self {
            refuses_stale: self.refuses_stale && A::HAS_ERRORS,
            ..self
        }
    }
}
