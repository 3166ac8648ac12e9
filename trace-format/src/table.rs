//! Macros that derive an encoder, a decoder and a description from one definition.

/// Defines an enumeration that is stored as a number and shown as a word.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$choice_doc:meta])* $choice:ident = $code:literal $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$choice_doc])* $choice = $code,)+
        }

        impl $name {
            /// The choice stored as `code`, if this version knows it.
            #[inline]
            pub const fn from_code(code: u32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$choice),)+
                    _ => None,
                }
            }

            /// The word that the tools print.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$choice => $text,)+
                }
            }
        }

        impl $crate::field::Field for $name {
            const BLANK: Self = [$(Self::$choice),+][0];

            #[inline(always)]
            fn write(self, words: &mut impl FnMut(u32)) {
                words(self as u32)
            }

            #[inline(always)]
            fn read(words: &mut impl FnMut() -> u32) -> Option<Self> {
                Self::from_code(words())
            }

            fn value(self) -> $crate::field::Value {
                $crate::field::Value::Choice(self.name())
            }
        }
    };
}

/// Defines an enumeration of records.
///
/// A field in square brackets is stored in the record's kind, which then covers a range.
macro_rules! records {
    ($(#[$doc:meta])* $table:ident {$(
        $(#[$record_doc:meta])*
        $record:ident $text:literal = $first:literal $(..= $last:literal)? in $class:ident
        $([$variant:ident: $variant_type:ty])? { $($field:ident: $type:ty),* $(,)? }
    )+}) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each record's text describes its fields")]
        pub enum $table {
            $($(#[$record_doc])* $record { $($field: $type,)* $($variant: $variant_type,)? },)+
        }

        impl $table {
            /// The first kind, the last kind and the name of every record.
            pub const KINDS: &'static [(u8, u8, &'static str)] =
                &[$(($first, *[$first $(, $last)?].last().unwrap(), $text),)+];

            /// A record of `kind` with no object in any field, for tables that are made at compile time.
            pub const fn blank(kind: u32) -> Option<Self> {
                Some(match kind {
                    $($first $(..= $last)? => Self::$record {
                        $($field: $crate::field::Field::BLANK,)*
                        $($variant: $crate::field::Field::BLANK,)?
                    },)+
                    _ => return None,
                })
            }

            /// The record's name.
            pub const fn name(&self) -> &'static str {
                match self {
                    $(Self::$record { .. } => $text,)+
                }
            }

            /// The class that switches it.
            #[inline(always)]
            pub const fn class(&self) -> $crate::Classes {
                match self {
                    $(Self::$record { .. } => $crate::Classes::$class,)+
                }
            }

            /// The lowest kind that this record can have, which decides its length.
            #[inline(always)]
            pub const fn first_kind(&self) -> u32 {
                match self {
                    $(Self::$record { .. } => $first,)+
                }
            }

            /// Passes each stored word to `words`, and returns the kind.
            #[inline(always)]
            pub fn encode(self, words: &mut impl FnMut(u32)) -> u32 {
                match self {
                    $(Self::$record { $($field,)* $($variant,)? } => {
                        $($crate::field::Field::write($field, words);)*
                        $first $(+ $variant as u32)?
                    })+
                }
            }

            /// The record of this kind, or `None` if this version knows no such kind or choice.
            #[inline(always)]
            pub fn decode(kind: u32, words: &mut impl FnMut() -> u32) -> Option<Self> {
                Some(match kind {
                    $($first $(..= $last)? => Self::$record {
                        $($field: $crate::field::Field::read(words)?,)*
                        $($variant: $crate::field::Field::read(&mut || kind - $first)?,)?
                    },)+
                    _ => return None,
                })
            }

            /// Shows each field, by name, to `visitor`.
            #[inline]
            pub fn visit(&self, mut visitor: impl FnMut(&'static str, $crate::field::Value)) {
                match *self {
                    $(Self::$record { $($field,)* $($variant,)? } => {
                        $(visitor(stringify!($field), $crate::field::Field::value($field));)*
                        $(visitor(stringify!($variant), $crate::field::Field::value($variant));)?
                    })+
                }
            }
        }
    };
}
