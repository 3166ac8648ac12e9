//! Sets of notification bits, and their names.

use core::ops::{BitAnd, BitOr, BitOrAssign};

use emb_trace_format::descriptor::waker_bit;

use crate::config::BitWord;

/// A set of notification bits. Declare them with [`bits!`](crate::bits!), so that the tools can name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
pub struct Bits(u32);

impl Bits {
    /// How many of the low bits are the application's: 24, 12 or 4. The rest are the kernel's.
    pub const APPLICATION_COUNT: u32 = BitWord::BITS - if BitWord::BITS == 32 { 8 } else { 4 };
    /// No bit.
    pub const NONE: Self = Self(0);
    /// Every bit that the application may set.
    pub const APPLICATION: Self = Self((1 << Self::APPLICATION_COUNT) - 1);
    /// What a queue's thread waits for. A submit hands it over at once, so it is never seen pending.
    pub const K_WORK: Self = Self(1 << (BitWord::BITS - 1));
    /// Tells the supervisor of a partition's fault.
    pub const K_FAULT: Self = Self(1 << (BitWord::BITS - 2));
    /// Tells of an overrun of a [`Budget`](crate::Budget), or a missed [`Deadline`](crate::Deadline).
    pub const K_BUDGET: Self = Self(1 << (BitWord::BITS - 3));
    /// What the waker of a future sets. See [`Context::block_on`](crate::Context::block_on).
    pub const K_WAKER: Self = Self(1 << waker_bit(Self::APPLICATION_COUNT));

    /// The application's bit number `index`.
    ///
    /// # Panics
    /// If there is no such bit. In a constant, that fails the build.
    pub const fn at(index: u32) -> Self {
        assert!(
            index < Self::APPLICATION_COUNT,
            "this bit is not the application's; see EMB_NOTIFY_BITS"
        );
        Self(1 << index)
    }

    /// The bits of `mask`.
    pub const fn from_mask(mask: u32) -> Self {
        Self(mask)
    }

    /// The bits as a mask.
    pub const fn mask(self) -> u32 {
        self.0
    }

    /// Whether every bit of `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Both sets together: `|` for constants.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOr for Bits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(other)
    }
}

impl BitOrAssign for Bits {
    fn bitor_assign(&mut self, other: Self) {
        *self = self.with(other);
    }
}

impl BitAnd for Bits {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// Declares notification bits by number. The tools show them by name; the names take no flash.
///
/// ```
/// emb::bits! { FRAME_READY = 0, pub COMMAND = 1 }
/// assert_eq!((FRAME_READY | COMMAND).mask(), 0b11);
/// ```
#[macro_export]
macro_rules! bits {
    ($($(#[$meta:meta])* $visibility:vis $name:ident = $index:literal),* $(,)?) => {$(
        $(#[$meta])*
        $visibility const $name: $crate::Bits = $crate::Bits::at($index);
        #[cfg(target_os = "none")]
        const _: () = {
            #[used]
            #[unsafe(export_name = concat!("__emb_bit:", $index, ":", module_path!(), ":", stringify!($name)))]
            static NAME: [u8; 0] = [];
        };
    )*};
}
