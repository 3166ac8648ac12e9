//! What an ELF would tell the tools: names, call sites and log text.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, ptr};

use emb_trace_format::{Label, ObjectId};

use super::Interrupt;
use crate::Bits;
use emb_trace_format::descriptor::Pointer;

/// What the ids in one run's trace stand for. Copies share what they learn.
#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<Tables>>);

#[derive(Default)]
struct Tables {
    /// Exceptions are among them, by number.
    objects: BTreeMap<u32, String>,
    bits: Vec<(u32, String)>,
    sites: Vec<&'static Location<'static>>,
    labels: Vec<&'static Label>,
}

/// Anything that [`names!`](crate::names!) can name.
pub enum Named {
    /// A kernel object, by its address.
    Object(usize),
    /// An interrupt, by its exception number.
    Exception(u32),
    /// One notification bit.
    Bit(Bits),
}

impl Named {
    /// Tells an interrupt or a bit from any other static.
    pub fn of<T: std::any::Any>(it: &'static T) -> Self {
        let any: &dyn std::any::Any = it;
        match (any.downcast_ref::<Interrupt>(), any.downcast_ref::<Bits>()) {
            (Some(interrupt), _) => Self::Exception(interrupt.exception()),
            (_, Some(&bit)) => Self::Bit(bit),
            _ => Self::Object(ptr::from_ref(it).addr()),
        }
    }

    /// Its id in the trace. A bit's is its number.
    pub fn id(&self) -> u32 {
        match *self {
            Self::Object(address) => {
                let base = super::image::pointer(Pointer::ObjectBase).addr();
                ObjectId::at(address as u64, base as u64).0
            }
            Self::Exception(number) => number,
            Self::Bit(bit) => bit.mask().trailing_zeros(),
        }
    }
}

impl Names {
    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives `it` a name.
    pub fn add(&self, it: Named, name: impl Into<String>) {
        match it {
            Named::Bit(_) => self.tables().bits.push((it.id(), name.into())),
            _ => drop(self.tables().objects.insert(it.id(), name.into())),
        }
    }

    /// The name of the object with this id, or of the exception with this number.
    pub fn object(&self, id: u32) -> Option<String> {
        self.tables().objects.get(&id).cloned()
    }

    /// Every named bit, by number.
    pub fn bits(&self) -> Vec<(u32, String)> {
        self.tables().bits.clone()
    }

    /// The call site with this id.
    pub fn site(&self, id: u32) -> Option<&'static Location<'static>> {
        self.tables()
            .sites
            .get((id as usize).checked_sub(1)?)
            .copied()
    }

    /// The name of the span or value with this id.
    pub fn label(&self, id: u32) -> Option<&'static str> {
        let label = *self.tables().labels.get((id as usize).checked_sub(1)?)?;
        str::from_utf8(&label.text).ok()
    }
}

/// Names statics for the tools, as the ELF does on a board: `names!(sim, APP, DRIVER.rx_work, READY)`.
#[macro_export]
macro_rules! names {
    ($sim:expr, $($it:expr),+ $(,)?) => {{
        let names = $sim.names();
        let module = module_path!().rsplit("::").next().unwrap_or_default();
        $(match $crate::sim::Named::of(&$it) {
            it @ $crate::sim::Named::Object(_) => names.add(it, ::std::format!("{module}::{}", stringify!($it))),
            it => names.add(it, stringify!($it)),
        })+
    }};
}

/// How serious a log message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the usual five")]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

/// A message given to [`log`].
#[derive(Clone, Debug)]
pub struct Log {
    /// The trace clock's reading.
    pub ticks: u64,
    /// How serious it is.
    pub level: Level,
    /// The message.
    pub text: String,
    /// The line that logged it.
    pub location: &'static Location<'static>,
}

#[derive(Default)]
struct Run {
    names: Names,
    /// The ids of sites and labels, by address.
    ids: BTreeMap<usize, u32>,
    logs: Vec<Log>,
}

thread_local! {
    static RUN: RefCell<Run> = RefCell::default();
    static UNTRACED: [Cell<u32>; 8] = const { [const { Cell::new(0) }; 8] };
}

/// Logs a message, as defmt does on a board.
#[track_caller]
pub fn log(level: Level, message: fmt::Arguments<'_>) {
    let log = Log {
        ticks: crate::time::stamp(),
        level,
        text: message.to_string(),
        location: Location::caller(),
    };
    RUN.with_borrow_mut(|run| run.logs.push(log));
}

pub(super) fn begin() {
    let names = Names::default();
    names.add(Named::of(&crate::thread::IDLE), "idle");
    #[cfg(emb_system_queue)]
    names.add(Named::of(&crate::SYSTEM_QUEUE), "SYSTEM_QUEUE");
    names.add(Named::of(&super::interrupt::CLOCK), "clock");
    RUN.set(Run {
        names,
        ..Run::default()
    });
    UNTRACED.with(|groups| groups.iter().for_each(|group| group.set(0)));
}

pub(super) fn current() -> Names {
    RUN.with_borrow(|run| run.names.clone())
}

pub(super) fn take_logs() -> Vec<Log> {
    RUN.with_borrow_mut(|run| std::mem::take(&mut run.logs))
}

pub(super) fn site_id(location: &'static Location<'static>) -> u32 {
    intern(location, |tables| &mut tables.sites)
}

pub(super) fn label_id(label: &'static Label) -> u32 {
    intern(label, |tables| &mut tables.labels)
}

fn intern<T: ?Sized>(it: &'static T, table: fn(&mut Tables) -> &mut Vec<&'static T>) -> u32 {
    RUN.with_borrow_mut(|Run { names, ids, .. }| {
        *ids.entry(ptr::from_ref(it).addr()).or_insert_with(|| {
            let mut tables = names.tables();
            table(&mut tables).push(it);
            table(&mut tables).len() as u32
        })
    })
}

pub(super) fn note_untraced(number: u32) {
    UNTRACED.with(|groups| groups[number as usize / 32].update(|group| group | 1 << (number % 32)));
}

#[cfg(feature = "trace")]
pub(super) fn untraced(group: u32) -> u32 {
    UNTRACED.with(|groups| groups.get(group as usize).map_or(0, Cell::get))
}

/// Lets code that logs through defmt link into a host test. Write it once, in the test module.
///
/// The messages are dropped, since only an ELF's tables can turn them into text. A `defmt::panic!`
/// or a failed `defmt::assert!` is an ordinary panic.
#[macro_export]
macro_rules! discard_defmt {
    () => {
        const _: () = {
            #[::defmt::global_logger]
            struct Discard;

            // SAFETY: it has no state.
            unsafe impl ::defmt::Logger for Discard {
                fn acquire() {}
                unsafe fn write(_: &[u8]) {}
                unsafe fn flush() {}
                unsafe fn release() {}
            }

            ::defmt::timestamp!("");

            #[::defmt::panic_handler]
            fn panic() -> ! {
                ::core::panic!("defmt panicked; run with RUST_BACKTRACE=1 to see where")
            }
        };
    };
}
