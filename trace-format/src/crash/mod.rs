//! The crash record: what a unit keeps across a reset, and uploads, about why it stopped.
//!
//! ```text
//! | magic, version | length | checksum | section | section | ...      little-endian words
//!
//! section: | tag (low half), bytes (high half) | those bytes, padded to a word |
//! ```
//!
//! `length` counts the whole record in bytes, and `checksum` covers the sections. Readers skip tags
//! that they do not know, new fields go at the end of their section, and missing ones are zero.
//! So one build can read another's record, and [`VERSION`] changes only if that must break.

mod parser;
mod writer;

pub use parser::{NoCrashRecord, Queue, Record};
pub use writer::{Section, Writer};

use crate::field::{FaultKind, Field, ObjectId, Ticks};

/// The symbol that marks the record's place in an ELF. Firmware that never writes one has none.
pub const SYMBOL: &str = "EMB_CRASH_RECORD";
/// The first bytes of a record; the version follows. Like the stream's, they show conversion as text.
pub const MAGIC: [u8; 3] = [0xbf, b'\n', b'c'];
/// The version that this crate writes and reads.
pub const VERSION: u8 = 1;
/// The bytes before the first section.
pub const HEADER_BYTES: usize = 12;
/// No record is longer.
pub const MAX_BYTES: usize = 1 << 16;

choices! {
    /// What a section holds.
    Tag {
        /// A [`Summary`]. Every record starts with one.
        Summary = 1 "summary",
        /// [`Registers`].
        Registers = 2 "registers",
        /// The end of the path of the source file that [`Summary::line`] is in, as UTF-8.
        File = 3 "file",
        /// The start of the panic's message, as UTF-8.
        Message = 4 "message",
        /// A [`QueueHead`], then the first of the queue's [`PendingItem`]s. Idle queues have none.
        Queue = 5 "queue",
        /// An address, then the stack's bytes from there up. A handler's stack comes before the thread's.
        Stack = 6 "stack",
        /// A piece of the flight recorder's memory, with whole stretches somewhere in it.
        Trace = 7 "trace",
        /// The newest stretch, which a reset left without a seal.
        OpenStretch = 8 "open_stretch",
        /// After an overrun, the nanoseconds that the thread had consumed, low word first.
        Consumed = 9 "consumed",
        /// The start of the last defmt message, before its encoding for the wire.
        Log = 16 "log",
    }
}

/// Defines a structure that is stored as its fields' words, in order.
macro_rules! stored {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
        }

        impl $name {
            /// Passes the stored words to `words`.
            pub fn write(&self, words: &mut impl FnMut(u32)) {
                $(Stored::store(self.$field, words);)+
            }

            fn read(words: &mut impl FnMut() -> u32) -> Option<Self> {
                Some(Self { $($field: Stored::load(words)?,)+ })
            }
        }
    };
}

/// A [`Field`], or an array of words.
trait Stored: Sized {
    fn store(self, words: &mut impl FnMut(u32));
    fn load(words: &mut impl FnMut() -> u32) -> Option<Self>;
}

impl<F: Field> Stored for F {
    fn store(self, words: &mut impl FnMut(u32)) {
        self.write(words);
    }

    fn load(words: &mut impl FnMut() -> u32) -> Option<Self> {
        Self::read(words)
    }
}

impl<const LENGTH: usize> Stored for [u32; LENGTH] {
    fn store(self, words: &mut impl FnMut(u32)) {
        self.into_iter().for_each(words);
    }

    fn load(words: &mut impl FnMut() -> u32) -> Option<Self> {
        Some(core::array::from_fn(|_| words()))
    }
}

stored! {
    /// What happened, when, and in which build. Ids mean something only with that build's ELF.
    Summary {
        /// A [`FaultKind`]; see [`Self::kind`].
        kind_code: u32,
        /// The checksum of the firmware image that faulted.
        build_id: u32,
        /// The boot number in that run's syncs; zero without tracing.
        boot: u32,
        /// Ticks of the trace clock in a second.
        hz: u32,
        /// Ticks since boot. After a reset that ran no handler, the start of the newest stretch.
        uptime: Ticks,
        /// The thread at fault: the one that overflowed or missed its check-in, else the running one.
        /// None before the scheduler starts.
        thread: ObjectId,
        /// The exception whose handler faulted, or none for thread code.
        exception: ObjectId,
        /// The work item whose handler `thread` was in.
        item: ObjectId,
        /// The line of the panic or of the misused call; zero if unknown.
        line: u32,
        /// Its column.
        column: u32,
        /// The lowest address of the stack of `thread`.
        stack_bottom: u32,
        /// The size of that stack in bytes.
        stack_size: u32,
        /// The application's own number for its release.
        firmware_version: u32,
        /// The application's own code for why that run had started, or for [`FaultKind::Reset`] why it ended.
        reset_reason: u32,
    }
}

impl Summary {
    /// What went wrong, if this version knows the kind.
    pub const fn kind(&self) -> Option<FaultKind> {
        FaultKind::from_code(self.kind_code)
    }
}

stored! {
    /// The registers of the code at fault. For a panic or a kernel fault, `pc` is inside the call
    /// that wrote the record, and unwinding leads from there to the cause.
    Registers {
        /// Bit `n` is set if `core[n]` was saved.
        known: u32,
        /// r0 to r12, sp, lr and pc.
        core: [u32; 16],
        /// The program status word.
        xpsr: u32,
        /// The thread stack pointer, for unwinding out of a handler.
        psp: u32,
        /// The configurable fault status register. It and the next three are zero on Armv6-M.
        cfsr: u32,
        /// The HardFault status register.
        hfsr: u32,
        /// The address of a memory management fault, if `cfsr` says that it is valid.
        mmfar: u32,
        /// The address of a bus fault, if `cfsr` says that it is valid.
        bfar: u32,
    }
}

impl Registers {
    /// The number of the stack pointer.
    pub const SP: usize = 13;
    /// The number of the link register.
    pub const LR: usize = 14;
    /// The number of the program counter.
    pub const PC: usize = 15;

    /// Core register `number`, if it was saved.
    pub fn get(&self, number: usize) -> Option<u32> {
        let value = *self.core.get(number)?;
        (self.known >> number & 1 != 0).then_some(value)
    }
}

stored! {
    /// A queue that had work. Items follow it, so unlike the others it never gains a field.
    QueueHead {
        /// The queue.
        queue: ObjectId,
        /// The number of pending items, which may be more than the record lists.
        length: u32,
        /// The item whose handler was running, if any.
        running: ObjectId,
        /// For how long it had been.
        running_for: Ticks,
    }
}

stored! {
    /// An item that was waiting in a queue.
    PendingItem {
        /// The item.
        item: ObjectId,
        /// The time since its submit.
        age: Ticks,
    }
}

impl QueueHead {
    /// Its stored length.
    pub const BYTES: usize = 20;
}

impl PendingItem {
    /// Its stored length.
    pub const BYTES: usize = 12;
}
