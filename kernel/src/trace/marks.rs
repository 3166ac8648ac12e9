//! The application's own events: spans and values.

use critical_section::CriticalSection;
use emb_kernel_macros::gate;
use emb_trace_format::{Classes, Event, Label, LabelId};

use super::{COMPILED, Site, ids, record};
use crate::lock::masked;
use crate::port;

/// A stretch of the application's code, which ends when this is dropped. See [`span!`](crate::span!).
#[must_use = "the span ends when this is dropped"]
pub struct Span(&'static Label);

impl Span {
    #[doc(hidden)]
    #[inline(always)]
    pub fn begin(label: &'static Label) -> Self {
        if COMPILED.contains(Classes::USER) {
            begin_span(label);
        }
        Self(label)
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if COMPILED.contains(Classes::USER) {
            end_span(self.0);
        }
    }
}

#[doc(hidden)]
#[inline(always)]
pub fn value(label: &'static Label, value: i32) {
    if COMPILED.contains(Classes::USER) {
        mark_value(label, value);
    }
}

#[gate]
#[inline(always)]
fn begin_span(label: &'static Label) {
    mark(label, |label| Event::SpanBegin { label });
}

#[gate]
#[inline(always)]
fn end_span(label: &'static Label) {
    mark(label, |label| Event::SpanEnd { label });
}

#[gate]
#[inline(always)]
fn mark_value(label: &'static Label, value: i32) {
    mark(label, |label| Event::Value { label, value });
}

#[inline(always)]
fn mark(label: &'static Label, event: impl FnOnce(LabelId) -> Event) {
    masked(|lock| {
        record(lock, || {
            event(LabelId(port::label_id(label, ids::bases(lock).site)))
        });
    });
}

/// Runs `section` in the firmware's critical section, as `critical_section::with` does, and records
/// it with the caller's line. `embtrace why` then names it where it delayed a handler.
///
/// Blocking in it is a fault. On the sim port it needs the `std` feature of critical-section.
#[inline(always)]
#[track_caller]
pub fn critical<R>(section: impl FnOnce(CriticalSection<'_>) -> R) -> R {
    // A partition's section is a mutex, and is traced as one.
    #[cfg(emb_isolated)]
    if port::is_unprivileged() {
        return critical_section::with(section);
    }
    let site = Site::caller();
    let traced = |token: CriticalSection<'_>| {
        masked(|lock| {
            record(lock, || Event::CriticalBegin {
                site: site.id(lock),
            })
        });
        let result = section(token);
        masked(|lock| record(lock, || Event::CriticalEnd {}));
        result
    };
    #[cfg(target_os = "none")]
    return critical_section::with(traced);
    // A host's critical section does not hold off simulated interrupts.
    #[cfg(not(target_os = "none"))]
    masked(|_| critical_section::with(traced))
}

/// Marks the rest of the scope in the trace, under a name. Any context may do so.
///
/// ```
/// # let _sim = emb::sim::Sim::new();
/// let _span = emb::span!("filter");
/// ```
#[macro_export]
macro_rules! span {
    ($name:literal) => {
        $crate::trace::Span::begin($crate::__label!($name))
    };
}

/// Puts a named `i32` in the trace. Any context may do so.
///
/// ```
/// # let _sim = emb::sim::Sim::new();
/// emb::value!("battery_mv", 3_300);
/// ```
#[macro_export]
macro_rules! value {
    ($name:literal, $value:expr) => {
        $crate::trace::value($crate::__label!($name), $value)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __label {
    ($name:literal) => {{
        static LABEL: $crate::trace::Label<[u8; $name.len()]> = $crate::trace::Label::new($name);
        &LABEL
    }};
}

/// Records a kernel event without the operation that raises it, so that its cost can be measured.
pub mod benchmark {
    use core::panic::Location;

    use emb_trace_format::{BitMask, Event, SetOutcome, Ticks};

    use crate::lock::masked;
    use crate::trace::{Site, Traced, record};
    use crate::{Bits, Thread, Work, WorkQueue};

    /// The event of [`Thread::notify`].
    #[inline(always)]
    pub fn notify_set(target: &'static Thread, bits: Bits, woke: bool, site: &'static Location) {
        let site = Site::at(site);
        masked(|lock| {
            record(lock, || Event::NotifySet {
                target: target.id(lock),
                bits: BitMask(bits.mask()),
                site: site.id(lock),
                outcome: if woke {
                    SetOutcome::Woke
                } else {
                    SetOutcome::Pending
                },
            });
        });
    }

    /// The event of a handler that starts late.
    #[inline(always)]
    pub fn work_start(item: &'static Work, queue: &'static WorkQueue, latency: u32) {
        masked(|lock| {
            record(lock, || Event::WorkStart {
                item: item.id(lock),
                queue: queue.id(lock),
                latency: Ticks(latency.into()),
            });
        });
    }
}
