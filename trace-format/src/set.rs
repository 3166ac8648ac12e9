//! Small sets that are stored as bits.

/// The operations of a set that wraps a `$word` and has a constant `ALL`.
macro_rules! bit_set {
    ($set:ident($word:ty)) => {
        impl $set {
            /// The set with these bits. Unknown bits are dropped.
            pub const fn from_bits(bits: u32) -> Self {
                Self(bits as $word & Self::ALL.0)
            }

            /// The set as it is stored.
            pub const fn bits(self) -> u32 {
                self.0 as u32
            }

            /// Whether all of `other` is in this set.
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }

            /// This set and `other` together.
            pub const fn with(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }

            /// This set less `other`.
            pub const fn without(self, other: Self) -> Self {
                Self(self.0 & !other.0)
            }
        }

        impl core::ops::BitOr for $set {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                self.with(other)
            }
        }
    };
}
pub(crate) use bit_set;
